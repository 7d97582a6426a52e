"""The walk over a message's MIME parts: one pass, no recursion, and no body copied or decoded.

It never raises. When it reaches a cap it keeps what it has and says so in `Structure.cut`.
"""

import re
from itertools import islice
from urllib.parse import unquote_to_bytes

import msgspec

from milter.message.decoding import undo_delivery

MAX_PARTS = 200
MAX_DEPTH = 20
MAX_FIELDS = 1000  # in all header blocks together, not counting the essential ones
MAX_HEADER_BYTES = 1024 * 1024  # likewise
MAX_SEARCHED = 2 * 1024 * 1024  # bytes searched for delimiters, not counting stretches without a dash
_WINDOW = 4096
_LINE_COST = 200  # a line that starts like a delimiter takes as long as searching this many bytes
_MAX_PARAMETERS = 2000  # bytes

Fields = list[tuple[bytes, bytes]]  # name as written, value still folded

_ESSENTIAL = (b"content-type", b"content-transfer-encoding", b"from", b"subject")
# What may stand before the headers of a saved message. Our own may, if blank lines did.
_LEAD_IN = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[ \t\r]*+\n|>?From (?![ \t]*:).*\n|[ \t].*\n(?=[ \t]|[!-9;-~]++:)"
    rb"|X-Spam-.*\n){0,100}+"
)
# The first line that is neither a header nor its continuation starts the body, as in Postfix.
_HEADER_BLOCK = re.compile(rb"(?:[!-9;-~]++[ \t]*+:.*+(?:\n[ \t].*+)*+\n?){0,20000}+")
_FIELD = re.compile(rb"\n([!-9;-~]++)[ \t]*+:[ \t]*+(.*+(?:\n[ \t].*+)*+)")
_BLANK_LINE = re.compile(rb"\r?\n")
_DASH_LINE = re.compile(rb"\n--(.{0,200})")
_TOKEN = re.compile(rb"\s*+(?:\([^)]*+\)\s*+)?\"?([\w.+/-]{0,80})")
_PARAMETER = re.compile(rb'[;\s]([\w-]++)(\*\d*+\*?)?\s*+=\s*+(?:"([^"]*+)"?|([^;\n]*+))')


class Part(msgspec.Struct):
    """A leaf of the tree. Its body, still encoded, is `raw[start:end]`."""

    type: bytes
    encoding: bytes
    name: bytes  # of the file, not yet decoded
    alternative: bool  # one of several forms of the same content
    start: int
    end: int


class Structure(msgspec.Struct):
    start: int  # of the headers
    fields: Fields
    containers: list[bytes]  # the types of the parts that hold other parts
    parts: list[Part]
    cut: bool


def walk(raw: bytes) -> Structure:
    return _Walk(raw).run()


class _Walk:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.open: dict[bytes, bytes] = {}  # the multiparts that we are in, by boundary, outermost first
        self.fields_left, self.header_bytes_left = MAX_FIELDS, MAX_HEADER_BYTES
        self.search_left = MAX_SEARCHED
        self.cut = False

    def run(self) -> Structure:
        start = _end(_LEAD_IN, self.raw, 0, 65536)
        top, at = self._headers(start)
        fields, containers, parts = top, [], []
        default = b"text/plain"
        for _ in range(MAX_PARTS):
            mime = {name.lower(): value for name, value in reversed(fields) if name[:1] in b"Cc"}
            declared = mime.get(b"content-type", b"")
            kind = _token(declared) if b"/" in declared else default
            encoding = _token(mime.get(b"content-transfer-encoding", b""))
            if kind in (b"message/rfc822", b"message/global") and encoding != b"base64":
                containers.append(kind)
                fields, at = self._headers(at)
                default = b"text/plain"
                continue
            multipart = kind.startswith(b"multipart/")
            if multipart and (boundary := _parameter(declared, b"boundary")):
                containers.append(kind)
                if len(self.open) < MAX_DEPTH:
                    self.open[boundary] = kind
                else:
                    self.cut = True
            alternative = b"multipart/alternative" in self.open.values()
            end, following = self._next_part(at)
            if not multipart:
                name = _parameter(mime.get(b"content-disposition", b""), b"filename")
                parts.append(
                    Part(kind, encoding, name or _parameter(declared, b"name"), alternative, at, end)
                )
            elif not (following or parts):  # it promised parts and has none: show what there is
                parts.append(Part(b"text/plain", encoding, b"", False, at, end))
            if not following:
                break
            digest = next(reversed(self.open.values())) == b"multipart/digest"
            default = b"message/rfc822" if digest else b"text/plain"
            fields, at = self._headers(following)
        else:
            self.cut = True
        return Structure(start, top, containers, parts, self.cut)

    def _headers(self, start: int) -> tuple[Fields, int]:
        """The fields of the header block at `start`, and where its body begins."""
        raw = self.raw
        end = _end(_HEADER_BLOCK, raw, start, start + self.header_bytes_left)
        block = undo_delivery(raw[start:end])
        self.header_bytes_left -= end - start
        if len(block) < 4 * self.fields_left:
            fields = _FIELD.findall(block)
        else:
            fields = [match.group(1, 2) for match in islice(_FIELD.finditer(block), self.fields_left + 1)]
            if len(fields) > self.fields_left or not self.header_bytes_left:
                self.cut = True
                fields += _essential_fields(block)
        self.fields_left = max(self.fields_left - len(fields), 0)
        blank = _BLANK_LINE.match(raw, end)
        return fields, blank.end() if blank else end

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
                end = max(line.start() - (raw[line.start() - 1] == 13), at)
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


def _end(pattern: re.Pattern[bytes], raw: bytes, start: int, limit: int) -> int:
    match = pattern.match(raw, start, limit)
    return match.end() if match else start


def _essential_fields(block: bytes) -> Fields:
    """Those that a flood of other headers must not push out of sight."""
    lower = block.lower()
    found = (lower.find(b"\n%b:" % name) for name in _ESSENTIAL)
    return [(match[1], match[2]) for at in found if at >= 0 and (match := _FIELD.match(block, at))]


def _token(value: bytes) -> bytes:
    match = _TOKEN.match(value, 0, _MAX_PARAMETERS) if value else None
    return match[1].lower() if match else b""


def _parameter(value: bytes, name: bytes) -> bytes:
    """A parameter's value, with RFC 2231's sections joined and its percent signs decoded."""
    value = value[:_MAX_PARAMETERS]
    if name not in value.lower():
        return b""
    sections = b""
    for key, star, quoted, bare in _PARAMETER.findall(value):
        if key.lower() == name:
            text: bytes = (quoted or bare).replace(b"\n", b"").rstrip()
            if not star:
                return text
            sections += unquote_to_bytes(text.split(b"'", 2)[-1]) if star.endswith(b"*") else text
    return sections
