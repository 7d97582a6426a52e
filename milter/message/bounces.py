"""Bounces, and the message that one returns.

A mail server's notice reads the same whether it returns a user's own message or spam sent in their name,
so only the returned message can tell the two apart.
"""

import re
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from milter.message.contents import Contents, TextPart
from milter.message.mime import Structure, first_values, walk

_STATUS_TYPES = (b"message/delivery-status", b"message/global-delivery-status")  # RFC 3464 and 6533
_REPORT = re.compile(rb'report-type\s*+=\s*+"?(?:global-|)delivery-status', re.IGNORECASE)
_DAEMON = re.compile(rb"mailer-daemon|^<>|postmaster@")
# Exim and qmail put the message in the notice's own text, after an empty line.
_QUOTED_HEADERS = re.compile(rb"\n\r?\n(?=(?:[!-9;-~]{1,60}+:.*+\n(?:[ \t].*+\n)*){3})")
_MAX_QUOTED_BLOCKS = 5
_NOTICE_PARTS, _NOTICE_BYTES = 3, 8192


class Returned(NamedTuple):
    """`structure` holds positions in `raw`."""

    raw: bytes | bytearray
    structure: Structure
    notice: list[TextPart]  # the start of what the bounce says above it


def is_bounce(structure: Structure) -> bool:
    first = structure.first
    if b"x-failed-recipients" in first:
        return True
    if structure.containers:
        own_parts = structure.parts[: structure.enclosed.parts_before if structure.enclosed else None]
        if any(part.type in _STATUS_TYPES for part in own_parts):
            return True
        if structure.containers[0] == b"multipart/report":
            return bool(_REPORT.search(first.get(b"content-type", b"")))
    daemon = _DAEMON.search(first.get(b"from", b"").lower())
    # A postmaster may be a person, who writes and forwards like any other.
    return daemon is not None and (daemon[0] != b"postmaster@" or b"auto-submitted" in first)


def returned_message(raw: bytes | bytearray, structure: Structure, contents: Contents) -> Returned | None:
    """The message that a bounce returns, which may be only its headers."""
    if inner := structure.enclosed:
        enclosed = Structure(
            fields=inner.fields,
            first=first_values(inner.fields),
            body=inner.body,
            containers=structure.containers[inner.containers_before :],
            parts=structure.parts[inner.parts_before :],
            cut=structure.cut,
        )
        if b"from" in enclosed.first:
            return Returned(raw, enclosed, _notice(_above(contents, inner.body)))
    blocks_left = _MAX_QUOTED_BLOCKS
    for notice in contents.texts:
        if notice.part.type not in (b"text/plain", b"text/rfc822-headers"):
            continue
        text = b"\n\n" + notice.content + b"\n"
        for block in islice(_QUOTED_HEADERS.finditer(text), blocks_left):
            blocks_left -= 1
            quoted = text[block.end() :]
            found = walk(quoted)
            if b"from" in found.first and (b"message-id" in found.first or b"received" in found.first):
                above = replace(notice, content=text[: block.start()])
                return Returned(quoted, found, _notice([*_above(contents, notice.part.start), above]))
    return None


def _above(contents: Contents, position: int) -> list[TextPart]:
    return [text for text in contents.texts if text.part.start < position]


def _notice(texts: list[TextPart]) -> list[TextPart]:
    return [replace(text, content=text.content[:_NOTICE_BYTES], rest=b"") for text in texts[:_NOTICE_PARTS]]
