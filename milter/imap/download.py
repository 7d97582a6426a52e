"""Downloading messages, without marking them read and without the bulk of large attachments.

What is returned is the message byte for byte, but for the middle of parts that the reader does not
look at, so its identity and extract are those of the whole. A message that has gone, or that the
server will not give, is left out; if the server hangs up instead, `Damaged` names it. A server
that asks us to slow down is asked for nothing more: its refusal is raised.
"""

import imaplib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from imapclient import IMAPClient
from imapclient.datetime_util import parse_to_datetime

from milter.imap.connection import is_throttling
from milter.imap.internals import fetched_before_failure
from milter.message.extract import bytes_needed
from milter.message.mime import walk
from milter.message.unwrapping import is_wrapped_original

BATCH = 128  # messages in one FETCH
BATCH_BYTES = 2 * 1024 * 1024  # handed on at a time
HEAD = 64 * 1024  # of every message; most are shorter
SMALL = 256 * 1024  # up to this size, looking for attachments would cost more round trips than it saves
STEP = 16 * 1024  # read after a jump: enough for the next part's headers
MAX_KEPT = 32 * 1024 * 1024  # reached only by a message wrapped as text, or if the server's sizes are wrong
# Yahoo says UNAVAILABLE both when it throttles and of a message that it cannot read. This many such
# messages in a row mean the first.
MAX_UNAVAILABLE = 3


class Damaged(imaplib.IMAP4.abort):
    """The server hung up at this message, as Dovecot does at one that it cannot read."""

    def __init__(self, uid: int) -> None:
        self.uid = uid


class Download(NamedTuple):
    uid: int
    received: float  # INTERNALDATE; 0 if there is none
    saved: float  # SAVEDATE (RFC 8514); likewise
    raw: bytes


class _Piece(NamedTuple):
    """A range of a message's bytes."""

    raw: bytes
    items: dict[bytes, Any]  # what else was fetched with it


def download(client: IMAPClient, uids: Sequence[int]) -> Iterator[list[Download]]:
    """Messages of the selected folder, in batches of bounded size."""
    client.normalise_times = False  # or dates lose their zone
    facts = ["RFC822.SIZE", "INTERNALDATE", *(["SAVEDATE"] if client.has_capability("SAVEDATE") else [])]
    for start in range(0, len(uids), BATCH):
        heads = _fetch(client, uids[start : start + BATCH], 0, HEAD, facts)
        cut = [uid for uid, head in heads.items() if len(head.raw) == HEAD]
        small = [uid for uid in cut if heads[uid].items.get(b"RFC822.SIZE", 0) < SMALL]
        rests = _fetch(client, small, HEAD, SMALL)
        batch, batch_bytes = [], 0
        for uid, (raw, items) in heads.items():
            if uid in rests:
                raw += rests.pop(uid).raw
            if len(raw) in (HEAD, HEAD + SMALL):  # the size that a server reports may be a guess
                raw = _without_attachments(client, uid, raw)
                if not raw:
                    continue
            received, saved = _time(items.get(b"INTERNALDATE")), _time(items.get(b"SAVEDATE"))
            batch.append(Download(uid=uid, received=received, saved=saved, raw=raw))
            batch_bytes += len(raw)
            if batch_bytes > BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
        if batch:
            yield batch


def _fetch(
    client: IMAPClient, uids: Sequence[int], offset: int, length: int, also: Sequence[str] = ()
) -> dict[int, _Piece]:
    """A range of each message. If the server refuses them together, each is asked for alone."""
    items = [*also, f"BODY.PEEK[]<{offset}.{length}>"]
    pieces: dict[int, _Piece] = {}
    groups, unavailable = [uids], 0
    while groups:
        group = groups.pop()
        try:
            pieces |= _pieces(client.fetch(group, items), offset)
            unavailable = 0
        except IMAPClient.AbortError as error:
            if "FETCH failed" in str(error) and (unanswered := set(group) - fetched_before_failure(client)):
                raise Damaged(min(unanswered)) from None
            raise
        except IMAPClient.Error as error:
            if "[UNAVAILABLE]" in str(error) and unavailable < MAX_UNAVAILABLE:
                unavailable += 1
            elif is_throttling(error):
                raise
            if len(group) > 1:
                groups = [[uid] for uid in reversed(group)]
    return pieces


def _pieces(replies: dict[int, dict[bytes, Any]], offset: int) -> dict[int, _Piece]:
    pieces = {}
    for uid, items in replies.items():
        raw = items.get(b"BODY[]<%d>" % offset, items.get(b"BODY[]"))
        if isinstance(raw, bytes):
            pieces[uid] = _Piece(raw, items)
    return pieces


def _time(date: datetime | bytes | None) -> float:
    """0 for a date that is missing or makes no sense. IMAPClient parses INTERNALDATE, but not SAVEDATE."""
    with suppress(ValueError, OverflowError):
        moment = parse_to_datetime(date, normalise=False) if isinstance(date, bytes) else date
        return moment.timestamp() if moment else 0
    return 0


def _without_attachments(client: IMAPClient, uid: int, kept: bytes) -> bytes:
    """Read on from `kept`, jumping to the end of each part that is of no further use. Empty if it has gone.

    Our own walk says which part we are in, and BODYSTRUCTURE how long that is. A jump is kept only
    if it lands on a delimiter, so a server that sees other parts or sizes costs time, not accuracy.
    """

    def read(offset: int, length: int) -> bytes:
        return _fetch(client, [uid], offset, length).get(uid, _Piece(b"", {})).raw

    sizes, offset, step = _part_sizes(client, uid), len(kept), STEP
    while len(kept) < MAX_KEPT:
        parts = walk(kept).parts
        piece = None
        if parts and (part := parts[-1]).end == len(kept) and (size := sizes.get(len(parts) - 1)):
            have = part.end - part.start
            needed = MAX_KEPT if is_wrapped_original(part) else bytes_needed(part)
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
    try:
        return dict(enumerate(_leaves(client.fetch([uid], ["BODYSTRUCTURE"])[uid][b"BODYSTRUCTURE"])))
    except IMAPClient.AbortError:
        raise
    except (IMAPClient.Error, LookupError, TypeError, ValueError, RecursionError):
        return {}


def _leaves(body: Any) -> Iterator[int]:
    """RFC 3501, section 7.4.2: a multipart starts with its parts, and a message has its body ninth."""
    if isinstance(body[0], list | tuple):
        # IMAPClient gathers the parts in a list, except inside an attached message.
        parts = (
            body[0] if isinstance(body[0], list) else takewhile(lambda item: isinstance(item, tuple), body)
        )
        for part in parts:
            yield from _leaves(part)
    elif body[0].lower() == b"message" and len(body) > 9 and isinstance(body[9], int):
        yield from _leaves(body[8])
    else:
        yield int(body[6])
