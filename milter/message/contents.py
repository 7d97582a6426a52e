"""Which parts of a message hold text, and their bytes without transfer encoding. All of it is bounded."""

import re
from typing import Literal

import msgspec

from milter.message.charsets import header_text, needs_decoding
from milter.message.decoding import after_padding, clip, transfer_decode
from milter.message.mime import MESSAGE_TYPES, Part, walk

# Bytes decoded in one message. Each kind has its own, so that filler in one cannot hide the other.
# The identity is made of what they let through, so changing them needs a new database format.
MAX_PLAIN = 32 * 1024
MAX_HTML = 256 * 1024
# Attached messages in base64 are decoded before they can be walked: this many, and this much of each.
MAX_ENCODED_MESSAGES = 4
MAX_ENCODED_BYTES = 4 * MAX_HTML

Format = Literal["plain", "html", "svg", "calendar"]

_FORMATS: dict[bytes, Format] = {
    b"text/html": "html",
    b"application/xhtml+xml": "html",
    b"image/svg+xml": "svg",
    b"text/calendar": "calendar",
    b"text/x-vcalendar": "calendar",
    b"application/ics": "calendar",
}
# A saved file is opened by its name, whatever its type was said to be.
_EXTENSION = re.compile(r"\.(?:(?P<html>[sx]?html?)|(?P<svg>svg)|(?P<calendar>[iv]cs))\Z", re.IGNORECASE)
_MAX_NAME = 400  # bytes decoded of a file's name
_MAX_LINE = 2000  # bytes given up to end on a whole line


class TextPart(msgspec.Struct):
    part: Part
    format: Format
    content: bytes  # up to the first padding of base64, as it goes into the identity
    rest: bytes  # what follows that padding


class Contents(msgspec.Struct):
    texts: list[TextPart]  # the `text/*` parts first, and attached files last
    cut: bool
    room: dict[str, int]  # what is left of the caps


def format_of(part: Part) -> Format | None:
    """How a part is read, or None if it is not."""
    if known := _FORMATS.get(part.type):
        return known
    if name := part.name[-_MAX_NAME:]:
        extension = _EXTENSION.search(header_text(name) if needs_decoding(name) else name.decode())
        if extension:
            return "html" if extension["html"] else "svg" if extension["svg"] else "calendar"
    return "plain" if part.type.startswith(b"text/") else None


def text_contents(raw: bytes | bytearray, parts: list[Part], room: dict[str, int] | None = None) -> Contents:
    if len(parts) > 1:
        parts = sorted(parts, key=lambda part: (not part.type.startswith(b"text/"), part.attached))
    room = dict(room) if room else {"plain": MAX_PLAIN, "html": MAX_HTML}
    texts, cut = [], False
    for part in parts:
        if not (form := format_of(part)):
            continue
        budget = "plain" if part.type.startswith(b"text/") and part.type != b"text/html" else "html"
        limit = room[budget]
        # The cap applies after decoding, since delivery may change the encoding and the line ends.
        encoded = raw[part.start : min(part.end, part.start + _encoded_size(limit))]
        content = transfer_decode(encoded, part.encoding)
        if len(content) > limit:
            texts.append(TextPart(part, form, _whole_lines(content, limit), b""))
            room[budget], cut = 0, True
        else:
            rest = after_padding(encoded)[: limit - len(content)] if part.encoding == b"base64" else b""
            texts.append(TextPart(part, form, content, rest))
            # Bytes that decode to nothing take time too.
            room[budget] = max(limit - max(len(content), len(encoded) // 4), 0)
    return Contents(texts, cut, room)


def with_encoded_messages(raw: bytes | bytearray, parts: list[Part], contents: Contents) -> Contents:
    """Add the text of the messages that are attached in base64. It is no part of the identity."""
    waiting = [(raw, part) for part in parts if part.type in MESSAGE_TYPES]  # the walk entered all others
    for number, (outer, part) in enumerate(waiting):  # which grows meanwhile
        if number == MAX_ENCODED_MESSAGES:
            return Contents(contents.texts, True, contents.room)
        encoded = outer[part.start : min(part.end, part.start + MAX_ENCODED_BYTES)]
        message = transfer_decode(encoded, part.encoding)
        structure = walk(message)
        inner = text_contents(message, structure.parts, contents.room)
        cut = contents.cut or inner.cut or structure.cut
        contents = Contents(contents.texts + inner.texts, cut, inner.room)
        waiting += [(message, each) for each in structure.parts if each.type in MESSAGE_TYPES]
    return contents


def _encoded_size(size: int) -> int:
    """Quoted-printable takes the most room: three bytes for one, and its line breaks."""
    return size * 13 // 4 + 8


def _whole_lines(content: bytes, limit: int) -> bytes:
    """Half a character at the end would rule out the right charset, where that has to be detected."""
    line_end = content.rfind(b"\n", max(limit - _MAX_LINE, 0), limit)
    return content[:line_end] if line_end > 0 else clip(content, limit)
