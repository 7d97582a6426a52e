"""From the bytes that travelled to the bytes that were written. Nothing here raises on bad input."""

import binascii
import re
from itertools import islice

_CR = ord("\r")  # `in` finds a number several times as fast as a string
# Postfix cuts a line after 998 bytes, even in mid-word, and goes on after a space.
_LONGEST_LINE = 998
_CUT_LINE = re.compile(rb"\n (?<=\n.{%d}\n )" % _LONGEST_LINE)
_BARE_CR = re.compile(rb"\r(?!\n)")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_PADDED_BREAK = re.compile(rb"= [ \t]*+\n")  # RFC 2045, section 6.7: transport may add the white space
_NOT_BASE64 = bytes(range(256)).translate(
    None, b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
)
_PADDING = re.compile(rb"=[^A-Za-z0-9+/]*+")
_LINES_OF_BASE64 = re.compile(rb"[A-Za-z0-9+/=\r\n]*(?:\n|\Z)")
_MIN_PIECE = 64  # bytes between one padding and the next, on average; shorter pieces would take too long
_FEW_PIECES = 100


def undo_delivery(lines: bytes | bytearray) -> bytes:
    """The one form that a message and its delivered or stored copies share, with a leading line end."""
    if _CR in lines:
        if _BARE_CR.search(lines):
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b" ")
        else:  # twice as fast, search included
            lines = lines.replace(b"\r", b"")
    plain = b"\n" + lines.replace(b"\0", b"\x80")  # as Dovecot serves it
    # Few messages need either pattern, and asking first saves 3% of reading.
    if _has_long_line(plain):
        plain = _CUT_LINE.sub(b"", plain)
    return _QUOTED_FROM.sub(b"\nFrom ", plain) if plain.rfind(b">Fr") >= 0 else plain


def _has_long_line(lines: bytes) -> bool:
    """It jumps to the last line end within reach, and so looks at few of the bytes."""
    line_end = 0
    while 0 <= line_end < len(lines) - _LONGEST_LINE:
        line_end = lines.rfind(b"\n", line_end + 1, line_end + 1 + _LONGEST_LINE)
    return line_end < 0


def transfer_decode(body: bytes | bytearray, encoding: bytes) -> bytes:
    """Undo a Content-Transfer-Encoding as far as it goes: mail clients show broken base64 too."""
    if encoding == b"base64":
        return _from_base64(body[: _end_of_base64(body)])
    lines = undo_delivery(body)[1:]
    if encoding == b"quoted-printable":  # Postfix may have converted it, and its NULs with it
        return binascii.a2b_qp(_PADDED_BREAK.sub(b"", lines)).replace(b"\0", b"\x80")
    return lines


def after_padding(body: bytes | bytearray) -> bytes:
    """The base64 that `transfer_decode` leaves. Some mailers pad every line, and mail clients read on.

    A mailing list's footer is not base64, and is left.
    """
    rest = _LINES_OF_BASE64.match(body, _end_of_base64(body))
    return base64_in_pieces(rest[0]) if rest else b""


def base64_in_pieces(data: bytes | bytearray) -> bytes:
    """Each padding ends a piece, which is decoded by itself."""
    return b"".join([_from_base64(piece) for piece in _PADDING.split(data, _most_pieces(data)) if piece])


def from_quoted_word(payload: bytes) -> bytes:
    return binascii.a2b_qp(payload, header=True)


def _end_of_base64(data: bytes | bytearray) -> int:
    """Where the first padding that completes a group of four ends.

    Python stopped there until 3.13, and stored identities depend on it.
    """
    digits = start = 0
    first = data.find(b"=")
    if first < 0 or _PADDING.fullmatch(data, first):
        return len(data)
    for padding in islice(_PADDING.finditer(data, first), _most_pieces(data)):
        digits += len(data[start : padding.start()].translate(None, _NOT_BASE64))
        start = padding.end()
        if digits % 4 == 3 or (digits % 4 == 2 and padding[0].count(b"=") > 1):
            return padding.start() + padding[0].rindex(b"=") + 1
    return len(data)


def _most_pieces(data: bytes | bytearray) -> int:
    return _FEW_PIECES + len(data) // _MIN_PIECE


def _from_base64(data: bytes | bytearray) -> bytes:
    """Padding is taken out first, because versions of Python differ in what they make of it."""
    digits = data.replace(b"=", b"")
    try:
        return binascii.a2b_base64(digits + b"==")
    except binascii.Error:  # one digit too many, which holds less than a byte
        return binascii.a2b_base64(digits.translate(None, _NOT_BASE64)[:-1] + b"==")


def clip(data: bytes, limit: int) -> bytes:
    """At most `limit` bytes, not ending inside a UTF-8 character."""
    if len(data) <= limit:
        return data
    end = limit
    while end > max(limit - 3, 0) and data[end] & 0xC0 == 0x80:
        end -= 1
    return data[:end]
