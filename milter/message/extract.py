"""What is kept of a message: enough to compute any features from, and no attachment's content.

`extract` and `read` accept any bytes, in bounded time, and never raise. A message gives the same
result as its tagged, delivered or saved copy. `Extract.unpack` raises ValueError on a damaged blob.
"""

import hashlib
import re
from typing import NamedTuple

import msgspec

from milter.message.decoding import clip, to_text, transfer_decode
from milter.message.disguises import legible
from milter.message.headers import MAX_VALUE, kept_headers, readable, unfold
from milter.message.html import render
from milter.message.mime import Structure, walk

MAX_TEXT = 12_000
MAX_HIDDEN = 2000
MAX_LINKS = 2000
MAX_MARKUP = 3000
MAX_DECODED = 256 * 1024


class Extract(msgspec.Struct, frozen=True, array_like=True):
    """Every field is bounded UTF-8, in the sender's letter case. New fields go last: this is stored."""

    headers: bytes = b""  # lines of `name: value`, with lower-case names; the subject is not among them
    subject: bytes = b""
    text: bytes = b""  # what a person sees
    hidden: bytes = b""  # what is there but not shown
    links: bytes = b""  # the targets of the HTML's links, images and forms, one a line
    markup: bytes = b""  # the first distinct start tags of the HTML, as written
    notes: bytes = b""  # lines of `kind:value` on the structure, the attachments and any disguise

    def pack(self) -> bytes:
        import zstandard  # scoring has no use for it

        return zstandard.compress(msgspec.msgpack.encode(self), 1)

    @staticmethod
    def unpack(blob: bytes) -> "Extract":
        import zstandard

        try:
            return msgspec.msgpack.decode(zstandard.decompress(blob), type=Extract)
        except (zstandard.ZstdError, msgspec.DecodeError) as error:
            raise ValueError(f"damaged extract: {error}") from None


class Reading(NamedTuple):
    identity: bytes
    extract: Extract
    our_verdict: str | None  # of the topmost X-Spam-Verdict


def extract(raw: bytes, subject_tag: str = "") -> Extract:
    return _extract(raw, walk(raw), subject_tag)


def read(raw: bytes, subject_tag: str = "") -> Reading:
    structure = walk(raw)
    kept = _extract(raw, structure, subject_tag)
    verdict = re.search(
        rb"(?im)^x-spam-verdict:\s*(\w+)",
        raw[: structure.parts[0].start if structure.parts else 4096][:65536],
    )
    identity = hashlib.sha256(msgspec.msgpack.encode(kept)).digest()[:16]
    return Reading(identity, kept, verdict[1].decode().lower() if verdict else None)


def _extract(raw: bytes, structure: Structure, subject_tag: str) -> Extract:
    notes = [b"part:" + kind for kind in structure.containers]
    subject, headers = kept_headers(structure.fields, notes)
    subject = unfold(subject[: 4 * MAX_VALUE]).replace(subject_tag.encode(), b"").strip()
    text, hidden, links, markup = [], [], [], []
    left = MAX_DECODED
    has_html = any(part.alternative and part.type == b"text/html" for part in structure.parts)
    for part in structure.parts:
        notes.append(b"part:" + part.type)
        if part.name:
            notes.append(b"file:" + readable(part.name[:200], 100, notes))
        if part.type not in (b"text/plain", b"text/html"):
            continue
        body = transfer_decode(bytes(raw[part.start : min(part.end, part.start + left)]), part.encoding)
        left -= len(body)
        left = max(left, 0)
        if part.type == b"text/html":
            page = render(to_text(body))
            text.append(page.visible)
            hidden.append(page.hidden)
            links += page.links
            markup.append(page.markup)
        else:
            (hidden if part.alternative and has_html else text).append(to_text(body).strip())
    return Extract(
        headers,
        readable(subject, MAX_VALUE, notes),
        legible("\n".join(text), MAX_TEXT, notes),
        legible("\n".join(hidden), MAX_HIDDEN, notes),
        clip("\n".join(dict.fromkeys(links)).encode(), MAX_LINKS),
        clip("".join(markup).encode(), MAX_MARKUP),
        b"\n".join(dict.fromkeys(notes)),
    )
