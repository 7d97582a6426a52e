"""Adding to the history, and deleting from it: by age, by size, by user and by message."""

import time
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from zstandard import ZstdCompressor

from milter.config import MEGABYTE, HistorySettings
from milter.store.history.entry import Entry, Record, searchable_text
from milter.store.history.schema import HistoryDatabase, details, entries, recipients, state
from milter.store.rows import chunks, rows_where

DAY = 86400
ROWS_A_STATEMENT = 500
# What a message takes on disk is estimated from its two blobs: pages are never quite full, and each
# has rows in the other tables and the indexes.
PAGE_SLACK = 1.3
ROW_BYTES = 400


class _Stored(NamedTuple):
    """What deleting a message needs to know of it."""

    id: int
    time: float
    record: bytes
    size: int  # of its two blobs


def add(database: HistoryDatabase, new: Sequence[Entry], dropped: int = 0) -> None:
    """`dropped` is how many could not be kept since the last call."""
    records = [msgspec.msgpack.encode(entry.record) for entry in new]
    blobs = list(zip(records, _packed_extracts(new), strict=True))
    size = sum(_bytes_on_disk(len(record) + len(extract)) for record, extract in blobs)
    texts = [searchable_text(entry) for entry in new]
    entry_rows: list[tuple[Any, ...]] = []
    detail_rows: list[tuple[Any, ...]] = []
    recipient_rows: list[tuple[Any, ...]] = []
    with database.writing() as connection:
        number = connection.execute(sa.select(state.c.last_id)).scalar_one()
        for entry, (encoded, extract), text in zip(new, blobs, texts, strict=True):
            number += 1
            record, verdict = entry.record, entry.record.verdict
            entry_rows.append((entry.time, number, verdict.kind, record.other_verdict, text))
            detail_rows.append((number, entry.time, entry.identity, encoded, extract))
            recipient_rows += [(user, entry.time, number, verdict.is_spam) for user in record.users]
        _insert(connection, entries, entry_rows)
        _insert(connection, details, detail_rows)
        _insert(connection, recipients, recipient_rows)
        connection.execute(state.update().values(last_id=number, bytes=state.c.bytes + size))
        if dropped:
            connection.execute(
                state.update().values(dropped=state.c.dropped + dropped, dropped_at=time.time())
            )


def expire(database: HistoryDatabase, limits: HistorySettings) -> bool:
    """Delete some of the oldest, if they are too old or there are too many. Returns whether more are due."""
    with database.writing() as connection:
        excess = connection.execute(sa.select(state.c.bytes)).scalar_one() - limits.max_mb * MEGABYTE
        oldest = sa.select(entries.c.id).order_by(entries.c.time).limit(ROWS_A_STATEMENT)
        if excess <= 0:
            oldest = oldest.where(entries.c.time < oldest_kept(limits))
        due = []
        for row in _stored(connection, list(connection.scalars(oldest))):
            if excess > 0 or row.time < oldest_kept(limits):
                due.append(row)
                excess -= _bytes_on_disk(row.size)
        _delete(connection, due)
    return len(due) == ROWS_A_STATEMENT


def oldest_kept(limits: HistorySettings) -> float:
    return max(time.time() - limits.days * DAY, 0.0)


def erase_user(database: HistoryDatabase, *names: str) -> int:
    """Delete the mail under one user's names, and rewrite the files. Returns how many messages they had.

    A message that went to others too stays theirs, without this user among its recipients.
    """
    if not database.exists():
        return 0
    with database.writing() as connection:
        theirs = recipients.c.user.in_(names)
        ids = list(connection.scalars(sa.select(recipients.c.id).where(theirs).distinct()))
        for some in chunks(ids):
            rows = _stored(connection, some)
            _delete(connection, [row for row in rows if not _strike_recipient(connection, row, names)])
        connection.execute(recipients.delete().where(theirs))
    database.scrub()  # even if none was left: an earlier try may have stopped here
    return len(ids)


def erase_messages(database: HistoryDatabase, identities: Collection[bytes]) -> int:
    """Delete every copy of these, and rewrite the files. Returns how many there were."""
    if not database.exists():
        return 0
    with database.writing() as connection:
        ids = [
            row.id for row in rows_where(connection, sa.select(details.c.id), details.c.identity, identities)
        ]
        for some in chunks(ids):
            _delete(connection, _stored(connection, some))
    database.scrub()
    return len(ids)


def _strike_recipient(connection: sa.Connection, row: _Stored, names: Collection[str]) -> bool:
    """Take the user off a message that has other recipients. Returns whether it has."""
    record = msgspec.msgpack.decode(row.record, type=Record)
    if others := tuple(name for name in record.users if name not in names):
        encoded = msgspec.msgpack.encode(msgspec.structs.replace(record, users=others))
        connection.execute(details.update().where(details.c.id == row.id).values(record=encoded))
        saved = _bytes_on_disk(row.size) - _bytes_on_disk(row.size - len(row.record) + len(encoded))
        connection.execute(state.update().values(bytes=state.c.bytes - saved))
    return bool(others)


def _stored(connection: sa.Connection, ids: Sequence[int]) -> Sequence[_Stored]:
    """Oldest first."""
    size = sa.func.length(details.c.record) + sa.func.length(details.c.extract)
    query = sa.select(details.c.id, details.c.time, details.c.record, size)
    rows = connection.execute(query.where(details.c.id.in_(ids)).order_by(details.c.time))
    return [_Stored._make(row) for row in rows]


def _delete(connection: sa.Connection, rows: Sequence[_Stored]) -> None:
    if not rows:
        return
    ids, times = [row.id for row in rows], (rows[0].time, rows[-1].time)
    users = sorted({user for row in rows for user in msgspec.msgpack.decode(row.record, type=Record).users})
    connection.execute(details.delete().where(details.c.id.in_(ids)))
    connection.execute(entries.delete().where(entries.c.time.between(*times), entries.c.id.in_(ids)))
    # Adding 0 makes the database look up each user's range of time, and not each pair of user and id.
    theirs = recipients.delete().where(recipients.c.time.between(*times), (recipients.c.id + 0).in_(ids))
    for some in chunks(users):
        connection.execute(theirs.where(recipients.c.user.in_(some)))
    size = sum(_bytes_on_disk(row.size) for row in rows)
    connection.execute(state.update().values(bytes=state.c.bytes - size))


def _packed_extracts(new: Sequence[Entry]) -> list[bytes]:
    """As `Extract.pack` gives them, but in one call, for the same reason as in `_insert`."""
    if not new:
        return []
    encoded: list[Any] = [msgspec.msgpack.encode(entry.extract) for entry in new]
    packed = ZstdCompressor(level=1).multi_compress_to_buffer(encoded)
    return [packed[position].tobytes() for position in range(len(new))]


def _bytes_on_disk(blob_bytes: int) -> int:
    return int(blob_bytes * PAGE_SLACK) + ROW_BYTES


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows to a statement. With one each, a busy worker would hand the GIL back and forth for each."""
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    row = f"({', '.join([mark] * len(table.columns))})"
    for start in range(0, len(rows), ROWS_A_STATEMENT):
        some = rows[start : start + ROWS_A_STATEMENT]
        statement = f"INSERT INTO {table.name} VALUES {', '.join([row] * len(some))}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))
