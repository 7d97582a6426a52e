"""The milter protocol's packets. Names and numbers are those of libmilter's mfdef.h and mfapi.h.

A packet is a 32-bit length, a command letter, and data in which each string ends with a NUL.
"""

import struct

VERSION = 6
MAX_PACKET = 1024 * 1024 + 1  # the most that a mail server can negotiate, and the letter

ADD_HEADERS, CHANGE_HEADERS = 0x01, 0x10
LEADING_SPACE = 0x100000  # header values keep the space after the colon, in both directions
# The steps before the end of a message, each with the option that spares us a reply to it.
NO_REPLY = {
    ord("C"): 0x1000,  # connect
    ord("H"): 0x2000,  # HELO
    ord("M"): 0x4000,  # MAIL
    ord("R"): 0x8000,  # RCPT
    ord("T"): 0x10000,  # DATA
    ord("U"): 0x20000,  # an unknown SMTP command
    ord("L"): 0x80,  # a header
    ord("N"): 0x40000,  # end of headers
    ord("B"): 0x80000,  # a piece of the body
}
CONTINUE = b"\0\0\0\1c"

PREFIX = struct.Struct("!IB")  # length and letter
OPTIONS = struct.Struct("!III")  # version, actions, protocol options


class ProtocolError(Exception):
    """The other side does not speak the milter protocol."""


def packet(letter: bytes, data: bytes) -> bytes:
    return (len(data) + 1).to_bytes(4) + letter + data


def insert_header(name: bytes, value: bytes) -> bytes:
    """At the very top, above the mail server's own Received."""
    return packet(b"i", b"\0\0\0\0%s\0%s\0" % (name, value))


def change_header(name: bytes, occurrence: int, value: bytes) -> bytes:
    """Occurrences count from 1, in any letter case. An empty value deletes the header."""
    return packet(b"m", b"%s%s\0%s\0" % (occurrence.to_bytes(4), name, value))


def smtp_reply(text: str) -> bytes:
    return packet(b"y", text.replace("%", "%%").encode() + b"\0")


def macro(data: bytes, name: bytes) -> bytes:
    """A macro's value, from a macro packet: the letter of a step, then names and values in turn."""
    fields = iter(data[1:].split(b"\0"))
    for key, value in zip(fields, fields, strict=False):
        if key.strip(b"{}") == name:
            return value
    return b""
