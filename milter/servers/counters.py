"""Numbers that the workers share: what they hold now, for the limits, and running totals, for metrics.

They live in memory that survives a fork. Each worker writes only its own row, so there is no lock
for a dying worker to leave shut, and its replacement carries on its totals.
"""

import mmap
from bisect import bisect_left
from collections.abc import Sequence
from itertools import product
from typing import get_args

from milter.scoring.verdict import Kind

INTERFACES = ("smtp", "lmtp", "milter", "spamd")
BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, float("inf"))  # seconds

Column = str | tuple[str, str] | float
_PRESENT = ("connections", "bytes", "heartbeat")  # these are true of a living worker only
_KEYS: tuple[Column, ...] = (
    *_PRESENT,
    "seconds",
    "history dropped",
    *BUCKETS,
    *product(INTERFACES, (*get_args(Kind), "relay failure", "refusal")),
)
_COLUMN = {key: column for column, key in enumerate(_KEYS)}


class Counters:
    def __init__(self, workers: int = 1) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * len(_KEYS) * workers)).cast("d")
        self._row = 0

    def take_row(self, worker: int) -> None:
        """Write as this worker from now on. What an earlier holder of the row held died with it."""
        self._row = worker * len(_KEYS)
        for key in _PRESENT:
            self.put(key, 0)

    def put(self, key: Column, value: float) -> None:
        self._cells[self._row + _COLUMN[key]] = value

    def add(self, key: Column, amount: float = 1) -> None:
        self._cells[self._row + _COLUMN[key]] += amount

    def add_verdict(self, interface: str, kind: Kind, seconds: float) -> None:
        self.add((interface, kind))
        self.add("seconds", seconds)
        self.add(BUCKETS[bisect_left(BUCKETS, seconds)])

    def by_worker(self, key: Column) -> Sequence[float]:
        return self._cells[_COLUMN[key] :: len(_KEYS)]

    def total(self, key: Column) -> float:
        return sum(self.by_worker(key))
