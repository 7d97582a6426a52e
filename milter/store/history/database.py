"""Where the history is kept: in PostgreSQL beside the ledger's tables, or in an SQLite file of its own.

SQLite has one writer at a time, and neither training nor the history should wait for the other.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from milter.errors import NbmilterError
from milter.store.database import DamagedDatabase, Database
from milter.store.history.schema import FORMAT, metadata, state

SUFFIX = "-history"


class HistoryDatabase(Database):
    def __init__(self, location: str, lock_seconds: int = 30) -> None:
        """`location` is that of the ledger."""
        self._ledger, self._lock_seconds = Database(location), lock_seconds
        super().__init__(f"{self._ledger.path}{SUFFIX}" if self._ledger.path else location, lock_seconds)

    def exists(self) -> bool:
        """Whether any history was ever kept. Asking creates none."""
        if self.path:
            return self.path.exists()
        with self._ledger.reading() as connection:
            return sa.inspect(connection).has_table(state.name)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that waits for the history's other writers, but not for the ledger's."""
        with self._connect() as connection:
            if self.path:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")  # expired mail leaves the file too
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{self._lock_seconds}s'")
            connection.execute(state.update().values(format=state.c.format))
            yield connection
            connection.commit()

    def scrub(self) -> None:
        if self.path:
            super().scrub()
            return
        with self._connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            # The planner's statistics quote values, so they are gathered anew.
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")

    def close(self) -> None:
        super().close()
        self._ledger.close()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with super()._connect() as connection:
                yield connection
        except DamagedDatabase as error:
            raise NbmilterError(f"the history {self.name} is damaged; delete it to start anew") from error

    def _check_format(self, connection: sa.Connection) -> None:
        try:
            found = connection.scalar(sa.select(state.c.format))
        except DBAPIError:
            connection.rollback()
            found = self._create_history(connection)
        connection.commit()
        if found != FORMAT:
            raise NbmilterError(f"the history in {self.name} is from a later version: upgrade nbmilter")

    def _create_history(self, connection: sa.Connection) -> int:
        """Under a lock, as several workers may find it missing."""
        if self.path:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            with self._ledger.reading():
                pass  # the ledger's tables come first: it takes any others for another program's
            connection.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('nbmilter history'))"))
        if not sa.inspect(connection).has_table(state.name):
            metadata.create_all(connection)
            connection.execute(state.insert().values(format=FORMAT))
        return int(connection.execute(sa.select(state.c.format)).scalar_one())
