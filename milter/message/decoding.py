"""From the bytes that travelled to the text that was written. Nothing here raises on bad input."""

import binascii
import re

_CR, _ESCAPE, _QUESTION_MARK = b"\r\x1b?"  # `in` finds a number several times as fast as a string
# Postfix cuts a line after 998 bytes, even in mid-word, and goes on after a space.
_CUT_LINE = re.compile(rb"\n (?<=\n.{998}\n )")
_SHORT_LINES = re.compile(rb"(?>.{0,997}\n)*.{0,997}\Z", re.DOTALL)  # takes a dozen lines at a step
_BARE_CR = re.compile(rb"\r(?!\n)")
_ANY_QUOTED_FROM = re.compile(rb"From (?<=>From )")  # quicker to rule out than the pattern below
_QUOTED_FROM = re.compile(rb"\n>+From ")
_PADDED_BREAK = re.compile(rb"= [ \t]*+\n")  # RFC 2045, section 6.7: transport may add the white space
_NOT_BASE64 = bytes(range(256)).translate(
    None, b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
)
# RFC 2047. White space between two encoded words is not part of the text (section 6.2).
_WORD = re.compile(rb"=\?([\w.:-]*+)[^?\s]*+\?([bq])\?([^?\n]*+)\?=(?:[ \t]+(?==\?))?", re.IGNORECASE)
_SAMPLE = 300  # bytes
_BETWEEN_CHARACTERS = re.compile(rb"[\n ]")  # no charset has these as a character's second byte
# What mailers write when they have not looked at the text.
_DEFAULT_LABELS = (b"us-ascii", b"iso-8859-1")


def undo_delivery(lines: bytes | bytearray) -> bytes:
    """The one form that a message and its delivered or stored copies share, with a leading line end."""
    if _CR in lines:
        if _BARE_CR.search(lines):
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b" ")
        else:  # twice as fast, search included
            lines = lines.replace(b"\r", b"")
    plain = b"\n" + lines.replace(b"\0", b"\x80")  # as Dovecot serves it
    if len(plain) > 1000 and not _SHORT_LINES.match(plain):
        plain = _CUT_LINE.sub(b"", plain)
    return _QUOTED_FROM.sub(b"\nFrom ", plain) if _ANY_QUOTED_FROM.search(plain) else plain


def transfer_decode(body: bytes | bytearray, encoding: bytes) -> bytes:
    """Undo a Content-Transfer-Encoding as far as it goes: mail clients show broken base64 too."""
    if encoding == b"base64":
        return _from_base64(body)
    lines = undo_delivery(body)[1:]
    if encoding == b"quoted-printable":  # Postfix may have converted it, and its NULs with it
        return binascii.a2b_qp(_PADDED_BREAK.sub(b"", lines)).replace(b"\0", b"\x80")
    return lines


def _from_base64(data: bytes | bytearray) -> bytes:
    try:
        return binascii.a2b_base64(data + b"==")
    except binascii.Error:  # one digit too many, which holds less than a byte
        return binascii.a2b_base64(data.translate(None, _NOT_BASE64)[:-1] + b"==")


def to_text(data: bytes, label: bytes = b"") -> str:
    """Decode by the label if there is one and it is known, else by what the bytes look like."""
    if not label and _is_plain(data):
        return data.decode()
    from turbohtml.detect import detect  # slow to import, and plain mail does without

    # The detector takes a label in the form of a <meta> tag, so the mail's own tags are kept from it.
    # In ISO-2022-JP "<" is half of a character, so what replaces it has to be one too.
    hint = b"<meta charset=%b>" % label if label else b""
    return data.decode(detect(hint + _sample(data).replace(b"<", b"=")).codec or "ascii")


def _sample(data: bytes) -> bytes:
    """The first stretch that is not ASCII. Detecting takes twenty times as long as decoding."""
    try:
        data.decode("ascii")
        start = max(data.find(_ESCAPE), 0)
    except UnicodeDecodeError as first:
        start = max(first.start - 8, 0)  # the letters before it count too
    end = _BETWEEN_CHARACTERS.search(data, start + _SAMPLE)
    return data[start : end.start()] if end else data[start:]


def _is_plain(data: bytes) -> bool:
    """Whether it is ASCII, and not ISO-2022-JP, which is made of ASCII bytes and escapes."""
    return data.isascii() and _ESCAPE not in data


def needs_decoding(header: bytes) -> bool:
    return not _is_plain(header) or (_QUESTION_MARK in header and b"=?" in header)


def header_text(value: bytes) -> str:
    """Decode an unfolded header. Encoded words are too short to go by their looks, so labels count."""
    before, *words = _WORD.split(value)
    text, run = [to_text(before)], b""
    for at in range(0, len(words), 4):
        label, encoding, payload, after = words[at : at + 4]
        run += _from_base64(payload) if encoding in b"bB" else binascii.a2b_qp(payload, header=True)
        # Mailers split a character between two words, so neighbours are decoded together.
        if after or words[at + 4 : at + 5] != [label] or run.endswith(b"\x1b(B"):
            text += to_text(run, b"" if label.lower() in _DEFAULT_LABELS else label), to_text(after)
            run = b""
    return "".join(text)


def clip(data: bytes, limit: int) -> bytes:
    """At most `limit` bytes, not ending inside a UTF-8 character."""
    if len(data) <= limit:
        return data
    end = limit
    while end > max(limit - 3, 0) and data[end] & 0xC0 == 0x80:
        end -= 1
    return data[:end]
