"""Spreading batches of work over the machine's cores."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_work: Callable[[Any], Any]  # in a worker: inherited by fork, so it can close over a model


def parallel_map(function: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    """Like `map`, in order, reading only a few batches ahead. Little work stays in this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    batches = iter(batches)
    first = list(islice(batches, 3))
    if cores == 1 or len(first) < 3:
        yield from map(function, chain(first, batches))
        return

    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(cores, get_context("fork"), _start_worker, (function,)) as pool:
        running: deque[Future[Result]] = deque()
        for batch in chain(first, batches):
            running.append(pool.submit(_run, batch))
            if len(running) > 4 * cores:  # enough to keep them busy while the caller waits for the disk
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _start_worker(function: Callable[[Any], Any]) -> None:
    from multiprocessing import parent_process
    from threading import Thread

    def die_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    global _work
    _work = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    Thread(target=die_with_parent, daemon=True).start()


def _run(batch: Any) -> Any:
    return _work(batch)
