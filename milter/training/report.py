"""What the filter did, beside what people then did: by period and by user, for the mail in the history.

A mistake counts in the period in which its message came, and only once somebody has corrected it.
"""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cache
from threading import Lock
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from milter.labels.rules import Naming
from milter.store import ledger
from milter.store.database import Database
from milter.store.history import counts
from milter.store.history.counts import Scoring
from milter.store.ledger import PersonsVerdict
from milter.training.history import History

Period = Literal["day", "week", "month"]


class Figures(msgspec.Struct):
    scored: int = 0
    flagged: int = 0
    rescued: int = 0  # flagged, then called ham
    missed: int = 0  # passed, then called spam

    @property
    def ham_loss(self) -> float | None:
        """The share of good mail that was flagged."""
        return _share(self.rescued, self.scored - self._spam)

    @property
    def catch_rate(self) -> float | None:
        """The share of spam that was flagged."""
        return _share(self.flagged - self.rescued, self._spam)

    @property
    def _spam(self) -> int:
        return self.flagged - self.rescued + self.missed

    def add(self, flagged: bool, messages: int) -> None:
        self.scored += messages
        self.flagged += messages if flagged else 0

    def add_if_mistaken(self, flagged: bool, called: set[bool]) -> None:
        self.rescued += flagged and False in called
        self.missed += not flagged and True in called


class Trial(msgspec.Struct):
    """Both filters on the mail that was scored in a trial."""

    ours: Figures = msgspec.field(default_factory=Figures)
    other: Figures = msgspec.field(default_factory=Figures)
    disagreements: int = 0


class Report(NamedTuple):
    total: Figures
    periods: dict[date, Figures]  # by their first day, from the oldest
    trial: Trial | None


class Judged(NamedTuple):
    """A message in the history that somebody has since called spam or ham."""

    scoring: Scoring
    acts: list[PersonsVerdict]

    @property
    def flagged(self) -> bool:
        return self.scoring.record.verdict.is_spam

    @property
    def mistake(self) -> Literal["rescued", "missed"] | None:
        if (not self.flagged) not in self.called():
            return None
        return "rescued" if self.flagged else "missed"

    def called(self, user: str = "") -> set[bool]:
        """What it was called, True for spam. For one user, what the other recipients said is left out."""
        others = set(self.scoring.record.users) - {user} if user else set()
        return {act.spam for act in self.acts if act.user not in others}


class Judgements:
    """Finds the messages in the history that people have since labelled.

    Most labels are on other mail, such as a site's archive, so each is looked for in the history only once.
    """

    def __init__(self, database: Database, history: History) -> None:
        self._database, self._history = database, history
        self._revision = 0  # of the ledger, at the last reading
        self._found: set[bytes] = set()
        self._lock = Lock()

    def read(self) -> list[Judged]:
        """From the oldest."""
        history = self._history
        # What was taught before the first message came corrects none.
        since = history.since(counts.oldest(history.database) or time.time())
        with self._lock, self._database.reading() as connection:
            labelled = self._found | ledger.acted_on(connection, since, self._revision)
            scorings = counts.scorings(history.database, labelled, since)
            self._found, self._revision = {each.identity for each in scorings}, ledger.revision(connection)
            verdicts = ledger.verdicts_of_people(connection, self._found)
        return _judged(scorings, verdicts, name_now=cache(history.settings.user))


def _judged(all_scorings: list[Scoring], verdicts: list[PersonsVerdict], name_now: Naming) -> list[Judged]:
    """A recipient speaks for their own copy; the admin, or anyone else, for every copy."""
    acts, copies = defaultdict(list), defaultdict(list)
    for act in verdicts:
        acts[act.identity].append(act._replace(user=name_now(act.user)))
    for scoring in all_scorings:
        record = replace(scoring.record, users=tuple(map(name_now, scoring.record.users)))
        copies[scoring.identity].append(scoring._replace(record=record))
    judged = []
    for identity, scorings in copies.items():
        recipients = {user for scoring in scorings for user in scoring.record.users}
        for scoring in scorings:
            others = recipients.difference(scoring.record.users)
            if later := [
                act for act in acts[identity] if act.time >= scoring.time and act.user not in others
            ]:
                judged.append(Judged(scoring, later))
    return sorted(judged, key=lambda each: each.scoring.time)


def by_period(
    history: History, judged: Sequence[Judged], since: float = 0.0, period: Period = "day", user: str = ""
) -> Report:
    since, user = history.since(since), history.settings.user(user)
    starts = _first_days(since, period)
    bounds = [since, *(midnight(day) for day in starts[1:]), float("inf")]
    total, periods, trial = Figures(), [Figures() for _ in starts], Trial()
    names = history.names_of(user) if user else []
    for figures, verdicts in zip(periods, counts.by_period(history.database, bounds, *names), strict=True):
        for (ours, other), messages in verdicts.items():
            for each in (total, figures, trial.ours) if other else (total, figures):
                each.add(ours == "spam", messages)
            if other:
                trial.other.add(other == "spam", messages)
                trial.disagreements += messages if (ours == "spam") != (other == "spam") else 0
    for message in judged:
        scoring, called = message.scoring, message.called(user)
        if scoring.time >= since and (not user or user in scoring.record.users):
            total.add_if_mistaken(message.flagged, called)
            periods[bisect_right(bounds, scoring.time) - 1].add_if_mistaken(message.flagged, called)
            if scoring.record.other_flag is not None:
                trial.ours.add_if_mistaken(message.flagged, called)
                trial.other.add_if_mistaken(scoring.record.other_flag, called)
    return Report(total, dict(zip(starts, periods, strict=True)), trial if trial.ours.scored else None)


def by_user(history: History, judged: Sequence[Judged], since: float = 0.0) -> dict[str, Figures]:
    """A message to several users counts for each of them."""
    since = history.since(since)
    users: dict[str, Figures] = defaultdict(Figures)
    for name, (scored, flagged) in counts.by_user(history.database, since).items():
        figures = users[history.settings.user(name)]
        figures.scored += scored
        figures.flagged += flagged
    for message in judged:
        if message.scoring.time >= since:
            for user in users.keys() & message.scoring.record.users:
                users[user].add_if_mistaken(message.flagged, message.called(user))
    return dict(sorted(users.items()))


def midnight(day: date) -> float:
    """When the day starts here."""
    return datetime(day.year, day.month, day.day).timestamp()


def percent(share: float | None) -> str:
    """With enough digits to tell one in ten thousand from none, and nearly all from all."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}" if 0.01 < share < 0.99 else f"{share:.2%}"


def _first_days(since: float, period: Period) -> list[date]:
    """Those of the periods from `since` until today."""
    first = date.fromtimestamp(min(since, time.time()))
    days = (first + timedelta(days) for days in range((date.today() - first).days + 1))
    if period == "week":
        return sorted({day - timedelta(day.weekday()) for day in days})
    return sorted({day.replace(day=1) if period == "month" else day for day in days})


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole > 0 else None
