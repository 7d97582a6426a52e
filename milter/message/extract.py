"""What is kept of a message: enough to compute any features from, and no attachment's content.

`extract` and `read` accept any bytes, in bounded time, and never raise. A message gives the same
result as its tagged, delivered or saved copy. `Extract.unpack` raises ValueError on a damaged blob.

`extract_many` and `read_many` take a batch through one step at a time. That saves up to a tenth of the
time, since the step's code stays in the processor's cache.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from milter.message.authentication import AuthResult, believed_results
from milter.message.body import Body, read_body
from milter.message.bounces import is_bounce, returned_message
from milter.message.compression import compress, decompress
from milter.message.contents import (
    MAX_ENCODED_BYTES,
    MAX_HTML,
    Contents,
    format_of,
    text_contents,
    with_encoded_messages,
)
from milter.message.decoding import clip
from milter.message.disguises import legible
from milter.message.headers import kept_headers, readable
from milter.message.identity import ATTACHMENT_START, identity
from milter.message.mime import MESSAGE_TYPES, Part, Structure, walk
from milter.message.origin import Origin, message_id, origin_of
from milter.message.verdicts import SAYS_SPAM, earlier_verdicts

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
        """Whether our header says spam. Mail from a trial has that header only if its sender wrote it."""
        return None if self.trial_verdict else SAYS_SPAM.get(self.our_verdict or "")


class _Draft(msgspec.Struct):
    """Who sent a message, and what is yet to be read: the message itself, or the one that it returns."""

    origin: Origin
    results: list[AuthResult]
    structure: Structure
    contents: Contents
    notice: bytes
    notes: list[bytes]  # each step adds its own


_TakenApart = tuple[bytes | bytearray, Structure, Contents]


def extract(raw: bytes | bytearray, subject_tag: str = "", authserv_id: Collection[str] = ()) -> Extract:
    """`authserv_id` names the servers whose Authentication-Results are believed."""
    return extract_many([raw], subject_tag, authserv_id)[0]


def read(raw: bytes | bytearray, subject_tag: str = "", authserv_id: Collection[str] = ()) -> Reading:
    """All that learning needs, from one pass."""
    return read_many([raw], subject_tag, authserv_id)[0]


def extract_many(
    raws: Sequence[bytes | bytearray], subject_tag: str = "", authserv_id: Collection[str] = ()
) -> list[Extract]:
    return _extracts(_taken_apart(raws), subject_tag, authserv_id)


def read_many(
    raws: Sequence[bytes | bytearray], subject_tag: str = "", authserv_id: Collection[str] = ()
) -> list[Reading]:
    messages = _taken_apart(raws)
    extracts = _extracts(messages, subject_tag, authserv_id)
    return [
        Reading(identity(raw, structure, contents, subject_tag), kept, *earlier_verdicts(raw, structure))
        for (raw, structure, contents), kept in zip(messages, extracts, strict=True)
    ]


def bytes_needed(part: Part) -> int:
    """How much of a part's start the identity and the extract depend on. The rest need not be downloaded."""
    if part.type in MESSAGE_TYPES:
        return MAX_ENCODED_BYTES
    return 4 * MAX_HTML if format_of(part) else ATTACHMENT_START


def _taken_apart(raws: Sequence[bytes | bytearray]) -> list[_TakenApart]:
    walked = [(raw, walk(raw)) for raw in raws]
    return [(raw, structure, text_contents(raw, structure.parts)) for raw, structure in walked]


def _extracts(messages: list[_TakenApart], subject_tag: str, authserv_id: Collection[str]) -> list[Extract]:
    drafts = [_draft(raw, structure, contents, authserv_id) for raw, structure, contents in messages]
    headers = [kept_headers(draft.structure, draft.results, subject_tag, draft.notes) for draft in drafts]
    bodies = [read_body(draft.contents.texts, draft.notes) for draft in drafts]
    return list(map(_finished, drafts, headers, bodies))


def _draft(
    raw: bytes | bytearray, structure: Structure, contents: Contents, authserv_id: Collection[str]
) -> _Draft:
    results = believed_results(structure.fields, authserv_id) if authserv_id else []
    origin, notice = origin_of(structure, results), b""
    if is_bounce(structure):
        origin = replace(origin, bounce=True)
        if returned := returned_message(raw, structure, contents):
            raw, structure, results = returned.raw, returned.structure, []
            contents = text_contents(raw, structure.parts)
            origin = replace(origin, returned_id=message_id(structure.first.get(b"message-id", b"")))
            above = read_body(returned.notice, notes=[])
            notice = legible("\n".join(above.visible + above.links), MAX_NOTICE, notes=[])
    contents = with_encoded_messages(raw, structure.parts, contents)
    notes = [b"cut:text"] if contents.cut else []
    if structure.cut:
        notes.append(b"cut:structure")
    return _Draft(origin, results, structure, contents, notice, notes)


def _finished(draft: _Draft, subject_and_headers: tuple[bytes, bytes], body: Body) -> Extract:
    subject, headers = subject_and_headers
    structure, notes = draft.structure, draft.notes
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
        origin=draft.origin,
        version=EXTRACT_VERSION,
        notice=draft.notice,
    )
