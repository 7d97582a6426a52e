"""Copying a whole database to a file and back, whichever kind of database it is.

A backup is a gzip stream: a line that names the format, then frames of a four-byte length and a
MessagePack `[table, rows]`. Gzip's checksum covers all of it.
"""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from milter.errors import NbmilterError
from milter.store.database import Database
from milter.store.ledger import revision
from milter.store.schema import FORMAT, events, metadata, model_parts, state

MAGIC = b"nbmilter backup, format "
ROWS_A_FRAME = 500

Frame = tuple[str, list[dict[str, Any]]]


def write_backup(database: Database, file: Path) -> None:
    """The database as it is at one moment. `file` appears whole, for its owner only, or not at all."""
    if file.exists() and (not file.is_file() or (file.stat().st_size and not _is_backup(file))):
        raise NbmilterError(f"{file} exists and is not a backup, so it is left alone")
    file = Path(os.path.realpath(file))  # or the rename would replace a link, such as /dev/stdout
    if not file.parent.is_dir():
        raise NbmilterError(f"{file.parent}: no such folder")
    with tempfile.TemporaryDirectory(prefix=".nbmilter", dir=file.parent) as folder:
        draft = Path(folder, "backup")
        draft.touch(0o600)
        with draft.open("wb") as raw, database.reading() as connection:
            with gzip.GzipFile("", "wb", 1, raw) as out:
                out.write(MAGIC + b"%d\n" % FORMAT)
                for name, table in metadata.tables.items():
                    result = connection.execute(table.select().execution_options(yield_per=ROWS_A_FRAME))
                    for rows in result.partitions():
                        frame = msgspec.msgpack.encode((name, [row._asdict() for row in rows]), enc_hook=str)
                        out.write(len(frame).to_bytes(4) + frame)
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(file)


def verify_backup(file: Path) -> None:
    for _ in _frames(file):
        pass


def restore_backup(database: Database, file: Path) -> None:
    """Replace all that the database holds, in one transaction."""
    with database.writing() as connection:
        # Revisions only go up, so a trainer that was at work on the old ledger cannot publish.
        shift = revision(connection) + 1
        for table in metadata.tables.values():
            connection.execute(table.delete())
        for name, rows in _frames(file):
            connection.execute(metadata.tables[name].insert(), rows)
        for table in (state, events, model_parts):
            connection.execute(table.update().values(revision=table.c.revision + shift))
        connection.execute(state.update().values(erased_at=state.c.erased_at + shift))


def _is_backup(file: Path) -> bool:
    try:
        with gzip.open(file) as source:
            return source.read(len(MAGIC)) == MAGIC
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def _frames(file: Path) -> Iterator[Frame]:
    if not _is_backup(file):
        raise NbmilterError(f"{file} is not an nbmilter backup, or is damaged")
    try:
        with gzip.open(file) as source:
            if (found := int(source.readline(100).removeprefix(MAGIC))) != FORMAT:
                raise NbmilterError(
                    f"{file} has format {found}, and this version reads {FORMAT}: upgrade nbmilter"
                )
            while size := source.read(4):
                yield msgspec.msgpack.decode(source.read(int.from_bytes(size)), type=Frame)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgspec.DecodeError) as error:
        raise NbmilterError(f"{file} is damaged: {error}") from None
