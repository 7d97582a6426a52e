"""Putting decisions in the history.

`Recorder` is for those who must not wait: when the store is slow, locked or full, verdicts are dropped
and counted, and the trouble is logged once. `record_now` waits briefly, and raises `NbmilterError`.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing

import msgspec

from milter.config import Settings
from milter.errors import describe
from milter.scoring.judge import Decision
from milter.store.history import changes
from milter.store.history.entry import Entry, Record
from milter.store.history.schema import HistoryDatabase

MAX_WAITING = 10_000  # messages, of some 4 kB each
WRITE_SECONDS = 0.5  # between writes
EXPIRE_SECONDS = 60  # between looks for old mail, while no new mail comes
STOP_SECONDS = 3  # that a stop waits for the last write
BRIEF_LOCK_SECONDS = 1

log = logging.getLogger("nbmilter")


def record_now(decisions: Sequence[Decision], interface: str) -> None:
    """Each decision is on a different message, under the same settings. With the history off, do nothing."""
    new = [entry for decision in decisions for entry in as_entries([decision], interface, queue_id="")]
    if new and (settings := decisions[0].settings).history:
        with closing(HistoryDatabase(settings.database, BRIEF_LOCK_SECONDS)) as database:
            changes.add(database, new)
            changes.expire(database, settings.history)


class Recorder:
    """Writes from a thread of its own, which `keep_up` starts."""

    def __init__(self, on_dropped: Callable[[int], None]) -> None:
        self._on_dropped = on_dropped
        self._waiting: deque[Entry] = deque()
        self._settings: Settings | None = None
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._counting = threading.Lock()
        self._dropped = 0  # that the store has not been told of
        self._trouble = ""
        self._databases: dict[str, HistoryDatabase] = {}

    def record(self, decisions: Sequence[Decision], interface: str, queue_id: str) -> None:
        """The decisions on one message."""
        for entry in as_entries(decisions, interface, queue_id):
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(entry)
            else:
                self._drop(1)

    def keep_up(self, settings: Settings) -> None:
        """Write, and expire old mail, under these settings from now on."""
        self._settings = settings
        if settings.history and not self._thread:
            self._thread = threading.Thread(target=self._run, name="history", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(STOP_SECONDS)

    def _run(self) -> None:
        next_look, stopping = 0.0, False
        while not stopping:
            stopping = self._stop.wait(WRITE_SECONDS)
            if self._waiting or self._dropped or time.monotonic() > next_look:
                new = [self._waiting.popleft() for _ in range(len(self._waiting))]
                self._write(new)
                next_look = 0.0 if new else time.monotonic() + EXPIRE_SECONDS

    def _write(self, new: list[Entry]) -> None:
        settings = self._settings
        if not (settings and settings.history):
            return
        try:
            if settings.database not in self._databases:
                self._databases[settings.database] = HistoryDatabase(settings.database)
            database, dropped = self._databases[settings.database], self._dropped
            while changes.expire(database, settings.history) and len(self._waiting) < MAX_WAITING / 2:
                pass  # this comes first, as it makes room on a full disk
            if new or dropped:
                changes.add(database, new, dropped)
        except Exception as error:  # whatever it is, mail must go on and so must the recording
            self._drop(len(new))
            if not self._trouble:
                log.warning("%s; verdicts are not being kept in the history", describe(error))
            self._trouble = describe(error)
        else:
            with self._counting:
                self._dropped -= dropped
            if dropped or self._trouble:
                log.warning("the history is being written again, and lacks %d verdicts", dropped)
            self._trouble = ""

    def _drop(self, count: int) -> None:
        with self._counting:
            self._dropped += count
            self._on_dropped(count)


def as_entries(decisions: Sequence[Decision], interface: str, queue_id: str) -> list[Entry]:
    """For one message: an entry for each distinct verdict, with the users who got it."""
    found: list[Entry] = []
    for decision in decisions:
        if not (reading := decision.reading):
            continue
        for position, entry in enumerate(found):
            if entry.record.verdict == decision.verdict:
                users = tuple(dict.fromkeys(entry.record.users + decision.users))
                found[position] = entry._replace(record=msgspec.structs.replace(entry.record, users=users))
                break
        else:
            record = Record(
                verdict=decision.verdict,
                users=decision.users,
                interface=interface,
                queue_id=queue_id,
                rejected=decision.rejected,
                other_flag=bool(reading.other_flag) if decision.settings.trial else None,
            )
            found.append(Entry(time.time(), reading.identity, reading.extract, record))
    return found
