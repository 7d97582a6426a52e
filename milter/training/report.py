"""What the filter did, beside what people then did: by period and by user, for the mail in the history."""

import time
from collections import defaultdict
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import msgspec

from milter.store.history import counts
from milter.training.history import History

Period = Literal["day", "week", "month"]


class Figures(msgspec.Struct):
    scored: int = 0
    flagged: int = 0


class Report(NamedTuple):
    total: Figures
    periods: dict[date, Figures]  # by their first day, from the oldest


def report(history: History, since: float = 0.0, period: Period = "day", user: str = "") -> Report:
    since, user = history.since(since), history.settings.user(user)
    starts = _starts(since, period)
    bounds = [since, *(_midnight(day) for day in starts[1:]), float("inf")]
    total, periods = Figures(), defaultdict[date, Figures](Figures)
    for day, verdicts in zip(starts, counts.by_period(history.database, bounds, user), strict=True):
        for figures in (total, periods[day]):
            figures.scored += verdicts.total()
            figures.flagged += sum(count for (ours, _), count in verdicts.items() if ours == "spam")
    return Report(total, dict(periods))


def _starts(since: float, period: Period) -> list[date]:
    """The first days of the periods from `since` until today, in local time."""
    first = date.fromtimestamp(min(since, time.time()))
    days = (first + timedelta(days) for days in range((date.today() - first).days + 1))
    if period == "week":
        return sorted({day - timedelta(day.weekday()) for day in days})
    return sorted({day.replace(day=1) if period == "month" else day for day in days})


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()
