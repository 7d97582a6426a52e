"""Mail as other programs wrap, pack and forward it."""

import bz2
import gzip
import lzma
from hashlib import sha256

import zstandard

from milter.message.extract import read

PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress, "bzip2": bz2.compress, "xz": lzma.compress}
LETTER = (
    b"From: Ann <ann@example.net>\nTo: bo@example.org\nSubject: Caf\xc3\xa9 prices\n"
    b"Message-ID: <1@example.net>\n\nTwo for one, this week.\n"
)
REPORTER = b"From: bo@example.org\nTo: spam@example.org\nSubject: Fwd\nMessage-ID: <2@example.org>\n"


def as_learnt(raw):
    reading = read(raw)
    return reading.identity, reading.extract


def multipart(headers, *parts, subtype=b"mixed"):
    boundary = b"--=_" + sha256(b"".join(parts)).hexdigest()[:12].encode()
    body = b"".join(b"\n--%b\n%b" % (boundary, part) for part in parts)
    declared = b'Content-Type: multipart/%b;\n\tboundary="%b"\n' % (subtype, boundary)
    return b"%b%b%b\n--%b--\n" % (headers, declared, body, boundary)


def wrapped(raw, kind=b"message/rfc822", encoding=b"8bit", encode=bytes):
    """In the shape of SpamAssassin's report."""
    lines = raw.partition(b"\n\n")[0].splitlines(keepends=False)
    copied = b"".join(line + b"\n" for line in lines if line.lower().startswith((b"from:", b"message-id:")))
    marked = b"Content-Type: %b; x-spam-type=original\nContent-Transfer-Encoding: %b\n\n" % (kind, encoding)
    return multipart(b"X-Spam-Flag: YES\n" + copied, b"\nThis looks like spam.\n", marked + encode(raw))


def forwarded(*raws):
    attachments = [b"Content-Type: message/rfc822\n\n" + raw for raw in raws]
    return multipart(REPORTER, b"\nThese got through.\n", *attachments)


def emlx(raw, flags=1):
    properties = b"<dict>\n\t<key>flags</key>\n\t<integer>%d</integer>\n</dict>" % flags
    return b'%-10d\n%b<?xml version="1.0"?>\n<plist version="1.0">\n%b\n</plist>\n' % (
        len(raw),
        raw,
        properties,
    )
