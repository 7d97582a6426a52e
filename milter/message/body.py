"""The text of a message's parts, sorted into what is shown and what is not."""

import re

import msgspec

from milter.message.charsets import is_wide, to_text
from milter.message.contents import TextPart
from milter.message.invitations import shown_lines, unfolded
from milter.message.mime import charset, parameter

# A body of fewer characters may only point to an attached page, which is then the real message.
MAX_STUB = 1000

_PAGES = ("html", "svg")
# RFC 3676, section 4.2: the space that marks a flowed line goes, and so do the next line's quote marks.
_FLOWED_BREAK = re.compile(r" \n(?<!^-- \n)>*+ ?", re.MULTILINE)


class Body(msgspec.Struct):
    visible: list[str] = []
    hidden: list[str] = []
    links: list[str] = []
    markup: list[str] = []


def read_body(texts: list[TextPart], notes: list[bytes]) -> Body:
    body = Body()
    pages = [text for text in texts if text.format in _PAGES]
    has_html_version = any(page.part.alternative for page in pages) if pages else False
    passed_over = []  # of alternatives, a mail client shows the HTML
    for text in texts:
        part = text.part
        if part.encoding == b"base64" and part.type.startswith(b"text/"):
            notes.append(b"text:base64")
        if text.format == "plain":
            if part.alternative and has_html_version:
                passed_over.append(text)
            else:
                (body.hidden if part.attached and len(texts) > 1 else body.visible).append(_plain(text))
        elif text.format == "calendar":
            body.visible += shown_lines(_decoded(text))
        else:
            is_file = part.attached or part.type != b"text/html"
            beside_a_message = is_file and sum(map(len, body.visible)) >= MAX_STUB
            shown = _read_page(_decoded(text), len(pages), body, notes)
            (body.hidden if beside_a_message else body.visible).append(shown)
    if passed_over and not any(body.visible):
        body.hidden += map(_plain, passed_over)
    return body


def _decoded(text: TextPart) -> str:
    label, content = charset(text.part.declared), text.content + text.rest
    if text.format == "calendar":
        content = unfolded(content)
    if text.part.encoding == b"base64":
        return to_text(content, label).replace("\r\n", "\n")
    # Nothing else carries the zero bytes of UTF-16 and UTF-32 through delivery, so such a label is false.
    return to_text(content, b"" if is_wide(label) else label)


def _plain(text: TextPart) -> str:
    written, declared = _decoded(text), text.part.declared
    if (
        parameter(declared, b"delsp").lower() == b"yes"
        and parameter(declared, b"format").lower() == b"flowed"
    ):
        written = _FLOWED_BREAK.sub("", written)
    return written.strip()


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
