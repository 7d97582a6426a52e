"""What has been seen in IMAP mailboxes, so that a scan downloads only new mail and recognises a move.

It is all digests and numbers: no address, folder name or text, so erasing a user leaves it alone. Rows
follow the mailbox; a message that has left is remembered for `GONE_SECONDS`. Every write replaces whole
rows, so trainers may repeat each other's.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from milter.labels.correspondents import digest
from milter.labels.mailbox import DAY, Copy, SortVerdict, Trail
from milter.store.database import Database
from milter.store.rows import insert_rows
from milter.store.schema import imap_copies as copies
from milter.store.schema import imap_judged as judged
from milter.store.schema import imap_last_uids as last_uids
from milter.store.schema import imap_mailboxes as mailboxes
from milter.store.schema import imap_trails as trails

GONE_SECONDS = 60 * DAY  # longer than mail stays in a trash folder, from which it may come back
ABANDONED_SECONDS = 365 * DAY  # then a mailbox that is no longer scanned is dropped


def last_scans(database: Database, users: Iterable[str]) -> dict[str, float]:
    """When each of these users' mail was last read to the end. Those whose never was are left out."""
    query = sa.select(mailboxes.c.owner, sa.func.max(mailboxes.c.scanned)).group_by(mailboxes.c.owner)
    with database.reading() as connection:
        scanned = dict(connection.execute(query).all())
    return {user: scanned[digest(user)] for user in users if digest(user) in scanned}


def last_scan(database: Database) -> float | None:
    """When a mailbox was last scanned to the end."""
    with database.reading() as connection:
        scanned: float | None = connection.scalar(sa.select(sa.func.max(mailboxes.c.scanned)))
        return scanned


class MailboxState:
    """One mailbox's rows, as they were when this was made. A dry run changes them in memory only."""

    def __init__(self, database: Database, mailbox: int, user: str, dry_run: bool = False) -> None:
        self._owner = digest(user)
        self._database, self._mailbox, self._dry_run = database, mailbox, dry_run
        with database.reading() as connection:
            self.copies = [Copy._make(row[1:]) for row in self._rows(connection, copies)]
            self.trails = {row[1]: Trail._make(row[2:]) for row in self._rows(connection, trails)}
            # The highest UID that each spam or sent folder had given out
            self.last_uids = dict(row[1:] for row in self._rows(connection, last_uids))
            times = next(iter(self._rows(connection, mailboxes)), None)
            self.last_scan, self.last_sort = times[1:3] if times else (0, 0)

    @cached_property
    def judged(self) -> dict[bytes, SortVerdict]:
        """Read after the folders are listed: `sort` writes before it moves, so no move is unexplained."""
        with self._database.reading() as connection:
            return {row[1]: SortVerdict._make(row[2:]) for row in self._rows(connection, judged)}

    def save(
        self, seen: Collection[Copy], changed: Mapping[bytes, Trail], left: Collection[Copy] = ()
    ) -> None:
        self.trails.update(changed)
        if (seen or changed or left) and not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, copies, seen)
                self._replace(connection, trails, [(key, *row) for key, row in changed.items()])
                if left:
                    keys = [column == sa.bindparam(column.name) for column in copies.primary_key]
                    rows = [{"mailbox": self._mailbox, "folder": c.folder, "uid": c.uid} for c in left]
                    connection.execute(copies.delete().where(*keys), rows)

    def save_judged(self, changed: Mapping[bytes, SortVerdict]) -> None:
        self.judged.update(changed)
        if changed and not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, judged, [(key, *row) for key, row in changed.items()])

    def save_last_uids(self, by_folder: Mapping[int, int]) -> None:
        if by_folder.items() - self.last_uids.items() and not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, last_uids, by_folder.items())

    def finish_sort(self, now: float) -> None:
        if not self._dry_run:
            with self._database.writing() as connection:
                self._replace(connection, mailboxes, [(now, now, self._owner)])

    def finish_scan(self) -> None:
        """Note the time, and drop what is no longer needed."""
        if self._dry_run:
            return
        now = time.time()
        with self._database.writing() as connection:
            self._replace(connection, mailboxes, [(now, self.last_sort, self._owner)])
            old = (trails.c.mailbox == self._mailbox) & trails.c.gone.between(1, now - GONE_SECONDS)
            if any(0 < trail.gone < now - GONE_SECONDS for trail in self.trails.values()):
                theirs = judged.c.identity.in_(sa.select(trails.c.identity).where(old))
                connection.execute(judged.delete().where(judged.c.mailbox == self._mailbox, theirs))
                connection.execute(trails.delete().where(old))
            abandoned = sa.select(mailboxes.c.mailbox).where(mailboxes.c.scanned < now - ABANDONED_SECONDS)
            for mailbox in connection.scalars(abandoned).all():
                for table in (copies, trails, judged, last_uids, mailboxes):
                    connection.execute(table.delete().where(table.c.mailbox == mailbox))

    def _rows(self, connection: sa.Connection, table: sa.Table) -> list[tuple[Any, ...]]:
        query = table.select().where(table.c.mailbox == self._mailbox)
        return list(map(tuple, connection.execute(query).all()))

    def _replace(self, connection: sa.Connection, table: sa.Table, rows: Collection[tuple[Any, ...]]) -> None:
        insert_rows(connection, table, [(self._mailbox, *row) for row in rows], replace=True)
