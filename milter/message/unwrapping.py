"""From a saved copy back to the message that was sent, and from a report to the messages attached to it.

This is for saved mail, in files or in IMAP folders. Mail in transit is scored as it is, because a
spammer can wrap too. Any bytes are accepted, in linear time, and nothing here raises.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from milter.message.charsets import header_text
from milter.message.decoding import transfer_decode
from milter.message.mime import MAX_HEADER_BYTES, MESSAGE_TYPES, Part, parameter, walk
from milter.message.tagging import retag_head

MAX_WRAPPERS = 10  # one for each filter that the message passed
MAX_NESTING = 10  # of a report's multiparts
MAX_PARTS = 10_000  # of a report
_WRAPPER_PARTS = 3  # the original is the second, unless something on the way has put a notice first
_SEARCHED = 32 * 1024  # bytes, for SpamAssassin's marks: its headers and its report take a few thousand

_FIELD_NAME = rb"[!-9;-~]{1,200}+[ \t]*+:"
# A line of text that is no header, such as Outlook's "Microsoft Mail Internet Headers Version 2.0".
BANNER_LINE = rb"(?!%b)[^\x00-\x08\n]{0,200}+\n" % _FIELD_NAME
_BANNER = re.compile(
    rb"(?>(?:\xef\xbb\xbf)?\s{0,100})(?!From )(?:%b){1,5}(?=%b)" % (BANNER_LINE, _FIELD_NAME)
)
# An earlier mbox's separator, below the headers that delivery or a mail program put on top.
ADDED_HEADERS = rb"(?:(?:X-|Return-Path:|Delivered-To:|Status:).*+\n){1,20}+"
_STRAY_FROM_LINE = re.compile(rb"%b(?P<line>>*+From (?! *:).*+\n)(?=%b)" % (ADDED_HEADERS, _FIELD_NAME))
_USUAL_FIELDS = frozenset([b"from", b"to", b"subject", b"date", b"message-id", b"received", b"return-path"])
_BLANK_LINE = re.compile(rb"\n\r?\n")
_BOUNDARY = re.compile(rb'[;\s]boundary\s*+=\s*+(?:"([^"\n]{1,200})"|([^;\s"]{1,200}))', re.IGNORECASE)
_ORIGINAL = re.compile(rb'x-spam-type\s*+=\s*+"?original\b')
_VERDICT_HEADERS = ("X-Spam-Flag", "X-Spam-Verdict", "X-Nbmilter-Verdict")
_FIRST_WORD = re.compile(rb"\w{1,20}")


@dataclass(frozen=True)
class _Entity:
    """A message or one of its parts (RFC 2045, section 2.4). Its body is not copied until it is asked for."""

    raw: bytes
    fields: dict[bytes, bytes]
    start: int  # of the body
    end: int

    @property
    def content_type(self) -> bytes:
        return self.fields.get(b"content-type", b"")

    @property
    def media_type(self) -> bytes:
        return self.content_type.partition(b";")[0].strip().lower()

    def content(self) -> bytes:
        body = self.raw[self.start : self.end]
        encoding = self.fields.get(b"content-transfer-encoding", b"").lower()
        return transfer_decode(body, encoding) if encoding in (b"base64", b"quoted-printable") else body

    def parts(self) -> Iterator["_Entity"]:
        """Those of a multipart, without theirs. The last may lack its delimiter (RFC 2046, section 5.1.1)."""
        declared = _BOUNDARY.search(self.content_type)
        if not (declared and self.media_type.startswith(b"multipart/")):
            return
        delimiter = re.compile(rb"\n--%b(--)?[ \t\r]*+(?=\n|\Z)" % re.escape(declared[1] or declared[2]))
        opening = delimiter.search(self.raw, self.start - 1, self.end)
        while opening and not opening[1]:
            closing = delimiter.search(self.raw, opening.end(), self.end)
            end = closing.start() if closing else self.end
            if closing and self.raw.endswith(b"\r", 0, end):
                end -= 1
            yield _entity(self.raw, opening.end(), end)
            opening = closing


def unwrap(raw: bytes) -> bytes:
    """The message as it was before SpamAssassin wrapped or tagged it, and without a banner above it."""
    saved = message = _without_stray_from_line(_without_banner(raw))
    for _ in range(MAX_WRAPPERS):
        original = _wrapped_original(message)
        if original is None:
            break
        message = original
    restored = _with_previous_headers(message)
    return restored if message is saved else _with_verdicts_of(saved, restored)


def attached_messages(report: bytes) -> list[bytes]:
    """The messages that were forwarded as attachments. What is attached to those stays inside them."""
    found = []
    waiting = [(_entity(report, 0, len(report)), 0, False)]
    parts_left = MAX_PARTS
    while waiting:
        entity, depth, in_digest = waiting.pop()
        if _holds_a_message(entity) or (in_digest and not entity.media_type):
            found.append(entity.content())
        elif depth < MAX_NESTING:
            parts = list(islice(entity.parts(), parts_left))
            parts_left -= len(parts)
            is_digest = entity.media_type == b"multipart/digest"
            waiting += [(part, depth + 1, is_digest) for part in reversed(parts)]
    return found


def is_wrapped_original(part: Part) -> bool:
    """Whether this leaf is a whole message, as under `report_safe 2`, so that all of it is needed."""
    return bool(_ORIGINAL.search(part.declared))


def _entity(raw: bytes, start: int, end: int) -> _Entity:
    """A part starts at its delimiter's line end, so that one without headers starts with a blank line."""
    blank = _BLANK_LINE.search(raw, start, end)
    body = blank.end() if blank else end
    fields = walk(raw[start : min(body, start + MAX_HEADER_BYTES)]).first
    return _Entity(raw, {name: value.strip() for name, value in fields.items()}, body, end)


def _holds_a_message(entity: _Entity) -> bool:
    """Webmail often sends a saved message as a file of no particular type."""
    names = entity.content_type + b";" + entity.fields.get(b"content-disposition", b"")
    if entity.media_type in MESSAGE_TYPES or _ORIGINAL.search(names):
        return True
    name = parameter(names, b"filename") or parameter(names, b"name")
    return header_text(name).lower().endswith(".eml")


def _without_banner(raw: bytes) -> bytes:
    """Plain text may have a line with a colon too, so what follows must have some of mail's usual headers."""
    banner = _BANNER.match(raw)
    if banner and len(_entity(raw, banner.end(), len(raw)).fields.keys() & _USUAL_FIELDS) >= 2:
        return raw[banner.end() :]
    return raw


def _without_stray_from_line(raw: bytes) -> bytes:
    """It is no header, so all the headers below it would be read as text."""
    stray = _STRAY_FROM_LINE.match(raw)
    return raw[: stray.start("line")] + raw[stray.end() :] if stray else raw


def _wrapped_original(raw: bytes) -> bytes | None:
    """The part that `report_safe 1` or `2` marks as the original, if this message is such a report."""
    if raw.find(b"x-spam-type", 0, _SEARCHED) < 0:
        return None
    wrapper = _entity(raw, 0, len(raw))
    for part in islice(wrapper.parts(), _WRAPPER_PARTS):
        if _ORIGINAL.search(part.content_type):
            original = part.content()
            return original if _was_made_for(original, wrapper) else None
    return None


def _was_made_for(original: bytes, wrapper: _Entity) -> bool:
    """A wrapper copies these headers. A person who forwards one keeps the marked part, but not them."""
    fields = _entity(original, 0, len(original)).fields
    copied = (fields.get(name) == wrapper.fields.get(name) for name in (b"message-id", b"from"))
    return bool(fields) and any(copied)


def _with_verdicts_of(wrapper: bytes, original: bytes) -> bytes:
    """The wrapper's verdicts tell a filter's filing from a person's. They are in no identity or extract."""
    fields = _entity(wrapper, 0, len(wrapper)).fields
    words = {name: _FIRST_WORD.match(fields.get(name.lower().encode(), b"")) for name in _VERDICT_HEADERS}
    head, rest = retag_head(original, [(name, word[0].decode()) for name, word in words.items() if word])
    return head + original[rest:]


def _with_previous_headers(raw: bytes) -> bytes:
    """Undo `rewrite_header`, which under `report_safe 0` keeps a header's first line in X-Spam-Prev-NAME."""
    if raw.find(b"\nX-Spam-P", 0, _SEARCHED) < 0:  # a search is quickest if its last byte is rare
        return raw
    message = _entity(raw, 0, len(raw))
    head = raw[: message.start]
    for name in (b"subject", b"from", b"to"):
        if (previous := message.fields.get(b"x-spam-prev-" + name)) is not None:
            head = _with_value_restored(head, name, previous)
    return head + raw[message.start :]


def _with_value_restored(head: bytes, name: bytes, previous: bytes) -> bytes:
    field = re.search(rb"^%b:(?P<first_line>[^\r\n]*+).*\n" % name, head, re.IGNORECASE | re.MULTILINE)
    if not field:
        return head
    if previous == b"(nonexistent)":
        return head[: field.start()] + head[field.end() :]
    untagged = previous.partition(b"\n")[0].rstrip()
    # A tag goes in front. Any other difference was made up by the sender.
    if not field["first_line"].rstrip().endswith(untagged):
        return head
    return b"%b %b%b" % (head[: field.start("first_line")], untagged, head[field.end("first_line") :])
