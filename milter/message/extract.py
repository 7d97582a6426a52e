"""What is kept of a message: enough to compute any features from, and no attachment's content.

`extract` and `read` accept any bytes, in bounded time, and never raise. A message gives the same
result as its tagged, delivered or saved copy. `Extract.unpack` raises ValueError on a damaged blob.
"""

import re
from typing import NamedTuple

import msgspec

from milter.message.body import MAX_HTML, Contents, read_body, text_contents
from milter.message.compression import compress, decompress
from milter.message.decoding import clip
from milter.message.disguises import legible
from milter.message.headers import kept_headers, readable
from milter.message.identity import ATTACHMENT_START, identity
from milter.message.mime import Part, Structure, walk

# Bytes kept
MAX_TEXT = 6000
MAX_HIDDEN = 1000
MAX_LINKS = 1000
MAX_MARKUP = 600
MAX_NOTES = 2000
MAX_FILE_NAME = 100

MAX_FILE_NAMES = 10
_VERDICT = re.compile(rb"\nx-spam-verdict[ \t]*:\s*(\w+)", re.IGNORECASE)


class Extract(msgspec.Struct, frozen=True, array_like=True):
    """Every field is bounded UTF-8, in the sender's letter case. New fields go last: this is stored."""

    headers: bytes = b""  # lines of `name: value`, with lower-case names; the subject is not among them
    subject: bytes = b""
    text: bytes = b""  # what a person sees
    hidden: bytes = b""  # what is there but not shown
    links: bytes = b""  # the targets of the HTML's links, images and forms, one a line
    markup: bytes = b""  # the first distinct start tags of the HTML, as written
    notes: bytes = b""  # lines of `kind:value` on the structure, the attachments and any disguise

    @property
    def sender(self) -> str:
        return (b"\n" + self.headers).partition(b"\nfrom: ")[2].partition(b"\n")[0].decode()

    def pack(self) -> bytes:
        return compress(msgspec.msgpack.encode(self))

    @staticmethod
    def unpack(blob: bytes) -> "Extract":
        return msgspec.msgpack.decode(decompress(blob), type=Extract)


class Reading(NamedTuple):
    identity: bytes
    extract: Extract
    our_verdict: str | None  # of the topmost X-Spam-Verdict

    @property
    def tagged(self) -> bool | None:
        """Whether our header says spam. "untrained" and "unscored" say nothing."""
        return {"spam": True, "ham": False, "unsure": False}.get(self.our_verdict or "")


def extract(raw: bytes | bytearray, subject_tag: str = "") -> Extract:
    structure = walk(raw)
    notes: list[bytes] = []
    return _extract(structure, text_contents(raw, structure.parts, notes), subject_tag, notes)


def read(raw: bytes | bytearray, subject_tag: str = "") -> Reading:
    """All that learning needs, from one pass."""
    structure = walk(raw)
    notes: list[bytes] = []
    contents = text_contents(raw, structure.parts, notes)
    verdict = _VERDICT.search(b"\n" + raw[: min(structure.body, 65536)].removeprefix(b"\xef\xbb\xbf"))
    return Reading(
        identity(raw, structure, contents, subject_tag),
        _extract(structure, contents, subject_tag, notes),
        verdict[1].decode().lower() if verdict else None,
    )


def bytes_needed(part: Part) -> int:
    """How much of a part's start the identity and the extract depend on. The rest need not be downloaded."""
    return 4 * MAX_HTML if part.type.startswith(b"text/") else ATTACHMENT_START


def _extract(structure: Structure, contents: Contents, subject_tag: str, notes: list[bytes]) -> Extract:
    if structure.cut:
        notes.append(b"cut:structure")
    subject, headers = kept_headers(structure.fields, subject_tag, notes)
    body = read_body(contents, notes)
    text = legible("\n".join(body.visible), MAX_TEXT, notes)
    hidden = legible("\n".join(body.hidden), MAX_HIDDEN, notes) if body.hidden else b""
    links = markup = b""
    if body.markup:
        links = clip("\n".join(dict.fromkeys(body.links)).encode(), MAX_LINKS)
        markup = clip("".join(body.markup).encode(), MAX_MARKUP)
    notes += [b"part:" + kind for kind in structure.containers]
    names = 0
    for part in structure.parts:
        notes.append(b"part:" + part.type)
        if part.name and (names := names + 1) <= MAX_FILE_NAMES:
            notes.append(b"file:" + readable(part.name[: 4 * MAX_FILE_NAME], MAX_FILE_NAME, notes))
    return Extract(
        headers, subject, text, hidden, links, markup, clip(b"\n".join(dict.fromkeys(notes)), MAX_NOTES)
    )
