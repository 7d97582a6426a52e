"""Where the messages lie in an mbox, and in Apple Mail's emlx file."""

import re
from base64 import encodebytes
from collections.abc import Callable, Iterator
from mmap import mmap
from pathlib import Path
from quopri import encodestring
from typing import NamedTuple

from milter.message.mime import walk
from milter.message.unwrapping import ADDED_HEADERS, BANNER_LINE

_BOM = rb"(?:\xef\xbb\xbf)?"
_HEADER = rb"[!-9;-~]{1,200}:"
# The line between an mbox's messages has a date in it (RFC 4155) or only a sender, and a header
# follows. That spares prose in a file whose writer did not escape "From ".
_DATE = (
    rb" (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +(?:\w{3} +\d|\d\d? \w{3} )"
    rb"|\d:\d\d:\d\d|\d:\d\d[^\n]{0,20} \d{4}\b|\d{4}-\d\d-\d\d[ T]\d|@[\w.-]{1,200}+ +\d{10}\b"
)
_FROM_LINE = rb"From (?:\S* *\r?\n|[^\n]{0,300}?(?:%b)[^\n]{0,60}+\n(?:\r?\n)?)" % _DATE
# A message that came out of another mbox may still have that one's line, escaped or not.
_EARLIER_FROM_LINES = rb"(?:>*+From (?! *:)[^\n]{0,400}+\n){0,10}"
_SEPARATOR = re.compile(
    rb"\n%b%b%b(?=%b|Microsoft Mail Internet Headers)" % (_BOM, _FROM_LINE, _EARLIER_FROM_LINES, _HEADER)
)
_ADDED_HEADERS = re.compile(ADDED_HEADERS)
_FIRST_LINE = rb">?From (?! *:)[^\n]*\n" + _EARLIER_FROM_LINES
_BELOW_A_BANNER = rb"(?:%b){1,5}?%b%b(?=%b)" % (BANNER_LINE, _FROM_LINE, _EARLIER_FROM_LINES, _HEADER)
_MBOX_START = re.compile(rb"(?>%b\s{0,1000})(?:%b|%b)" % (_BOM, _FIRST_LINE, _BELOW_A_BANNER))

# An emlx file is the message's length on a line of its own, the message, and a property list.
_EMLX_START = re.compile(rb"%b\s{0,100}(\d{1,10})[ \t]*\r?\n(?=\s{0,9}%b|From )" % (_BOM, _HEADER))
_PROPERTY_LIST = re.compile(rb"\s*+(?:<\?xml[^>]*+>\s*+)?(?:<!DOCTYPE[^>]*+>\s*+)?<plist|bplist0")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*+<integer>(\d{1,20})<")
_EMLX_DELETED = 0x2
PARTIAL_EMLX = ".partial.emlx"
_EMPTIED = b"\nX-Apple-Content-Length:"
_ENCODERS: dict[bytes, Callable[[bytes], bytes]] = {b"base64": encodebytes, b"quoted-printable": encodestring}


class Emlx(NamedTuple):
    message: bytes
    deleted: bool


def mbox_spans(data: bytes | mmap) -> Iterator[slice] | None:
    """Where each message is, if this is an mbox."""
    first = _MBOX_START.match(data)
    return _spans_from(first.end(), data) if first else None


def _spans_from(start: int, data: bytes | mmap) -> Iterator[slice]:
    for separator in _SEPARATOR.finditer(data, start):
        # Right below the headers that a mail program put on top, it is an earlier mbox's.
        if not _ADDED_HEADERS.fullmatch(data, start, separator.start() + 1):
            yield slice(start, separator.start())
            start = separator.end()
    yield slice(start, len(data))


def read_emlx(data: bytes) -> Emlx | None:
    """Nothing, if this is not an emlx file."""
    length = _EMLX_START.match(data)
    if not length:
        return None
    end = length.end() + int(length[1])
    if end != len(data) and not _PROPERTY_LIST.match(data, end):
        # The length is wrong once a copy has changed the line ends.
        last = data.rfind(b"<?xml")
        end = last if last >= 0 and _PROPERTY_LIST.match(data, last) else len(data)
    flags = _EMLX_FLAGS.search(data, end)
    return Emlx(data[length.end() : end], deleted=bool(flags and int(flags[1]) & _EMLX_DELETED))


def with_attachments(message: bytes, partial: Path, max_bytes: int) -> bytes:
    """Put back Attachments/7/PART/NAME into Messages/7.partial.emlx, if all of them were downloaded."""
    folder = partial.absolute().parent.parent / "Attachments" / partial.name.removesuffix(PARTIAL_EMLX)
    parts = walk(message).parts
    starts = [0, *(part.end for part in parts)]
    emptied = [p for p, at in zip(parts, starts, strict=False) if _EMPTIED in message[at : p.start]]
    try:
        files = [file for file in folder.glob("*/*") if file.name != ".DS_Store"]
        if len(files) != len(emptied) or sum(file.stat().st_size for file in files) > max_bytes:
            return message
        files.sort(key=lambda file: [int(number) for number in file.parent.name.split(".")])
        contents = [file.read_bytes() for file in files]
    except (OSError, ValueError):
        return message
    for part, content in zip(reversed(emptied), reversed(contents), strict=True):
        encoded = _ENCODERS.get(part.encoding, bytes)(content)
        message = b"%b%b\n%b" % (message[: part.start], encoded, message[part.end :])
    return message
