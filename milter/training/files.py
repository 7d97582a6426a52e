"""Mail on disk: message files, mboxes, Maildirs, folders of files, standard input, and corpus indexes.

A path that does not exist raises `NbmilterError` before any mail is read.
"""

import mmap
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from milter.errors import NbmilterError
from milter.store.labels import Label

BATCH_MESSAGES, BATCH_BYTES = 250, 4_000_000
MAP_ABOVE = 1 << 20

# The line between an mbox's messages has a time in it (RFC 4155) or only a sender, and a header
# follows. That spares prose in a file whose writer did not escape "From ".
_FROM_LINE = rb"From (?:\S*|[^\n]{0,300}\d:\d\d[^\n]{0,60}) *\r?\n"
_SEPARATOR = re.compile(rb"\n(?:\xef\xbb\xbf)?" + _FROM_LINE + rb"(?=[!-9;-~]{1,200}:)")
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}From (?! *:)[^\n]*\n")
_DELETED = re.compile(":2,[A-Z]*T[^/]*$")  # a Maildir's file with the flag T

Message = tuple[str, bytes]  # a name to show, and the bytes


def _refuse(problem: str) -> None:
    raise NbmilterError(problem)


def messages(paths: Iterable[str | Path], complain: Callable[[str], None] = _refuse) -> Iterator[Message]:
    """Every message under the paths. A file that cannot be read goes to `complain`."""
    files = [file for path in paths for file in _list(str(path))]
    return (message for name, may_be_mbox in files for message in _read(name, may_be_mbox, complain))


def no_messages(paths: Iterable[str]) -> NbmilterError:
    return NbmilterError(f"no messages in {', '.join(paths)} (subfolders are not read)")


def batches(found: Iterable[Message]) -> Iterator[list[Message]]:
    batch: list[Message] = []
    size = 0
    for message in found:
        batch.append(message)
        size += len(message[1])
        if len(batch) == BATCH_MESSAGES or size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _list(path: str) -> list[tuple[str, bool]]:
    """Subfolders are left out: those of an inbox include Junk."""
    try:
        if path == "-" or not os.path.isdir(path):  # noqa: PTH112 (thousands of paths; pathlib is slow)
            if path != "-":
                os.stat(path)  # noqa: PTH116
            return [(path, True)]
        if maildir := [folder for name in ("cur", "new") if (folder := Path(path, name)).is_dir()]:
            return [(f, False) for folder in maildir for f in _files(folder) if not _DELETED.search(f)]
        return [(file, True) for file in _files(Path(path))]
    except OSError as error:
        raise NbmilterError(f"{error.filename}: {error.strerror}") from None


def _files(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if entry.is_file() and not entry.name.startswith("."))


def _read(name: str, may_be_mbox: bool, complain: Callable[[str], None]) -> Iterator[Message]:
    data: bytes | mmap.mmap
    try:
        if name == "-":
            data = sys.stdin.buffer.read()
        else:
            with open(name, "rb", buffering=0) as file:  # noqa: PTH123
                large = os.fstat(file.fileno()).st_size > MAP_ABOVE
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.readall()
    except OSError as error:
        complain(f"{name}: {error.strerror}")
        return
    if data.find(b"\n") < 0:  # old Mac mail programs end lines with CR alone
        data = data[:].replace(b"\r", b"\n")
    if not (may_be_mbox and (first := _MBOX_START.match(data))):
        yield name, data[:]
        return
    start, number = first.end(), 1
    for separator in _SEPARATOR.finditer(data, start):
        yield f"{name}:{number}", data[start : separator.start()]
        start, number = separator.end(), number + 1
    yield f"{name}:{number}" if number > 1 else name, data[start:]


def read_index(index: Path) -> list[tuple[Label, Path]]:
    """The lines of a TREC index: `spam|ham PATH`, with paths from the index's folder."""
    try:
        lines = index.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")
    except OSError as error:
        raise NbmilterError(f"{index}: {error.strerror}") from None
    entries: list[tuple[Label, Path]] = []
    for number, line in enumerate(lines, 1):
        if entry := re.fullmatch(r"\s*(spam|ham)\s+(\S.*?)\s*", line, re.IGNORECASE):
            file = index.parent / entry[2].replace("\\", "/")
            if not file.is_file():
                raise NbmilterError(f"{index}, line {number}: {file} is not a file")
            entries.append(("spam" if entry[1].lower() == "spam" else "ham", file))
        elif line.strip() and not line.lstrip().startswith("#"):
            raise NbmilterError(
                f'{index}, line {number}: expected "spam PATH" or "ham PATH", got "{line[:60]}"'
            )
    if not entries:
        raise NbmilterError(f"{index} lists no messages")
    return entries
