"""Counting the history's messages, from its indexes alone where that can be done."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, get_args

import msgspec
import sqlalchemy as sa

from milter.scoring.verdict import Kind
from milter.store.history.entry import Record
from milter.store.history.schema import HistoryDatabase, details, entries, recipients, state
from milter.store.rows import rows_where

VerdictCounts = Counter[tuple[str, str]]  # messages, by our verdict and the other filter's


class Scoring(NamedTuple):
    """One time that a message was scored."""

    id: int
    time: float
    identity: bytes
    record: Record


class Health(NamedTuple):
    newest: float | None  # when the latest message came
    dropped: int
    dropped_at: float | None


def by_period(database: HistoryDatabase, bounds: Sequence[float], *names: str) -> list[VerdictCounts]:
    """For each period from one bound up to the next. With `names`, only the mail of the user who had them."""
    kinds = (entries.c.verdict, entries.c.other_verdict)
    start, end = sa.bindparam("start", type_=sa.Double), sa.bindparam("end", type_=sa.Double)
    messages = sa.func.count(entries.c.id.distinct()) if len(names) > 1 else sa.func.count()
    query = sa.select(*kinds, messages).group_by(*kinds)
    if names:
        theirs = (recipients.c.time == entries.c.time) & (recipients.c.id == entries.c.id)
        query = query.join_from(recipients, entries, theirs).where(recipients.c.user.in_(names))
        query = query.where(recipients.c.time >= start, recipients.c.time < end)
    else:  # naming every verdict lets the index by verdict serve a range of time
        query = query.where(kinds[0].in_(get_args(Kind)), kinds[1].in_(("", "spam", "ham")))
        query = query.where(entries.c.time >= start, entries.c.time < end)
    with database.reading() as connection:
        periods = (
            connection.execute(query, {"start": first, "end": last}) for first, last in pairwise(bounds)
        )
        return [Counter({(ours, other): count for ours, other, count in rows}) for rows in periods]


def by_user(database: HistoryDatabase, since: float) -> dict[str, tuple[int, int]]:
    """How many were scored for each, and how many of those were flagged."""
    flagged = sa.func.count().filter(recipients.c.flagged)
    query = sa.select(recipients.c.user, sa.func.count(), flagged).where(recipients.c.time >= since)
    with database.reading() as connection:
        rows = connection.execute(query.group_by(recipients.c.user))
        return {user: (scored, flagged) for user, scored, flagged in rows}


def scorings(database: HistoryDatabase, identities: Iterable[bytes], since: float) -> list[Scoring]:
    query = sa.select(*details.c[Scoring._fields]).where(details.c.time >= since)
    with database.reading() as connection:
        rows = rows_where(connection, query, details.c.identity, sorted(identities))  # as the index is
        return [
            Scoring(number, time, identity, msgspec.msgpack.decode(record, type=Record))
            for number, time, identity, record in rows
        ]


def oldest(database: HistoryDatabase) -> float | None:
    """When the earliest message that is kept came."""
    with database.reading() as connection:
        earliest: float | None = connection.scalar(sa.select(sa.func.min(entries.c.time)))
    return earliest


def health(database: HistoryDatabase) -> Health:
    newest = sa.select(sa.func.max(entries.c.time)).scalar_subquery()
    with database.reading() as connection:
        return Health._make(connection.execute(sa.select(newest, state.c.dropped, state.c.dropped_at)).one())
