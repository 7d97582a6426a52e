"""The headers that say something about the sender, and nothing about when or how the mail was stored.

Junk holds last month's mail and Archive holds years of it, so a date, a mail client's status or
another filter's verdict would be learnt in place of the mail itself.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from milter.message.authentication import AuthResult
from milter.message.charsets import header_text, needs_decoding
from milter.message.decoding import clip
from milter.message.disguises import legible
from milter.message.mime import Structure, charset
from milter.message.received import public_hop

MAX_HEADERS = 6000  # bytes kept
MAX_VALUE = 600  # bytes read of one header
MAX_LINES = 150
# What is kept when there is no room for all.
_FIRST = (b"authentication-results:", b"from:", b"to:", b"message-id:", b"reply-to:")

_LEFT_OUT = re.compile(
    # Added, dropped or changed in delivery
    rb"return-path|(?:x-)?(?:delivered|original|envelope|apparently)-to|x-envelope-.*|x-mailbox-line|bcc"
    rb"|content-length|lines|content-transfer-encoding|x-mime-autoconverted|x-(?:rcpt|resolved)-.*|x-sieve.*"
    # Times
    rb"|(?:.*-)?date|.*time(?:stamp)?|expires"
    # Mail stores and clients
    rb"|(?:x-)?status|x-(?:uidl?|keywords|label|account-key|tuid)"
    rb"|x-(?:imap|mozilla|evolution|kmail|gmail|gm-|getmail|fetchmail|offlineimap).*"
    # Filters and scanners
    rb"|(?:x-)?.*(?:spam|virus|scan|junk|phish).*|x-(?:bogosity|crm114|amavis|pyzor|razor|dcc|greylist).*"
    rb"|x-(?:ms-exchange|microsoft|forefront|proofpoint|barracuda|ironport|mimecast|ymail).*"
    rb"|x-nbmilter-.*|(?:dkim|dmarc)-filter"
    # Claims that anybody can write. The results that are believed are passed in.
    rb"|.*authentication-results.*|received-spf"
    # Signatures and their like, different in every message
    rb"|arc-.*|x-google-.*|x-received|autocrypt|(?:x-)?face"
)
_FOLD = re.compile(rb"\n[ \t]+")
_POSTFIX_ID = re.compile(rb"<\d{14}\.[0-9A-F]{6,}@")
_SIGNER = re.compile(rb"d=(?<![^;\s]d=)[\w.-]+")  # a search is quick only if it starts with a letter


def kept_headers(
    structure: Structure, results: list[AuthResult], subject_tag: str, notes: list[bytes]
) -> tuple[bytes, bytes]:
    """The subject, and the other headers as lines of `name: value`, in UTF-8."""
    lines, subjects = [], []
    if results:
        outcomes = sorted({f"{result.method}={result.outcome}" for result in results})
        lines.append(b"authentication-results: " + " ".join(outcomes).encode()[:MAX_VALUE])
    for written, value in structure.fields:
        name, reduce = _treatment(written)
        if name == b"subject: ":
            subjects.append(value)
        elif name and (value := reduce(value[:MAX_VALUE])):
            lines.append(name + value)
    block = b"\n".join(lines)
    if len(block) > MAX_HEADERS or len(lines) > MAX_LINES:
        lines.sort(key=lambda line: not line.startswith(_FIRST))
        block = b"\n".join(lines[:MAX_LINES])[:MAX_HEADERS]
    block = _FOLD.sub(b" ", block)
    label = charset(structure.parts[0].declared) if structure.parts else b""
    if needs_decoding(block):
        block = b"\n".join([readable(line, MAX_VALUE, notes, label) for line in block.split(b"\n")])
    subject = _FOLD.sub(b" ", untagged(subjects[0], subject_tag)) if subjects else b""
    return readable(subject, MAX_VALUE, notes, label), clip(block, MAX_HEADERS)


def untagged(subject: bytes, subject_tag: str) -> bytes:
    """The start of a subject without our tag, which replies carry too."""
    if subject_tag:
        subject = subject.replace(subject_tag.strip().encode(), b"", 10)
    return subject.strip()[: 4 * MAX_VALUE]  # room for it to be encoded


def readable(value: bytes, limit: int, notes: list[bytes], label: bytes = b"") -> bytes:
    """An unfolded header as one line of UTF-8."""
    if not needs_decoding(value):
        return value[:limit]
    return b" ".join(legible(header_text(value, label), limit, notes).split())


@lru_cache(maxsize=1024)
def _treatment(name: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """How a kept header's line starts (nothing if it is left out), and what reduces its value."""
    name = name.lower()
    reducers: dict[bytes, Callable[[bytes], bytes]] = {
        b"received": public_hop,
        b"message-id": senders_id,
        b"dkim-signature": _signer,
        b"domainkey-signature": _signer,
    }
    return b"" if _LEFT_OUT.fullmatch(name) else name + b": ", reducers.get(name, bytes.strip)


def senders_id(value: bytes) -> bytes:
    """Postfix supplies a missing Message-ID, so the copy with it has to equal the one without."""
    return b"" if _POSTFIX_ID.match(value) else value.strip()


def _signer(signature: bytes) -> bytes:
    return b" ".join(_SIGNER.findall(signature))
