"""Copying a whole database to a file and back, whichever kind of database it is.

A backup is a gzip stream: a line that names the format, then frames of a four-byte length and a
MessagePack `[table, rows]`. Gzip's checksum covers all of it.
"""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from milter.errors import NbmilterError
from milter.store.database import Database
from milter.store.ledger import revision
from milter.store.migrations import Frame, check_format, frames_of, load
from milter.store.schema import FORMAT, labels, metadata, models, rulebooks, state

MAGIC = b"nbmilter backup, format "


def write_backup(database: Database, file: Path) -> None:
    """The database as it is at one moment. `file` appears whole, for its owner only, or not at all."""
    if file.exists() and (not file.is_file() or (file.stat().st_size and not _is_backup(file))):
        raise NbmilterError(f"{file} exists and is not a backup, so it is left alone")
    with database.reading() as connection:
        # Revisions only go up, so a lower one means that the database was lost and has begun again.
        ours = revision(connection)
        if file.exists() and file.stat().st_size and ours < _revision(file):
            raise NbmilterError(
                f"database {database.name} {'has seen fewer changes' if ours else 'is empty'}, so it does not"
                f" replace the backup {file}; restore that, or move it away"
            )
    file = Path(os.path.realpath(file))  # or the rename would replace a link, such as /dev/stdout
    if not file.parent.is_dir():
        raise NbmilterError(f"{file.parent}: no such folder")
    with tempfile.TemporaryDirectory(prefix=".nbmilter", dir=file.parent) as folder:
        draft = Path(folder, "backup")
        draft.touch(0o600)
        with draft.open("wb") as raw, database.reading() as connection:
            with gzip.GzipFile("", "wb", 1, raw) as out:
                out.write(MAGIC + b"%d\n" % FORMAT)
                for frame in frames_of(connection, dict(metadata.tables)):
                    packed = msgspec.msgpack.encode(frame, enc_hook=str)
                    out.write(len(packed).to_bytes(4) + packed)
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(file)


def verify_backup(file: Path) -> None:
    if sum(len(rows) for table, rows in _frames(file) if table == state.name) != 1:
        raise NbmilterError(f"{file} is damaged: it holds no database")


def restore_backup(database: Database, file: Path) -> None:
    """Replace all that the database holds, in one transaction."""
    with database.writing() as connection:
        # Revisions only go up, so a trainer that was at work on the old ledger cannot publish.
        shift = revision(connection) + 1
        for table in metadata.tables.values():
            connection.execute(table.delete())
        load(connection, _frames(file), _format(file))
        for table in (state, labels, models, rulebooks):
            connection.execute(table.update().values(revision=table.c.revision + shift))
        moved = {column.name: column + shift for column in (state.c.erased_at, state.c.rules_at)}
        connection.execute(state.update().values(**moved, restored_at=shift))


def _is_backup(file: Path) -> bool:
    try:
        with gzip.open(file) as source:
            return source.read(len(MAGIC)) == MAGIC
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


@contextmanager
def _opened(file: Path) -> Iterator[tuple[int, gzip.GzipFile]]:
    """The backup's format, and its frames."""
    if not _is_backup(file):
        raise NbmilterError(f"{file} is not an nbmilter backup, or is damaged")
    try:
        with gzip.GzipFile(file) as source:
            check_format(file, format := int(source.readline(100).removeprefix(MAGIC)))
            yield format, source
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgspec.DecodeError) as error:
        raise NbmilterError(f"{file} is damaged: {error}") from None


def _revision(file: Path) -> int:
    """Its database's. If that cannot be read, any but an empty one may replace it."""
    try:
        return next((int(rows[0]["revision"]) for table, rows in _frames(file) if table == state.name), 0)
    except NbmilterError:
        return 1


def _format(file: Path) -> int:
    with _opened(file) as (format, _):
        return format


def _frames(file: Path) -> Iterator[Frame]:
    with _opened(file) as (_, source):
        while size := source.read(4):
            yield msgspec.msgpack.decode(source.read(int.from_bytes(size)), type=Frame)
