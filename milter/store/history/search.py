"""Finding messages in the history."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from milter.errors import NbmilterError
from milter.message.extract import Extract
from milter.store.history.entry import Entry, Record, folded
from milter.store.history.schema import HistoryDatabase, details, entries, recipients

MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class Query:
    """Each field that is set narrows the search. Text matches anywhere, in any letter case."""

    text: str = ""  # in the sender, the subject or the queue id
    sender: str = ""
    subject: str = ""
    queue_id: str = ""  # the whole of it
    user: str = ""
    earlier_names: Sequence[str] = ()  # of that user
    verdict: str = ""
    disagreements: bool = False  # with the other filter, in a trial
    among: Collection[int] | None = None  # ids
    since: float = 0.0
    before: tuple[float, int] | None = None  # a time and an id, such as those at which a page ended


def search(database: HistoryDatabase, query: Query, limit: int) -> list[Entry]:
    """The newest that match, newest first."""
    source: sa.FromClause = entries
    time, number = entries.c.time, entries.c.id
    conditions = _text_conditions(query)
    if query.user:
        source = recipients.join(entries, (recipients.c.time == time) & (recipients.c.id == number))
        time, number = recipients.c.time, recipients.c.id
        conditions.append(recipients.c.user.in_([query.user, *query.earlier_names]))
    # The expression keeps SQLite from the index by verdict, whose matches would all have to be sorted.
    verdict = entries.c.verdict + "" if database.path else entries.c.verdict
    if query.verdict:
        conditions.append(verdict == query.verdict)
    if query.disagreements:
        conditions.append(entries.c.other_verdict == sa.case((verdict == "spam", "ham"), else_="spam"))
    if query.among is not None:  # as an expression too, so that rows are read in order
        conditions.append((number + 0).in_(query.among))
    if query.before:
        conditions.append(sa.tuple_(time, number) < query.before)
    newest = sa.select(number).select_from(source).where(time >= query.since, *conditions)
    if query.earlier_names:  # a message may have gone to several of them
        newest = newest.group_by(time, number)
    with database.reading() as connection:
        ids = list(connection.scalars(newest.order_by(time.desc(), number.desc()).limit(limit)))
        return _entries(connection, ids)


def stored_users(database: HistoryDatabase) -> list[str]:
    if not database.exists():
        return []
    with database.reading() as connection:
        return list(connection.scalars(sa.select(recipients.c.user).distinct()))


def fetch(database: HistoryDatabase, ids: Iterable[int]) -> list[Entry]:
    """Those of these that are there, newest first."""
    with database.reading() as connection:
        return _entries(connection, [number for number in ids if 0 < number <= MAX_ID])


def _entries(connection: sa.Connection, ids: Sequence[int]) -> list[Entry]:
    query = details.select().where(details.c.id.in_(ids)).order_by(details.c.time.desc(), details.c.id.desc())
    return [_entry(row) for row in connection.execute(query)]


def _entry(row: sa.Row[Any]) -> Entry:
    try:
        record = msgspec.msgpack.decode(row.record, type=Record)
        return Entry(row.time, row.identity, Extract.unpack(row.extract), record, row.id)
    except (ValueError, msgspec.DecodeError):
        raise NbmilterError(f"message {row.id} in the history is damaged") from None


def _text_conditions(query: Query) -> list[sa.ColumnElement[bool]]:
    """Patterns on the lines of `searchable_text`. The plain one is first, as it rules rows out faster."""
    conditions: list[sa.ColumnElement[bool]] = []
    for text, patterns in (
        (query.text, ["%{}%"]),
        (query.sender, ["%{}%", "%{}%\n%\n%"]),
        (query.subject, ["%{}%", "%\n%{}%\n%"]),
        (query.queue_id, ["%{}%", "%\n{}"]),
    ):
        if literal := re.sub(r"([%_/])", r"/\1", folded(text.strip())):
            conditions += [entries.c.searchable.like(each.format(literal), escape="/") for each in patterns]
    return conditions
