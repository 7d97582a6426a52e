"""Opening the database, and its transactions.

A missing database is created empty. Every failure of the database, at any time, is raised as an
`NbmilterError`, and the next call starts afresh.
"""

import ctypes
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from milter.errors import NbmilterError
from milter.store.schema import FORMAT, metadata, state

_MEND = "restore a backup, or move it away and retrain"
_LOCK_TABLES = sa.text("SELECT pg_advisory_xact_lock(hashtext('nbmilter'))")
_LOCK_NOT_AVAILABLE = "55P03"  # PostgreSQL's error code


class DamagedDatabase(NbmilterError):
    """The SQLite file is corrupt."""


class Database:
    def __init__(self, location: str, lock_seconds: int = 60) -> None:
        """`location` is a path or an SQLAlchemy URL; `lock_seconds` is how long to wait for a lock."""
        try:
            url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
        except (SQLAlchemyError, ValueError):
            raise NbmilterError("the database is neither a path nor a URL") from None
        self.path: Path | None = None
        self._checked = False
        if url.get_backend_name() == "sqlite" and url.database:
            self.path = Path(url.database).absolute()
            self.name = str(self.path)
            self._engine = _sqlite_engine(url, lock_seconds)
        elif url.get_backend_name() in ("postgresql", "postgres"):
            self.name = url.difference_update_query(["password"]).render_as_string(hide_password=True)
            self._engine = _postgresql_engine(url, lock_seconds)
        else:
            raise NbmilterError(f"the database must be an SQLite file or PostgreSQL, not {url.drivername}://")

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees one state of the database, and holds up no writer."""
        with self._connect() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that waits for other writers, and is committed whole or not at all."""
        with self._connect() as connection:
            connection.execute(state.update().values(format=state.c.format))
            yield connection
            connection.commit()

    def size(self) -> int:
        """Bytes on disk."""
        with self._connect() as connection:
            if self.path:
                return sum(file.stat().st_size for file in self.files() if file.exists())
            return int(connection.scalar(sa.text("SELECT pg_database_size(current_database())")))

    def files(self) -> list[Path]:
        return [Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm")] if self.path else []

    def scrub(self) -> None:
        """Rewrite the files, so that deleted rows are gone from them too."""
        with self._connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if not self.path:
                connection.exec_driver_sql(f"VACUUM FULL {', '.join(metadata.tables)}")
                return
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise NbmilterError(f"database {self.name}: a reader holds on to deleted rows; try again")

    def check_integrity(self) -> None:
        """Read every page of an SQLite file. PostgreSQL looks after its own."""
        with self.reading() as connection:
            if self.path and connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
                raise DamagedDatabase(f"database {self.name} is damaged; {_MEND}")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            if self.path:
                self._create_file(self.path)
            with self._engine.connect() as connection:
                if self.path and os.geteuid() == 0:
                    _open_side_files_as_owner(connection, self.path)
                if not self._checked:
                    self._check_format(connection)
                    self._checked = True
                yield connection
        except SQLAlchemyError as error:
            self._checked = False
            cause = error.orig if isinstance(error, DBAPIError) else error
            problem = f"database {self.name}: {str(cause).splitlines()[0]}"
            if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise DamagedDatabase(f"{problem}; {_MEND}") from error
            if getattr(cause, "sqlstate", "") == _LOCK_NOT_AVAILABLE:
                problem = (
                    f"database {self.name}: timed out waiting for a lock, held by {self._lock_holders()}"
                )
            raise NbmilterError(problem) from error

    def _lock_holders(self) -> str:
        writers = sa.text(
            "SELECT pid, coalesce(host(client_addr), 'a local socket') FROM pg_stat_activity"
            " WHERE datname = current_database() AND backend_xid IS NOT NULL ORDER BY age(backend_xid) DESC"
        )
        with suppress(SQLAlchemyError), self._engine.connect() as connection:
            for pid, host in connection.execute(writers):
                return (
                    f"a trainer on {host} that may have frozen; stop it, or run pg_terminate_backend({pid})"
                )
        return "another process"

    def _create_file(self, path: Path) -> None:
        """For its owner only. Root gives it to the folder's owner; SQLite's side files follow suit."""
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    path.touch(mode=0o600, exist_ok=False)
                    if os.geteuid() == 0:
                        os.chown(path, path.parent.stat().st_uid, path.parent.stat().st_gid)
                self._checked = False
        except OSError as error:
            raise NbmilterError(f"database {self.name}: {error.strerror}") from None

    def _check_format(self, connection: sa.Connection) -> None:
        try:
            found = connection.scalar(sa.text(f"SELECT format FROM {state.name}"))
        except DBAPIError:
            connection.rollback()
            if self.path and not connection.exec_driver_sql("PRAGMA page_count").scalar():
                with suppress(OSError):
                    self.path.chmod(0o600)  # an empty file that someone else made
            found = self._create_tables(connection)
        connection.commit()
        if found != FORMAT:
            self._migrate(connection)

    def _migrate(self, connection: sa.Connection) -> None:
        """Whoever gets the lock first does it; the others then find it done."""
        from milter.store.migrations import check_format, migrate_tables  # slow to import, and seldom needed

        if self.path:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(_LOCK_TABLES)
        if (found := connection.scalar(sa.select(state.c.format))) is None:
            raise DamagedDatabase(f"database {self.name} is damaged: it names no format; {_MEND}")
        check_format(f"database {self.name}", found)
        if found != FORMAT:
            migrate_tables(connection, found)
        connection.commit()

    @contextmanager
    def _locked_folder(self) -> Iterator[None]:
        """For a new SQLite file: its own locks do not queue a change of journal mode."""
        with ExitStack() as stack:
            if self.path:
                folder = os.open(self.path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    def _create_tables(self, connection: sa.Connection) -> int:
        """Under a lock, as a daemon and a trainer may both find the database empty."""
        with self._locked_folder():
            if not self.path:
                connection.execute(_LOCK_TABLES)
            tables = sa.inspect(connection).get_table_names()
            if tables and state.name not in tables:
                raise NbmilterError(f"database {self.name} holds another program's tables")
            if not tables:
                if self.path:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                metadata.create_all(connection)
                connection.execute(state.insert().values(format=FORMAT))
                connection.commit()
            return int(connection.execute(sa.select(state.c.format)).scalar_one())


def _open_side_files_as_owner(connection: sa.Connection, path: Path) -> None:
    """SQLite makes them as root and then gives them away, and the service cannot open them in between."""
    if (owner := path.stat().st_uid) and owner == path.parent.stat().st_uid and sys.platform == "linux":
        setfsuid = ctypes.CDLL(None).setfsuid  # unlike seteuid, it affects only this thread
        setfsuid(owner)
        try:
            connection.exec_driver_sql("PRAGMA schema_version").scalar()
        finally:
            setfsuid(0)


def _sqlite_engine(url: sa.URL, lock_seconds: int) -> sa.Engine:
    try:
        # No pool: a file that is replaced or mended is seen at the next transaction.
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": lock_seconds})
    except (SQLAlchemyError, ValueError, ImportError):
        raise NbmilterError("the database's SQLite URL is malformed: give the file's path instead") from None


def _postgresql_engine(url: sa.URL, lock_seconds: int) -> sa.Engine:
    # A server that goes silent is given up on within seconds. The URL can override each of these.
    defaults = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "15000"}
    url = url.set(drivername="postgresql+psycopg", query={**defaults, "client_encoding": "utf8", **url.query})
    try:
        engine = sa.create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise NbmilterError(
            "PostgreSQL needs psycopg: install nbmilter with its [postgresql] extra"
        ) from None

    @sa.event.listens_for(engine, "connect")
    def limit_waiting(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = {max(lock_seconds * 1000, 1)}")
        connection.commit()

    return engine
