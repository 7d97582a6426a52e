"""What has been seen in IMAP mailboxes, so that a scan downloads only new mail and recognises a move.

It is all digests and numbers: no address, folder name or text, so erasing a user leaves it alone, and
a rescan does not bring their mail back. Rows follow the mailbox; a message that has left is remembered
for `GONE_SECONDS`. Every write replaces whole rows, so trainers may repeat each other's.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table

from milter.store.rows import insert_rows
from milter.store.schema import metadata

if TYPE_CHECKING:
    from milter.store.database import Database

GONE_SECONDS = 60 * 86400  # longer than mail stays in a trash folder, from which it may come back
ABANDONED_SECONDS = 365 * 86400  # then a mailbox that is no longer scanned is dropped


class Copy(NamedTuple):
    """A message in a folder."""

    folder: int  # a digest of its name and UIDVALIDITY
    uid: int
    identity: bytes
    in_spam: bool  # the kind of folder
    marks: int  # the flags that matter: see `imap.labels`
    tagged: bool | None  # whether our header says spam; None if it says nothing
    received: float  # INTERNALDATE
    placed: bool  # saved here after it was delivered
    noticed: float  # when it was first seen, or seen to get a junk keyword


class History(NamedTuple):
    """What is remembered of a message as it moves about one mailbox."""

    was_spam: bool | None = None  # the side that it was last on
    was_filed: bool = False  # it has been in a spam folder
    rescued: float = 0  # when it was last seen to come over from the spam side
    taught: bool | None = None  # whether the last label offered to the ledger was spam
    moved: bool = False  # that label came from a move
    gone: float = 0  # when its last copy left


class Judged(NamedTuple):
    """What `sort` made of a message. Only `sort` writes these, so a scan beside it cannot lose one."""

    trained: bool  # false if the model could not yet say
    filed: float = 0  # when it was sent to the spam folder, from:
    folder: int = 0
    uid: int = 0


def _table(name: str, keys: int, **columns: type[sa.types.TypeEngine[Any]]) -> Table:
    """A table whose primary key is the mailbox and the first `keys` columns."""
    columns = {"mailbox": BigInteger, **columns}
    key = list(columns)[: 1 + keys]
    made = (
        Column[Any](each, kind, primary_key=each in key, autoincrement=False)
        for each, kind in columns.items()
    )
    return Table(name, metadata, *made, sqlite_with_rowid=False)


mailboxes = _table("imap_mailboxes", 0, scanned=Double, sorted=Double)
copies = _table(
    "imap_copies",
    2,
    folder=BigInteger,
    uid=BigInteger,
    identity=LargeBinary,
    in_spam=Boolean,
    marks=Integer,
    tagged=Boolean,
    received=Double,
    placed=Boolean,
    noticed=Double,
)
histories = _table(
    "imap_histories",
    1,
    identity=LargeBinary,
    was_spam=Boolean,
    was_filed=Boolean,
    rescued=Double,
    taught=Boolean,
    moved=Boolean,
    gone=Double,
)
judged = _table(
    "imap_judged", 1, identity=LargeBinary, trained=Boolean, filed=Double, folder=BigInteger, uid=BigInteger
)


def digest(*parts: object) -> int:
    """A key that fits a signed 64-bit column."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)


def last_scan(database: Database) -> float | None:
    """When a mailbox was last scanned to the end."""
    with database.reading() as connection:
        scanned: float | None = connection.scalar(sa.select(sa.func.max(mailboxes.c.scanned)))
        return scanned


class Sightings:
    """One mailbox's rows, as they were when this was made. A dry run changes them in memory only."""

    def __init__(self, database: Database, mailbox: int, dry_run: bool = False) -> None:
        self._database, self._mailbox, self._dry_run = database, mailbox, dry_run
        with database.reading() as connection:
            self.copies = [Copy._make(row[1:]) for row in self._rows(connection, copies)]
            self.histories = {row[1]: History._make(row[2:]) for row in self._rows(connection, histories)}
            _, self.last_scan, self.last_sort = next(iter(self._rows(connection, mailboxes)), (mailbox, 0, 0))

    @cached_property
    def judged(self) -> dict[bytes, Judged]:
        """Read after the folders are listed: `sort` writes before it moves, so no move is unexplained."""
        with self._database.reading() as connection:
            return {row[1]: Judged._make(row[2:]) for row in self._rows(connection, judged)}

    def save(
        self, seen: Collection[Copy], changed: Mapping[bytes, History], left: Collection[Copy] = ()
    ) -> None:
        self.histories.update(changed)
        if (seen or changed or left) and not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, copies, seen)
                self._replace(connection, histories, [(key, *row) for key, row in changed.items()])
                if left:
                    keys = [column == sa.bindparam(column.name) for column in copies.primary_key]
                    rows = [{"mailbox": self._mailbox, "folder": c.folder, "uid": c.uid} for c in left]
                    connection.execute(copies.delete().where(*keys), rows)

    def save_judged(self, changed: Mapping[bytes, Judged]) -> None:
        self.judged.update(changed)
        if changed and not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, judged, [(key, *row) for key, row in changed.items()])

    def finish_sort(self, now: float) -> None:
        if not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, mailboxes, [(now, now)])

    def finish_scan(self) -> None:
        """Note the time, and drop what is no longer needed."""
        if self._dry_run:
            return
        now = time.time()
        with self._database.writing() as connection:
            self._replace(connection, mailboxes, [(now, self.last_sort)])
            old = (histories.c.mailbox == self._mailbox) & histories.c.gone.between(1, now - GONE_SECONDS)
            if any(0 < history.gone < now - GONE_SECONDS for history in self.histories.values()):
                theirs = judged.c.identity.in_(sa.select(histories.c.identity).where(old))
                connection.execute(judged.delete().where(judged.c.mailbox == self._mailbox, theirs))
                connection.execute(histories.delete().where(old))
            abandoned = sa.select(mailboxes.c.mailbox).where(mailboxes.c.scanned < now - ABANDONED_SECONDS)
            for mailbox in connection.scalars(abandoned).all():
                for table in (copies, histories, judged, mailboxes):
                    connection.execute(table.delete().where(table.c.mailbox == mailbox))

    def _rows(self, connection: sa.Connection, table: Table) -> list[tuple[Any, ...]]:
        query = table.select().where(table.c.mailbox == self._mailbox)
        return list(map(tuple, connection.execute(query).all()))

    def _replace(self, connection: sa.Connection, table: Table, rows: Collection[tuple[Any, ...]]) -> None:
        insert_rows(connection, table, [(self._mailbox, *row) for row in rows], replace=True)
