"""Downloading messages, without marking them read and without the bulk of large attachments.

What is returned is the message byte for byte, but for the middle of parts that the reader does not
look at, so its identity and extract are those of the whole. A message that has gone, or that the
server will not give, is left out; if the server hangs up instead, `Damaged` names it.
"""

import imaplib
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from imapclient import IMAPClient
from imapclient.response_parser import parse_response

from milter.message.extract import bytes_needed
from milter.message.mime import walk

BATCH = 128  # messages in one FETCH
BATCH_BYTES = 2 * 1024 * 1024  # handed on at a time
HEAD = 64 * 1024  # of every message; most are shorter
SMALL = 256 * 1024  # up to this size, looking for attachments would cost more round trips than it saves
STEP = 16 * 1024  # read after a jump: enough for the next part's headers
MAX_KEPT = 32 * 1024 * 1024  # reached only if the server's part sizes are wrong

_ITEM = re.compile(rb'\b(UID|RFC822\.SIZE|INTERNALDATE|SAVEDATE) "?((?<=")[^"]+|\d+)')
_MONTHS = {
    name: f"{n:02}" for n, name in enumerate(b"JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split(), 1)
}


Replies = dict[int, tuple[dict[bytes, bytes], bytes]]  # by UID: the other items, and the bytes


class Damaged(imaplib.IMAP4.abort):
    """The server hung up at this message, as Dovecot does at one that it cannot read."""

    def __init__(self, uid: int) -> None:
        self.uid = uid


class Download(NamedTuple):
    uid: int
    received: float  # INTERNALDATE; 0 if there is none
    saved: float  # SAVEDATE (RFC 8514); likewise
    raw: bytes


def download(client: IMAPClient, uids: Sequence[int]) -> Iterator[list[Download]]:
    """Messages of the selected folder, in batches of bounded size."""
    dates = "INTERNALDATE SAVEDATE" if client.has_capability("SAVEDATE") else "INTERNALDATE"
    for start in range(0, len(uids), BATCH):
        heads = _fetch(client, uids[start : start + BATCH], 0, HEAD, f"RFC822.SIZE {dates} ")
        cut = {
            uid: int(items.get(b"RFC822.SIZE", 0)) for uid, (items, raw) in heads.items() if len(raw) == HEAD
        }
        rests = _fetch(client, [uid for uid, size in cut.items() if size < SMALL], HEAD, SMALL)
        batch, weight = [], 0
        for uid, (items, raw) in heads.items():
            if uid in rests:
                raw += rests.pop(uid)[1]
            if len(raw) in (HEAD, HEAD + SMALL):  # the size that a server reports may be a guess
                raw = _without_attachments(client, uid, raw)
                if not raw:
                    continue
            batch.append(Download(uid, _time(items.get(b"INTERNALDATE")), _time(items.get(b"SAVEDATE")), raw))
            weight += len(raw)
            if weight > BATCH_BYTES:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch


def _fetch(client: IMAPClient, uids: Sequence[int], offset: int, length: int, also: str = "") -> Replies:
    """A range of each message, with its other items. IMAPClient's general parser would triple the cost."""
    if not uids:
        return {}
    imap, items = client._imap, f"({also}BODY.PEEK[]<{offset}.{length}>)"
    try:
        status, replies = imap.uid("FETCH", ",".join(map(str, uids)), items)
    except IMAPClient.AbortError as error:
        answered = _parse(imap.untagged_responses.get("FETCH", []), uids)
        if "FETCH failed" in str(error) and (unanswered := set(uids) - answered.keys()):
            raise Damaged(min(unanswered)) from None
        raise
    if status == "OK":
        return _parse(replies, uids)
    imap.untagged_responses.pop("FETCH", None)
    singly = (_fetch(client, [uid], offset, length, also) for uid in uids if len(uids) > 1)
    return {uid: reply for one in singly for uid, reply in one.items()}


def _parse(replies: list[Any], uids: Sequence[int]) -> Replies:
    """imaplib gives a pair of text and literal, then the rest of the line; items may be in either."""
    found, wanted = {}, set(uids)
    for reply, rest in pairwise(replies):
        if isinstance(reply, tuple) and isinstance(rest, bytes):
            items = dict(_ITEM.findall((reply[0] + rest).upper()))
            if (uid := int(items.get(b"UID", 0))) in wanted:
                found[uid] = items, reply[1]
    return found


def _time(date: bytes | None) -> float:
    """Of a date such as ` 2-Jan-2027 12:00:00 +0100`."""
    try:
        day, month, rest = (date or b"").split(b"-", 2)
        year, clock, zone = rest.decode().split()
        return datetime.fromisoformat(f"{year}-{_MONTHS[month]}-{int(day):02}T{clock}{zone}").timestamp()
    except (ValueError, KeyError):
        return 0


def _without_attachments(client: IMAPClient, uid: int, kept: bytes) -> bytes:
    """Read on from `kept`, jumping to the end of each part that is of no further use. Empty if it has gone.

    Our own walk says which part we are in, and BODYSTRUCTURE how long that is. A jump is kept only
    if it lands on a delimiter, so a server that sees other parts or sizes costs time, not accuracy.
    """

    def read(offset: int, length: int) -> bytes:
        return _fetch(client, [uid], offset, length).get(uid, ({}, b""))[1]

    sizes, offset, step = _part_sizes(client, uid), len(kept), STEP
    while len(kept) < MAX_KEPT:
        parts = walk(kept).parts
        piece = None
        if parts and (part := parts[-1]).end == len(kept) and (size := sizes.get(len(parts) - 1)):
            have, needed = part.end - part.start, bytes_needed(part)
            if have < needed:
                step = max(min(size, needed) - have, 0) + STEP
            elif size > have:
                del sizes[len(parts) - 1]
                last = offset + size - have - 1  # from its last byte, which shows that it is that long
                landed = read(last, 1 + STEP)
                if landed[1:].lstrip(b"\r\n").startswith(b"--") or len(landed) == 1:
                    piece, offset, step = landed[1:], last + 1, STEP
        if piece is None:
            piece = read(offset, step)
        kept += piece
        if len(piece) < step:
            return kept if piece or read(0, 1) else b""
        offset, step = offset + step, min(2 * step, BATCH_BYTES)
    return kept


def _part_sizes(client: IMAPClient, uid: int) -> dict[int, int]:
    """The encoded size of each leaf, by its position. Nothing, if the structure cannot be understood."""
    _, replies = client._imap.uid("FETCH", str(uid), "(BODYSTRUCTURE)")
    try:
        for items in parse_response(replies)[1::2]:
            if b"BODYSTRUCTURE" in items:
                return dict(enumerate(_leaves(items[items.index(b"BODYSTRUCTURE") + 1])))
    except (IMAPClient.Error, LookupError, TypeError, ValueError, RecursionError):
        pass
    return {}


def _leaves(body: Any) -> Iterator[int]:
    """RFC 3501, section 7.4.2: a multipart starts with its parts, and a message has its body ninth."""
    if isinstance(body[0], tuple):
        for part in takewhile(lambda item: isinstance(item, tuple), body):
            yield from _leaves(part)
    elif body[0].lower() == b"message" and len(body) > 9 and isinstance(body[9], int):
        yield from _leaves(body[8])
    else:
        yield int(body[6])
