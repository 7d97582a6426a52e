"""A message to and from the wire form of DATA (RFC 5321, 4.5.2), in bulk and without sockets.

Only CRLF.CRLF ends a message on the way in. A bare LF becomes CRLF before dots are stuffed again, so
a next hop that takes it for a line end cannot find a second message inside. Nothing here can fail.
"""

import re
from collections.abc import Iterator

CRLF = b"\r\n"
END = b"\r\n.\r\n"
# The most that is handled without giving other connections a turn. An ordinary message needs some
# thirty turns, so it waits for thirty pieces of a large one.
PIECE = 32 * 1024

# A pattern that starts with LF runs through text three times as fast as `bytes.replace` or `count`.
_LINE_WITH_DOT = re.compile(rb"\n\.")
_STUFFED_DOT = re.compile(rb"\n\.(?<=\r\n\.)")
_FINAL_DOT = re.compile(rb"\n\.\r\n(?<=\r\n\.\r\n)")
_BARE_LF = re.compile(rb"\n(?<!\r\n)")


class DataDecoder:
    """Call `feed` until `rest`, what the client sent after the message, is no longer None."""

    def __init__(self) -> None:
        self.rest: bytes | None = None
        # The line end of the DATA command makes the first line like any other; it is not passed on.
        self._undecided = CRLF
        self._skip = len(CRLF)

    def feed(self, chunk: bytes) -> bytes:
        """As much more of the message as is certain, however the stream was cut into chunks."""
        wire = self._undecided + chunk
        if end := _FINAL_DOT.search(wire):
            wire, self.rest = wire[: end.start() + 1], wire[end.end() :]
        else:
            certain = len(wire) - next(size for size in (4, 3, 2, 1, 0) if wire.endswith(END[:size]))
            wire, self._undecided = wire[:certain], wire[certain:]
        if not wire:
            return b""
        skip, self._skip = self._skip, 0
        return with_crlf(_STUFFED_DOT.sub(b"\n", wire))[skip:]


def with_crlf(text: bytes) -> bytes:
    return text.replace(CRLF, b"\n").replace(b"\n", CRLF) if _BARE_LF.search(text) else text


def encode(*parts: bytes | memoryview) -> Iterator[bytes]:
    """The wire form of the joined parts, whose lines end in CRLF, in pieces of about PIECE bytes."""
    ready, line_starts = b"", True
    for part in parts:
        for start in range(0, len(part), PIECE):
            if len(ready) >= PIECE:
                yield ready
                ready = b""
            piece = bytes(part[start : start + PIECE])
            if line_starts and piece.startswith(b"."):
                ready += b"."
            ready += _LINE_WITH_DOT.sub(b"\n..", piece)
            line_starts = piece.endswith(b"\n")
    yield ready + (b".\r\n" if line_starts else END)
