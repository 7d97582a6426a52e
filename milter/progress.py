"""Progress bars, drawn on standard error when that is a terminal and the work turns out to be long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # no monitor thread: the work that is being measured forks


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a number of messages."""
    with _Bar(desc=title, total=total, unit=" messages", disable=None, delay=0.5, leave=False) as bar:
        yield bar.update
