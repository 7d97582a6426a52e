"""What makes two copies one message: a digest that survives tagging, delivery and saving.

It is stored in the ledger, so any change to what goes into it needs a new database format.
"""

from hashlib import sha256

from milter.message.contents import Contents
from milter.message.decoding import transfer_decode
from milter.message.headers import senders_id, untagged
from milter.message.mime import Structure

TEXT_BYTES = 32 * 1024  # of each text part
ATTACHMENT_BYTES = 1024  # of each other part
ATTACHMENT_START = 4096  # encoded bytes that hold those: all that a partial download needs

_BLANK = b" \t\r\n\x0b\x0c\x00\x80"  # Dovecot serves NUL as 0x80


def identity(raw: bytes | bytearray, structure: Structure, contents: Contents, subject_tag: str) -> bytes:
    """Sixteen bytes."""
    first = structure.first
    date = first.get(b"date", b"").rstrip()
    pieces = [
        b"" if date.endswith(b")") else date,  # one that Postfix supplies ends in the zone's name
        first.get(b"from", b""),
        first.get(b"to", b""),
        senders_id(first.get(b"message-id", b"")),
        untagged(first.get(b"subject", b""), subject_tag),
        *[text.content for text in contents.texts if text.part.type.startswith(b"text/")],
    ]
    pieces = [piece.translate(None, _BLANK)[:TEXT_BYTES] for piece in pieces]
    for part in structure.parts:
        if not part.type.startswith(b"text/"):
            start = raw[part.start : min(part.end, part.start + ATTACHMENT_START)]
            pieces.append(transfer_decode(start, part.encoding).translate(None, _BLANK)[:ATTACHMENT_BYTES])
    return sha256(b"\n".join(pieces)).digest()[:16]
