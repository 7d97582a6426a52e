"""The text of a message's parts, sorted into what is shown and what is not. All of it is bounded."""

import re
from itertools import starmap
from typing import NamedTuple

import msgspec

from milter.message.decoding import clip, to_text, transfer_decode
from milter.message.mime import Part

# Bytes decoded in one message. Each kind has its own, so that filler in one cannot hide the other.
# The identity is made of what they let through, so changing them needs a new database format.
MAX_PLAIN = 32 * 1024
MAX_HTML = 256 * 1024
_HTML = b"text/html"
_UTF_16 = re.compile(rb"utf-16[bl]e", re.IGNORECASE)  # these have no byte-order mark to be detected by


class Contents(NamedTuple):
    texts: list[tuple[Part, bytes]]
    cut: bool


class Body(msgspec.Struct):
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: list[str] = []


def text_contents(raw: bytes | bytearray, parts: list[Part]) -> Contents:
    """The text parts, transfer-decoded, with attached files last."""
    left = [MAX_PLAIN, MAX_HTML]
    contents, cut = [], False
    for part in sorted(parts, key=lambda part: part.attached) if len(parts) > 1 else parts:
        if part.type.startswith(b"text/"):
            kind = part.type == _HTML
            # The cap applies after decoding, since delivery may change the encoding and the line ends.
            encoded = raw[part.start : min(part.end, part.start + left[kind] * 13 // 4 + 8)]
            content = transfer_decode(encoded, part.encoding)
            if len(content) > left[kind]:
                cut = True
                content = _whole_characters(content, left[kind])
                left[kind] = 0
            left[kind] = max(left[kind] - max(len(content), len(encoded) // 4), 0)
            contents.append((part, content))
    return Contents(contents, cut)


def read_body(contents: Contents, notes: list[bytes]) -> Body:
    body = Body()
    pages = [part for part, _ in contents.texts if part.type == _HTML]
    passed_over = []  # of alternatives, a mail client shows the HTML
    for part, content in contents.texts:
        if part.encoding == b"base64":
            notes.append(b"text:base64")
        if part.type == _HTML:
            text = _read_page(_text(part, content), len(pages), body, notes)
        elif part.alternative and any(page.alternative for page in pages):
            passed_over.append((part, content))
            continue
        else:
            text = _text(part, content).strip()
        (body.hidden if part.attached and len(contents.texts) > 1 else body.visible).append(text)
    if passed_over and not any(body.visible):
        body.hidden += starmap(_text, passed_over)
    return body


def _text(part: Part, content: bytes) -> str:
    if part.encoding != b"base64":
        return to_text(content)
    wide = _UTF_16.search(part.declared)
    return (content.decode(wide[0].decode(), "replace") if wide else to_text(content)).replace("\r\n", "\n")


def _read_page(source: str, pages: int, body: Body, notes: list[bytes]) -> str:
    """The visible text. The rest is added to `body`."""
    from milter.message.html import render  # slow to import, and plain mail does without

    page = render(source, pages)
    body.links += page.links
    body.markup.append(page.markup)
    if page.hidden:
        body.hidden.append(page.hidden)
        notes.append(b"text:hidden")
    if page.cut:
        notes.append(b"cut:html")
    return page.visible


def _whole_characters(content: bytes, limit: int) -> bytes:
    """Half a character at the end would make the detector rule out the right charset."""
    line_end = content.rfind(b"\n", max(limit - 2000, 0), limit)
    return content[:line_end] if line_end > 0 else clip(content, limit)
