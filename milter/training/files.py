"""Mail on disk: message files, mboxes, Maildirs, folders of files, standard input, and corpus indexes.

Each message comes out as it was sent, however it was packed or wrapped since. A path that does not
exist raises `NbmilterError` before any mail is read.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from milter.errors import NbmilterError
from milter.labels.label import ClassName
from milter.message.unwrapping import attached_messages, unwrap
from milter.training.saved.compressed import unpacked
from milter.training.saved.containers import PARTIAL_EMLX, mbox_spans, read_emlx, with_attachments
from milter.training.saved.marks import MAX_HEAD, is_export_in_unknown_language, reason_to_skip
from milter.training.saved.not_mail import START, what_else

BATCH_MESSAGES, BATCH_BYTES = 250, 4_000_000
MAP_ABOVE = 1 << 20
MAX_BYTES = 100_000_000  # of a message, and of all that a compressed file holds

# A Maildir's file with the flag T. Where a name cannot have a colon, programs use one of the others.
_TRASHED = re.compile("[:;!]2,[A-Z]*T[^/]*$")
_MAILDIR_FOLDERS = ("cur", "new")

NamedMessage = tuple[str, bytes]  # a name to show, and the bytes


class _File(NamedTuple):
    name: str
    in_maildir: bool  # so it is one message, even if it starts like an mbox


def _refuse(problem: str) -> None:
    raise NbmilterError(problem)


def messages(
    paths: Iterable[str | Path],
    complain: Callable[[str], None] = _refuse,
    *,
    label: ClassName | None = None,
    attached: bool = False,
    skipped: Counter[str] | None = None,
    max_bytes: int = MAX_BYTES,
) -> Iterator[NamedMessage]:
    """Every message under the paths or, with `attached`, every message attached to one of them.

    What cannot be read, is not mail or is over `max_bytes` goes to `complain`. Deleted mail, and
    mail that Gmail filed against the `label` about to be taught, is counted in `skipped` by reason.
    """
    files = [file for path in paths for file in _list(str(path))]
    reader = _Reader(
        complain=complain,
        label=None if attached else label,  # where a report was filed says nothing of what it reports
        attached=attached,
        skipped=Counter() if skipped is None else skipped,
        max_bytes=max_bytes,
    )
    return chain.from_iterable(map(reader.read, files))


def read_message(path: str | Path) -> bytes:
    """The one message in a file that an index lists. Public corpora have empty ones, so those pass."""
    try:
        raw = _contents(str(path), MAX_BYTES)[:]
    except NbmilterError as error:
        raise NbmilterError(f"{path}: {error}") from None
    message = unwrap(emlx.message if (emlx := read_emlx(raw)) else raw)
    if (kind := what_else(message[:START])) and message.strip():
        raise NbmilterError(_not_mail(str(path), kind))
    return message


def describe_skipped(skipped: Counter[str]) -> str:
    return "Skipped " + ", ".join(f"{count:,} {reason}" for reason, count in skipped.most_common()) + "."


def no_messages(paths: Iterable[str]) -> NbmilterError:
    return NbmilterError(f"no messages in {', '.join(paths)} (subfolders are not read)")


def batches(found: Iterable[NamedMessage]) -> Iterator[list[NamedMessage]]:
    batch: list[NamedMessage] = []
    size = 0
    for message in found:
        batch.append(message)
        size += len(message[1])
        if len(batch) == BATCH_MESSAGES or size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class _Reader:
    complain: Callable[[str], None]
    label: ClassName | None
    attached: bool
    skipped: Counter[str]
    max_bytes: int

    def read(self, file: _File) -> Iterator[NamedMessage]:
        # A file that is named outright is wanted, deleted or not. But `learn ham cur/*` names them all.
        if (file.in_maildir or self.label == "ham") and _TRASHED.search(file.name):
            self.skipped["deleted in a Maildir"] += 1
            return
        try:
            data = _contents(file.name, self.max_bytes)
        except NbmilterError as error:
            self.complain(f"{file.name}: {error}")
            return
        spans = None if file.in_maildir else mbox_spans(data)
        if spans is None:
            yield from self._message(file.name, data, slice(0, len(data)), in_mbox=False)
            return
        if self.label == "ham" and is_export_in_unknown_language(_heads(data)):
            self.complain(
                f"{file.name}: Gmail's labels are in an unknown language, so its Spam would be learnt as ham;"
                " set the Google account's language to English, and export again"
            )
            return
        first_two = list(islice(spans, 2))
        for number, span in enumerate(chain(first_two, spans), 1):
            name = f"{file.name}:{number}" if len(first_two) > 1 else file.name
            yield from self._message(name, data, span, in_mbox=True)

    def _message(self, name: str, data: bytes | mmap, span: slice, in_mbox: bool) -> list[NamedMessage]:
        """What one saved message gives: itself, what is attached to it, or nothing."""
        if span.stop - span.start > self.max_bytes:
            self.complain(f"{name}: larger than the limit of {self.max_bytes:,} bytes for a message")
            return []
        raw = data[span]
        if emlx := read_emlx(raw):
            raw = emlx.message
            if name.endswith(PARTIAL_EMLX):
                raw = with_attachments(raw, Path(name), self.max_bytes)
        if emlx and emlx.deleted:
            self.skipped["deleted in Apple Mail"] += 1
        elif reason := reason_to_skip(raw, self.label, in_mbox):
            self.skipped[reason] += 1
        elif self._is_mail(name, message := unwrap(raw)):
            return self._attached_to(name, message) if self.attached else [(name, message)]
        return []

    def _attached_to(self, name: str, report: bytes) -> list[NamedMessage]:
        found = [
            (f"{name}, attachment {number}", unwrap(raw))
            for number, raw in enumerate(attached_messages(report), 1)
        ]
        if not found:
            self.complain(f"{name}: no message is attached; it has to be forwarded as an attachment")
        return [message for message in found if self._is_mail(*message)]

    def _is_mail(self, name: str, raw: bytes) -> bool:
        if kind := what_else(raw[:START], name):
            self.complain(_not_mail(name, kind))
        return not kind


def _heads(mbox: bytes | mmap) -> Iterator[bytes]:
    for span in mbox_spans(mbox) or ():
        yield mbox[span.start : min(span.stop, span.start + MAX_HEAD)]


def _not_mail(name: str, kind: str) -> str:
    return f"{name}: not a mail message: it is {kind}"


def _list(path: str) -> list[_File]:
    """Subfolders are left out: those of an inbox include Junk."""
    try:
        if path == "-" or not S_ISDIR(os.stat(path).st_mode):  # noqa: PTH116 (pathlib is slow)
            return [_File(path, in_maildir=False)]
        folder = Path(path)
        maildir = [folder / name for name in _MAILDIR_FOLDERS if (folder / name).is_dir()]
        in_maildir = bool(maildir) or (folder.name in _MAILDIR_FOLDERS and (folder.parent / "tmp").is_dir())
        return [_File(name, in_maildir) for each in maildir or [folder] for name in _files(each)]
    except OSError as error:
        raise NbmilterError(f"{error.filename}: {error.strerror}") from None


def _files(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if entry.is_file() and not entry.name.startswith("."))


def _contents(name: str, max_bytes: int) -> bytes | mmap:
    """What a file holds, unpacked."""
    try:
        data = unpacked(sys.stdin.buffer.read() if name == "-" else _load(name), max_bytes)
    except OSError as error:
        raise NbmilterError(error.strerror) from None
    if data.find(b"\n", 0, MAX_BYTES) < 0 and b"\r" in data[:START]:
        return data[:].replace(b"\r", b"\n")  # old Mac mail programs end lines with CR alone
    return data


def _load(name: str) -> bytes | mmap:
    """A large file is mapped, so that an mbox may be larger than memory."""
    descriptor = os.open(name, os.O_RDONLY)
    try:
        size = os.fstat(descriptor).st_size
        if size > MAP_ABOVE:
            return mmap(descriptor, 0, access=ACCESS_READ)
        data = os.read(descriptor, size)  # half the system calls of a file object
        if 0 < size == len(data):
            return data
        with open(descriptor, "rb", closefd=False) as pipe:  # it has no size
            return data + pipe.read()
    finally:
        os.close(descriptor)


def read_index(index: Path) -> list[tuple[ClassName, Path]]:
    """The lines of a TREC index: `spam|ham PATH`, with paths from the index's folder."""
    try:
        lines = index.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")
    except OSError as error:
        raise NbmilterError(f"{index}: {error.strerror}") from None
    entries: list[tuple[ClassName, Path]] = []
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
