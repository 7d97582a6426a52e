"""Reading a spamd request (spamd/PROTOCOL in SpamAssassin's source): bytes in, no sockets.

A request is `VERB SPAMC/1.5`, headers, a blank line and a message. Nonsense raises `BadRequest`.
"""

import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

MAX_HEAD = 8192
_INFLATE_STEP = 1024 * 1024
_FIRST_LINE = re.compile(
    rb"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/(\d)\.(\d)\r?\n"
)
_BLANK_LINE = re.compile(rb"\n\r?\n")


class BadRequest(Exception):
    """The text says what is wrong, and quotes nothing from the client."""


class Request(NamedTuple):
    verb: str
    version: tuple[int, int]
    headers: dict[str, str]  # names in lower case
    message: bytearray


class RequestReader:
    def __init__(self, hold: Callable[[int], None]) -> None:
        """`hold` is told the message's size as it grows, and may raise to stop the reading."""
        self._hold = hold
        self._head = b""
        self._request: Request | None = None
        self._left: int | None = None  # bytes still to come; None: up to the end of the input
        self._inflater: zlib._Decompress | None = None

    def feed(self, data: bytes) -> Request | None:
        """The request, once it is whole."""
        if not self._request:
            data = self._read_head(data)
            if not self._request:
                return None
        if self._left is not None:
            data = data[: self._left]
            self._left -= len(data)
        self._append(self._request.message, data)
        return self.finish() if self._left == 0 else None

    def finish(self) -> Request:
        """The client has sent all that it will."""
        if not self._request or self._left or (self._inflater and not self._inflater.eof):
            raise BadRequest("the request is cut short")
        return self._request

    def _read_head(self, data: bytes) -> bytes:
        """Returns what follows the head."""
        self._head = head = self._head + data
        first = _FIRST_LINE.match(head)
        if not first and b"\n" in head[:MAX_HEAD]:
            raise BadRequest("the first line is not a spamd request")
        if first and first[1] in (b"PING", b"SKIP"):  # spamd waits for no more of these
            self._request, self._left = Request(first[1].decode(), (1, 5), {}, bytearray()), 0
            return b""
        blank = _BLANK_LINE.search(head, 0, MAX_HEAD)
        if not (first and blank):
            if len(head) >= MAX_HEAD:
                raise BadRequest(f"the request's headers are over {MAX_HEAD} bytes")
            return b""
        headers = _parse_headers(head[first.end() : blank.start()])
        self._expect_message(headers)
        self._request = Request(first[1].decode(), (int(first[2]), int(first[3])), headers, bytearray())
        self._head = b""
        return head[blank.end() :]

    def _expect_message(self, headers: dict[str, str]) -> None:
        if "compress" in headers:
            if headers["compress"].lower() != "zlib":
                raise BadRequest("only zlib compression is known")
            self._inflater = zlib.decompressobj()
        if "content-length" in headers:
            if not re.fullmatch(r"[0-9]{1,18}", headers["content-length"]):
                raise BadRequest("Content-length is not a number")
            self._left = int(headers["content-length"])
            self._hold(self._left)  # refuse at once what would not fit

    def _append(self, message: bytearray, data: bytes) -> None:
        if not self._inflater:
            message += data
            self._hold(len(message))
            return
        try:
            while not self._inflater.eof and (piece := self._inflater.decompress(data, _INFLATE_STEP)):
                message += piece
                self._hold(len(message))
                data = self._inflater.unconsumed_tail
        except zlib.error:
            raise BadRequest("the message is not zlib data") from None


def _parse_headers(block: bytes) -> dict[str, str]:
    headers = {}
    for line in block.splitlines():
        name, colon, value = line.decode(errors="replace").partition(":")
        if not colon:
            raise BadRequest("a header has no colon")
        headers[name.strip().lower()] = value.strip()
    return headers
