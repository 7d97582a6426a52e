"""Looking messages up in the history. With no history, or no such message, `NbmilterError` says so."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from milter.config import Settings
from milter.errors import NbmilterError
from milter.message.features import FIELDS
from milter.scoring.explain import PARTS
from milter.scoring.verdict import Verdict
from milter.store.history import search
from milter.store.history.changes import DAY, oldest_kept
from milter.store.history.entry import Entry
from milter.store.history.schema import HistoryDatabase
from milter.store.history.search import Query

PAGE = 500  # messages read at a time
_SECONDS_IN = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


class History:
    """What is past its time is never shown, even if nothing has run to delete it."""

    def __init__(self, settings: Settings) -> None:
        if not settings.history:
            raise NbmilterError("no history is kept: add a [history] table to the config, and reload")
        self.settings, self.limits = settings, settings.history
        self.database = HistoryDatabase(settings.database)

    def since(self, wanted: float = 0.0) -> float:
        return max(wanted, oldest_kept(self.limits))

    def names_of(self, address: str) -> list[str]:
        """The user's name, then those under which their mail was kept before an alias changed it."""
        return self.settings.names_of(address, search.stored_users(self.database))

    def page(self, query: Query, limit: int) -> list[Entry]:
        """The newest that match. The query's user may be any of their addresses."""
        if query.user:
            user, *earlier = self.names_of(query.user)
            query = replace(query, user=user, earlier_names=earlier)
        return search.search(self.database, replace(query, since=self.since(query.since)), limit)

    def matching(self, query: Query) -> Iterator[Entry]:
        """All that match, newest first."""
        while True:
            yield from (page := self.page(query, PAGE))
            if len(page) < PAGE:
                return
            query = replace(query, before=(page[-1].time, page[-1].id))

    def entries(self, ids: Sequence[int]) -> list[Entry]:
        """All of these, in this order, or none."""
        found = {entry.id: entry for entry in search.fetch(self.database, ids) if entry.time >= self.since()}
        for number in ids:
            if number not in found:
                raise NotInHistory(
                    f"there is no message {number} in the history, which keeps {self.limits.days:g} days"
                )
        return [found[number] for number in dict.fromkeys(ids)]

    def close(self) -> None:
        self.database.close()


class NotInHistory(NbmilterError):
    """The id is unknown, or its message has expired."""


def points_by_part(verdict: Verdict) -> dict[str, float]:
    """What made up the score at the time. Empty if the model had no say."""
    parts: dict[str, float] = defaultdict(float)
    for field, points in zip(FIELDS, verdict.field_points, strict=False):
        parts[PARTS[field]] += points
    if parts:
        rest = verdict.score - sum(parts.values())
        parts["baseline" if verdict.reason == "model" else "baseline and rule"] = rest
    return dict(parts)


def parse_time(text: str) -> float:
    """An ISO date or time, local unless it has a zone; or an age, such as 12h or 7d."""
    if age := re.fullmatch(r"([0-9]{1,6}) ?([mhdw])", text.strip().lower()):
        return time.time() - int(age[1]) * _SECONDS_IN[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise NbmilterError(
            f'"{text[:40]}" is not a date like 2027-01-31, a time like 2027-01-31T09:00, or an age like 7d'
        ) from None
