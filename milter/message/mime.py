"""The walk over a message's MIME parts: one pass, no recursion, and no body copied or decoded.

It never raises. When it reaches a cap it keeps what it has and says so in `Structure.cut`.
"""

import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from milter.message.decoding import undo_delivery

MAX_PARTS = 200
MAX_DEPTH = 20
MAX_FIELDS = 1000  # in one header block
MAX_HEADER_BYTES = 128 * 1024  # in all of them together
MAX_SEARCHED = 2 * 1024 * 1024  # bytes searched for the ends of parts, not counting stretches without a dash
MESSAGE_TYPES = (b"message/rfc822", b"message/global")
_WINDOW = 4096
_LINE_COST = 200  # a line that starts like a delimiter takes as long as searching this many bytes
_MAX_VALUE = 2000  # bytes read of a MIME header
_MAX_PARAMETERS = 20

Fields = list[tuple[bytes, bytes]]  # name as written, value still folded

# What a flood of other headers must not push out of sight.
_ESSENTIAL = (b"content-type", b"content-transfer-encoding", b"from", b"subject")
# What may stand before the headers of a saved message.
_LEAD_IN = re.compile(
    rb"(?:\xef\xbb\xbf|)(?:[ \t\r]*+\n"  # a byte-order mark, blank lines
    rb"|>?From (?![ \t]*+:).*+\n"  # an mbox's separator
    rb"|(?:X-Spam-\w++:.*+\n){1,9}(?=\r?\n)"  # our own headers, put above those blank lines
    rb"|(?:[ \t].*+\n)+(?=[!-9;-~]++:)){0,100}"  # the end of a folded header whose start is lost
)
# The first line that is neither a header nor its continuation starts the body, as in Postfix.
_HEADER_BLOCK = re.compile(rb"(?![ \t])(?:(?:[ \t]|(?!--)[!-9;-~]++[ \t]*+:).*+\n?)*")
# A repeated or optional group is slow to enter, so the common case passes it by as an empty alternative.
_FIELD = re.compile(rb"\n([!-9;-~]{1,60}+)[^:]*+:[ \t]*+(.*+(?:\n[ \t].*+(?:\n[ \t].*+)*|))")
_BLANK_LINE = re.compile(rb"\r?\n")
_DASH_LINE = re.compile(rb"\n--(.{0,200})")
_TOKEN = re.compile(rb"\s*+(?:\([^)]*+\)\s*+|)\"?([\w.+/-]{0,80})")
_PARAMETER = re.compile(rb'[;\s]([\w-]++)(\*\d*+\*?)?\s*+=\s*+(?:"([^"]*+)"?|([^;\n]*+))')


class Part(msgspec.Struct):
    """A leaf of the tree. Its body, still encoded, is `raw[start:end]`."""

    type: bytes
    encoding: bytes
    declared: bytes  # the whole Content-Type
    name: bytes  # of the file, not yet decoded
    attached: bool  # offered for saving rather than shown
    alternative: bool  # one of several forms of the same content
    start: int
    end: int


class Enclosed(msgspec.Struct):
    """A message within the message."""

    fields: Fields
    body: int
    containers_before: int
    parts_before: int


class Structure(msgspec.Struct):
    fields: Fields
    first: dict[bytes, bytes]  # the topmost value of each header, by its name in lower case
    body: int  # where it starts
    containers: list[bytes]  # the types of the parts that hold other parts
    parts: list[Part]
    cut: bool
    headers_cut: bool = False  # whether the message's own headers are among what was cut
    enclosed: Enclosed | None = None  # the first one


class _Description(NamedTuple):
    """What a part's MIME headers say."""

    type: bytes  # nothing, if none is declared
    encoding: bytes
    boundary: bytes
    name: bytes
    attached: bool


def walk(raw: bytes | bytearray) -> Structure:
    return _Walk(raw).run()


def first_values(fields: Fields) -> dict[bytes, bytes]:
    return {name.lower(): value for name, value in reversed(fields)}


class _Walk:
    def __init__(self, raw: bytes | bytearray) -> None:
        self.raw = raw
        self.open: dict[bytes, bytes] = {}  # the types of the multiparts that we are in, by boundary
        self.header_bytes_left, self.search_left = MAX_HEADER_BYTES, MAX_SEARCHED
        self.cut = False

    def run(self) -> Structure:
        top, body = fields, at = self._headers(_end(_LEAD_IN, self.raw, 0, 65536))
        first = first_values(top)
        headers_cut, enclosed = self.cut, None
        containers: list[bytes] = []
        parts: list[Part] = []
        default = b"text/plain"
        for _ in range(MAX_PARTS):
            mime = first if fields is top else first_values(fields)
            declared = mime.get(b"content-type", b"")[:_MAX_VALUE]
            kind, encoding, boundary, name, attached = _described(
                declared,
                mime.get(b"content-transfer-encoding", b"")[:_MAX_VALUE],
                mime.get(b"content-disposition", b"")[:_MAX_VALUE],
            )
            kind = kind or default
            if kind in MESSAGE_TYPES and encoding != b"base64":
                containers.append(kind)
                fields, at = self._headers(_end(_LEAD_IN, self.raw, at, at + 1000))
                enclosed = enclosed or Enclosed(fields, at, len(containers), len(parts))
                default = b"text/plain"
                continue
            if multipart := kind.startswith(b"multipart/"):
                containers.append(kind)
                if len(self.open) == MAX_DEPTH:
                    self.cut = True
                elif boundary:
                    self.open[boundary] = kind
            alternative = b"multipart/alternative" in self.open.values()
            end, following = self._next_part(at)
            if not multipart:
                parts.append(Part(kind, encoding, declared, name, attached, alternative, at, end))
            elif not (following or parts):  # it promised parts and has none: show what there is
                parts.append(
                    Part(
                        b"text/plain",
                        encoding,
                        declared=b"",
                        name=b"",
                        attached=False,
                        alternative=False,
                        start=at,
                        end=end,
                    )
                )
            if not following:
                break
            digest = next(reversed(self.open.values())) == b"multipart/digest"
            default = b"message/rfc822" if digest else b"text/plain"
            fields, at = self._headers(following)
        else:
            self.cut = True
        return Structure(top, first, body, containers, parts, self.cut, headers_cut, enclosed)

    def _headers(self, start: int) -> tuple[Fields, int]:
        """The fields of the header block at `start`, and where its body begins."""
        raw, limit = self.raw, start + self.header_bytes_left
        end = _end(_HEADER_BLOCK, raw, start, limit)
        fields = _FIELD.findall(undo_delivery(raw[start:end]))
        self.header_bytes_left -= end - start
        blank = _BLANK_LINE.match(raw, end) if end < limit else None
        # The limit may have fallen inside a name, and stopped the match a little short of itself.
        if overflows := not blank and limit - 100 < end < len(raw):
            end = self._blank_line(start)
            blank = _BLANK_LINE.match(raw, end)
        if overflows or len(fields) > MAX_FIELDS:
            self.cut = True
            fields = _essential_fields(raw[start:end]) + fields[:MAX_FIELDS]
        return fields, blank.end() if blank else end

    def _blank_line(self, start: int) -> int:
        """Where the next blank line is, or where the search for it stopped."""
        raw, limit = self.raw, start + max(self.search_left, 0)
        first_end = raw.find(b"\n", start, limit)
        found = raw.find(b"\n\r\n" if raw[first_end - 1 : first_end] == b"\r" else b"\n\n", start, limit)
        end = found + 1 if found >= 0 else min(limit, len(raw))
        self.search_left -= end - start
        return end

    def _next_part(self, at: int) -> tuple[int, int]:
        """Where the body at `at` ends, and where the next part starts (0 if there is none)."""
        raw, end = self.raw, None
        search = max(at - 1, 0)
        while self.open and (line := self._dash_line(search)):
            search = line.end()
            boundary = line[1].rstrip()
            closes = boundary not in self.open
            if closes and not (boundary.endswith(b"--") and (boundary := boundary[:-2]) in self.open):
                continue
            if end is None:
                end = max(line.start() - (raw[line.start() - 1] == ord("\r")), at)
            while next(reversed(self.open)) != boundary:  # inner multiparts that were never closed
                self.open.popitem()
            if not closes:
                return end, search + 1
            self.open.popitem()
        return len(raw) if end is None else end, 0

    def _dash_line(self, at: int) -> re.Match[bytes] | None:
        """The next line that starts with two dashes."""
        raw = self.raw
        while self.search_left > 0:
            # Base64 has no dash, and a search for one byte crosses an attachment at memory speed.
            dash = raw.find(b"-", at + 1)
            if dash < 0:
                return None
            found = raw.find(b"\n--", dash - 1, dash + _WINDOW)
            if found >= 0:
                self.search_left -= found - dash + _LINE_COST
                return _DASH_LINE.match(raw, found)
            self.search_left -= _WINDOW
            at = dash + _WINDOW - 2
        self.cut = True
        return None


def _end(pattern: re.Pattern[bytes], raw: bytes | bytearray, start: int, limit: int) -> int:
    match = pattern.match(raw, start, limit)
    return match.end() if match else start


def _essential_fields(block: bytes | bytearray) -> Fields:
    lower = b"\n" + block.lower()
    found = (lower.find(b"\n%b:" % name) for name in _ESSENTIAL)
    fields = (_FIELD.match(undo_delivery(block[at : at + _MAX_VALUE])) for at in found if at >= 0)
    return [(field[1], field[2]) for field in fields if field]


@lru_cache(maxsize=256)  # most parts are described in one of a few ways: this saves 5% on short mail
def _described(declared: bytes, encoding: bytes, disposition: bytes) -> _Description:
    kind = _token(declared)
    return _Description(
        type=kind if b"/" in kind else b"",
        encoding=_token(encoding),
        boundary=parameter(declared, b"boundary"),
        name=parameter(disposition, b"filename") or parameter(declared, b"name"),
        attached=_token(disposition) == b"attachment",
    )


def _token(value: bytes | None) -> bytes:
    match = _TOKEN.match(value, 0, _MAX_VALUE) if value else None
    return match[1].lower() if match else b""


@lru_cache(maxsize=256)
def charset(content_type: bytes) -> bytes:
    return _token(parameter(content_type, b"charset").lstrip(b"'"))


def parameter(value: bytes | None, name: bytes) -> bytes:
    """A parameter's value, with RFC 2231's sections joined and its percent signs decoded."""
    if not value or value.lower().find(name) < 0:
        return b""
    sections = b""
    for found in islice(_PARAMETER.finditer(value, 0, _MAX_VALUE), _MAX_PARAMETERS):
        key, star, quoted, bare = found.groups(b"")
        if key.lower() == name:
            text = (quoted or bare).replace(b"\n", b"").rstrip()
            if not star:
                return text
            sections += unquote_to_bytes(text.split(b"'", 2)[-1]) if star.endswith(b"*") else text
    return sections
