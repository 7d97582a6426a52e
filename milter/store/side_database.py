"""Tables that are no part of the ledger or its backups: beside its own in PostgreSQL, or else in an SQLite
file of their own. SQLite has one writer at a time, and neither they nor training should wait for the other.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from milter.errors import NbmilterError
from milter.store.database import DamagedDatabase, Database


class SideDatabase(Database):
    suffix: ClassVar[str]  # added to the name of the ledger's file
    state: ClassVar[sa.Table]  # one row with a `format`, which every writer locks; its metadata has the rest
    format: ClassVar[int]

    def __init__(self, location: str, lock_seconds: int = 30) -> None:
        """`location` is that of the ledger."""
        self._ledger, self._lock_seconds = Database(location), lock_seconds
        super().__init__(f"{self._ledger.path}{self.suffix}" if self._ledger.path else location, lock_seconds)

    def exists(self) -> bool:
        """Asking does not create it."""
        if self.path:
            return self.path.exists()
        with self._ledger.reading() as connection:
            return sa.inspect(connection).has_table(self.state.name)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that waits for its own other writers, but not for the ledger's."""
        with self._connect() as connection:
            if self.path:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")  # expired mail leaves the file too
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{self._lock_seconds}s'")
            connection.execute(self.state.update().values(format=self.state.c.format))
            yield connection
            connection.commit()

    def scrub(self) -> None:
        if self.path:
            super().scrub()
            return
        with self._connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            # The planner's statistics quote values, so they are gathered anew.
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(self.state.metadata.tables)}")

    def close(self) -> None:
        super().close()
        self._ledger.close()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with super()._connect() as connection:
                yield connection
        except DamagedDatabase as error:
            raise NbmilterError(f"{self.name} is damaged; delete it to start anew") from error

    def _check_format(self, connection: sa.Connection) -> None:
        try:
            found = connection.scalar(sa.select(self.state.c.format))
        except DBAPIError:
            connection.rollback()
            found = self._create(connection)
        connection.commit()
        if found != self.format:
            raise NbmilterError(f"{self.name}: {self.state.name} is from a later version: upgrade nbmilter")

    def _create(self, connection: sa.Connection) -> int:
        """Under a lock, as several workers may find it missing."""
        if self.path:
            with self._locked_folder():
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            with self._ledger.reading():
                pass  # the ledger's tables come first: it takes any others for another program's
            connection.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('nbmilter side'))"))
        if not sa.inspect(connection).has_table(self.state.name):
            self.state.metadata.create_all(connection)
            connection.execute(self.state.insert().values(format=self.format))
        return int(connection.execute(sa.select(self.state.c.format)).scalar_one())
