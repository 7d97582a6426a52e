"""Progress bars, drawn on standard error when that is a terminal and the work turns out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a number of messages."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda count: None
        return
    from tqdm import tqdm  # a twentieth of a short command's time goes to importing it

    tqdm.monitor_interval = 0  # no monitor thread: the work that is being measured forks
    with tqdm(desc=title, total=total, unit=" messages", delay=0.5, leave=False) as bar:
        yield bar.update
