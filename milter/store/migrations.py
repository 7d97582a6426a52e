"""Bringing a database or a backup of an earlier format up to this one.

Both go the same way: the old rows are read a frame at a time, turned into new rows, and written in one
transaction. So a migration that is killed has changed nothing.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from milter.errors import NbmilterError
from milter.labels.correspondents import digest
from milter.labels.label import MAX_SINGLE_ACTS, Strength
from milter.message.extract import Extract, extract
from milter.store.message import StoredMessage
from milter.store.rows import insert_rows
from milter.store.schema import (
    FORMAT,
    erased,
    imap_copies,
    imap_judged,
    imap_trails,
    labels,
    messages,
    metadata,
    runs,
)

ROWS_A_FRAME = 500

Row = dict[str, Any]
Frame = tuple[str, list[Row]]  # a table's name, and some of its rows

_FORMAT_1_TABLES = (
    *("nbmilter", "messages", "runs", "events", "model_parts"),
    *("imap_mailboxes", "imap_copies", "imap_histories", "imap_judged"),
)
_STRENGTHS = {"assumed": Strength.LEFT, "found": Strength.FOUND, "moved": Strength.ACT, "told": Strength.ACT}
# Format 1 kept these from anyone who wrote them, and kept a Received header as three words.
_UNBELIEVED = re.compile(rb"\n(?:authentication-results|received-spf): .*")
_HOP = re.compile(rb"\nreceived: (\S+) (\S+) (\S+)")


def check_format(name: object, found: int) -> None:
    if not 1 <= found <= FORMAT:
        raise NbmilterError(f"{name} has format {found}, and this version reads {FORMAT}: upgrade nbmilter")


def frames_of(connection: sa.Connection, tables: dict[str, sa.Table]) -> Iterator[Frame]:
    for name, table in tables.items():
        result = connection.execute(table.select().execution_options(yield_per=ROWS_A_FRAME))
        for rows in result.partitions():
            yield name, [row._asdict() for row in rows]


def load(connection: sa.Connection, frames: Iterable[Frame], format: int) -> None:
    """Fill the empty tables with rows of that format."""
    for frame in frames:
        name, rows = frame if format == FORMAT else _from_format_1(*frame)
        connection.execute(metadata.tables[name].insert(), rows)
    if format != FORMAT:
        _finish_format_1(connection)


def migrate_tables(connection: sa.Connection, format: int) -> None:
    """The caller holds the write lock, and commits."""
    old = {}
    for name in _FORMAT_1_TABLES:
        connection.exec_driver_sql(f"ALTER TABLE {name} RENAME TO old_{name}")
        old[name] = sa.Table(f"old_{name}", sa.MetaData(), autoload_with=connection)
    metadata.create_all(connection)
    load(connection, frames_of(connection, old), format)
    for table in old.values():
        table.drop(connection)


def _from_format_1(table: str, rows: list[Row]) -> Frame:
    match table:
        case "nbmilter":
            return table, [row | {"format": FORMAT} for row in rows]
        case "messages":
            return table, [_message(**row) for row in rows]
        case "events":
            return labels.name, [_label(row) for row in rows]
        case "model_parts":  # its features are no longer ours, but its row tells trainers to rebuild
            return "models", [row | {"counts": b"", "lessons": b""} for row in rows]
    return table, rows


def _message(identity: bytes, received: float, **row: bytes) -> Row:
    """Its sender is read from the headers that were kept."""
    try:
        old = Extract.unpack(row["extract"])
    except ValueError:  # the damage is reported when it is trained on, as before
        return StoredMessage.of(identity, Extract(), received)._replace(extract=row["extract"])._asdict()
    headers = _UNBELIEVED.sub(b"", b"\n" + old.headers)
    origin = extract(_HOP.sub(rb"\nreceived: from \1 (\2 [\3])", headers)[1:] + b"\n\n").origin
    new = msgspec.structs.replace(old, headers=headers[1:], origin=origin)
    return StoredMessage.of(identity, new, received)._asdict()


def _label(event: Row) -> Row:
    spam = None if event["label"] is None else event["label"] == "spam"
    strength = Strength.ACT if event["correction"] else _STRENGTHS[event["kind"]]
    corrects = spam is not None and (event["correction"] or event["scope"] == "personal")
    return {
        **{key: event[key] for key in ("id", "identity", "user", "run", "revision")},
        "spam": spam,
        "strength": int(strength),
        "taken_for_spam": not spam if corrects else True if strength == Strength.LEFT else None,
        "folder": event["source"].removeprefix("imap:") if event["source"].startswith("imap:") else "",
        "state": "new" if event["scope"] == "undone" else event["scope"],
        "undone": event["scope"] == "undone",
    }


def _finish_format_1(connection: sa.Connection) -> None:
    """What can be told only from several tables."""
    undone = sa.select(labels.c.run).where(labels.c.undone)
    connection.execute(runs.update().where(runs.c.id.in_(undone)).values(undone=True))

    is_act, occasion = labels.c.strength == Strength.ACT, (labels.c.run, labels.c.user)
    large = sa.select(*occasion).where(is_act).group_by(*occasion).having(sa.func.count() > MAX_SINGLE_ACTS)
    in_bulk = sa.tuple_(*occasion).in_(large)
    connection.execute(labels.update().where(is_act, in_bulk).values(strength=Strength.BULK))

    by_header = sa.select(imap_copies.c.identity).where(~imap_copies.c.tagged)
    by_sort = sa.select(imap_judged.c.identity).where(imap_judged.c.trained, imap_judged.c.filed == 0)
    we_passed = labels.c.identity.in_(by_header.union(by_sort))
    left = labels.update().where(labels.c.strength == Strength.FOUND, ~labels.c.spam, we_passed)
    connection.execute(left.values(strength=Strength.LEFT, taken_for_spam=False))

    # What a scan taught and the ledger no longer holds was erased, or dropped at the cap.
    taught = sa.select(imap_trails.c.identity).where(imap_trails.c.taught.is_not(None))
    gone = connection.scalars(taught.except_(sa.select(messages.c.identity))).all()
    insert_rows(connection, erased, [(digest(identity),) for identity in gone], replace=True)
