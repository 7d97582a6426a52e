"""What is kept of a message: enough to compute any features from, and no attachment's content.

`extract` and `read` accept any bytes, in bounded time, and never raise. A message gives the same
result as its tagged, delivered or saved copy. `Extract.unpack` raises ValueError on a damaged blob.
"""

from collections.abc import Collection
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from milter.message.authentication import Result, believed_results
from milter.message.body import read_body
from milter.message.bounces import is_bounce, returned_message
from milter.message.compression import compress, decompress
from milter.message.contents import MAX_HTML, Contents, format_of, text_contents
from milter.message.decoding import clip
from milter.message.disguises import legible
from milter.message.headers import kept_headers, readable
from milter.message.identity import ATTACHMENT_START, identity
from milter.message.mime import Part, Structure, walk
from milter.message.origin import Origin, message_id, origin_of
from milter.message.verdicts import earlier_verdicts

EXTRACT_VERSION = 2  # raise it when extracts made from now on hold something that stored ones lack

# Bytes kept
MAX_TEXT = 6000
MAX_HIDDEN = 1000
MAX_LINKS = 1000
MAX_MARKUP = 600
MAX_NOTES = 2000
MAX_NOTICE = 1000
MAX_FILE_NAME = 100

MAX_FILE_NAMES = 10


class Extract(msgspec.Struct, frozen=True, array_like=True):
    """Every field is bounded UTF-8, in the sender's letter case. New fields go last: this is stored.

    Of a bounce that returns a message, all but `origin` and `notice` describe the returned message.
    """

    headers: bytes = b""  # lines of `name: value`, with lower-case names; the subject is not among them
    subject: bytes = b""
    text: bytes = b""  # what a person sees
    hidden: bytes = b""  # what is there but not shown
    links: bytes = b""  # the targets of the HTML's links, images and forms, one a line
    markup: bytes = b""  # the first distinct start tags of the HTML, as written
    notes: bytes = b""  # lines of `kind:value` on the structure, the attachments and any disguise
    origin: Origin = Origin()
    version: int = 1
    notice: bytes = b""  # what a bounce says above the returned message: boilerplate, unless it is a fake

    @property
    def sender(self) -> str:
        """The From header, as shown."""
        if self.origin.bounce and self.origin.address:  # `headers` may be those of the returned message
            return self.origin.address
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
    other_flag: bool | None = None  # whether another filter's topmost header says spam
    trial_verdict: str | None = None  # of the topmost X-Nbmilter-Verdict

    @property
    def tagged(self) -> bool | None:
        """Whether our header says spam. "untrained" and "unscored" say nothing."""
        return {"spam": True, "ham": False, "unsure": False}.get(self.our_verdict or "")


def extract(raw: bytes | bytearray, subject_tag: str = "", authserv_id: Collection[str] = ()) -> Extract:
    """`authserv_id` names the servers whose Authentication-Results are believed."""
    structure = walk(raw)
    return _extract(raw, structure, text_contents(raw, structure.parts), subject_tag, authserv_id)


def read(raw: bytes | bytearray, subject_tag: str = "", authserv_id: Collection[str] = ()) -> Reading:
    """All that learning needs, from one pass."""
    structure = walk(raw)
    contents = text_contents(raw, structure.parts)
    return Reading(
        identity(raw, structure, contents, subject_tag),
        _extract(raw, structure, contents, subject_tag, authserv_id),
        *earlier_verdicts(raw, structure),
    )


def bytes_needed(part: Part) -> int:
    """How much of a part's start the identity and the extract depend on. The rest need not be downloaded."""
    return 4 * MAX_HTML if format_of(part) else ATTACHMENT_START


def _extract(
    raw: bytes | bytearray,
    structure: Structure,
    contents: Contents,
    subject_tag: str,
    authserv_id: Collection[str],
) -> Extract:
    results = believed_results(structure.fields, authserv_id) if authserv_id else []
    origin = origin_of(structure, results)
    if not is_bounce(structure):
        return _content(structure, contents, origin, results, subject_tag)
    origin = replace(origin, bounce=True)
    if not (returned := returned_message(raw, structure, contents)):
        return _content(structure, contents, origin, results, subject_tag)
    inner = returned.structure
    origin = replace(origin, returned_id=message_id(inner.first.get(b"message-id", b"")))
    kept = _content(inner, text_contents(returned.raw, inner.parts), origin, [], subject_tag)
    notice = read_body(returned.notice, notes=[])
    return replace(kept, notice=legible("\n".join(notice.visible + notice.links), MAX_NOTICE, notes=[]))


def _content(
    structure: Structure, contents: Contents, origin: Origin, results: list[Result], subject_tag: str
) -> Extract:
    notes = [b"cut:text"] if contents.cut else []
    if structure.cut:
        notes.append(b"cut:structure")
    subject, headers = kept_headers(structure, results, subject_tag, notes)
    body = read_body(contents.texts, notes)
    text = legible("\n".join(body.visible), MAX_TEXT, notes)
    hidden = legible("\n".join(body.hidden), MAX_HIDDEN, notes) if body.hidden else b""
    links = markup = b""
    if body.markup:
        links = clip("\n".join(dict.fromkeys(body.links)).encode(errors="replace"), MAX_LINKS)
        markup = clip("".join(body.markup).encode(errors="replace"), MAX_MARKUP)
    notes += [b"part:" + kind for kind in structure.containers]
    names_left = MAX_FILE_NAMES
    for part in structure.parts:
        notes.append(b"part:" + part.type)
        if part.name and names_left:
            names_left -= 1
            notes.append(b"file:" + readable(part.name[: 4 * MAX_FILE_NAME], MAX_FILE_NAME, notes))
    return Extract(
        headers=headers,
        subject=subject,
        text=text,
        hidden=hidden,
        links=links,
        markup=markup,
        notes=clip(b"\n".join(dict.fromkeys(notes)), MAX_NOTES),
        origin=origin,
        version=EXTRACT_VERSION,
    )
