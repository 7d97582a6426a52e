"""The connection to the next hop. It never raises: after any trouble, every reply is a 451.

A reply is the next hop's own bytes, without the last CRLF. Nothing that it says out of turn, or that
does not fit the question, can pass for success.
"""

import asyncio
import re
from collections import deque
from collections.abc import Iterator

from milter.config import Address
from milter.servers.proxy.data import CRLF
from milter.servers.proxy.envelope import Command, Envelope, Offers
from milter.servers.service import Session

GREETING_SECONDS = 30  # well within the 100 s that Postfix gives a before-queue filter
MAX_REPLY = 16 * 1024
GROUP = 20  # commands in one write, so that the replies fit in the window (RFC 2920, 3.1)
FAILED = b"451 4.4.1 The next mail server is not available, try again later"

_REPLY_LINE = re.compile(rb"[2-5][0-9][0-9](?:[ -][^\r]*)?")


def accepted(reply: bytes) -> bool:
    return reply.startswith(b"2")


class NextHop(asyncio.Protocol):
    """One connection, for one client's `session` at a time. It is over once there is a `failure`."""

    def __init__(self, address: Address, client_name: str, session: Session, lmtp: bool) -> None:
        self.address = address
        self.client_name = client_name
        self.offers: Offers = {}
        self.transactions = 0
        self.failure = ""
        self.session = session
        self._lmtp = lmtp
        self._loop = asyncio.get_running_loop()  # asking for it costs a system call
        self._transport: asyncio.Transport | None = None
        self._partial_line = b""
        self._partial_reply = b""
        self._replies: deque[bytes] = deque()
        self._owed = 1  # replies that are due: the greeting is the first
        self._congested = False
        self._in_transaction = False
        self._logged = False
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_awaited(self) -> bool:
        return self._waiter is not None

    @property
    def is_clean(self) -> bool:
        """Whether it is as if just greeted. XFORWARD's attributes end with their transaction."""
        return not (self.failure or self._owed or self._replies or self._in_transaction)

    async def connect(self) -> None:
        """Connect and greet under the client's name."""
        loop, address = self._loop, self.address
        try:
            async with asyncio.timeout(min(GREETING_SECONDS, self.session.settings.limits.idle_seconds / 2)):
                if address.path:
                    await loop.create_unix_connection(lambda: self, str(address.path))
                else:
                    await loop.create_connection(lambda: self, address.host, address.port)
                await self._greet(self.client_name)
        except TimeoutError:
            self._fail("no greeting in time")
        except OSError as error:
            self._fail(error.strerror or str(error))

    async def _greet(self, name: str) -> None:
        if accepted(reply := await self._reply()):
            [reply] = await self.ask([f"{'LHLO' if self._lmtp else 'EHLO'} {name}"])
            lines = reply.decode("ascii", "replace").upper().split("\r\n")[1:]
            self.offers = dict(line[4:].partition(" ")[::2] for line in lines)
            if reply.startswith(b"5") and not self._lmtp:
                [reply] = await self.ask([f"HELO {name}"])
        if not accepted(reply):
            self._fail(f"it greeted with {_quote(reply)}")

    async def begin(self, envelope: Envelope, commands: list[Command]) -> list[bytes]:
        """Start a transaction afresh. The replies to `commands`, of which MAIL is the first.

        XFORWARD only informs the next hop, so mail does not wait on its being accepted.
        """
        self.transactions += 1
        reset, self._in_transaction = self._in_transaction, True
        lines = [command.line_for(self.offers) for command in commands]
        replies = await self.ask(["RSET"] * reset + envelope.preamble(self.offers) + lines)
        if reset and not accepted(replies[0]):  # going on would add to the last message's recipients
            self._fail(f"it refused RSET with {_quote(replies[0])}")
            return [self._failed()] * len(commands)
        return replies[-len(commands) :]

    async def ask(self, commands: list[str]) -> list[bytes]:
        """A reply for each command, in as few round trips as the next hop allows."""
        replies = []
        step = GROUP if "PIPELINING" in self.offers else 1
        for start in range(0, len(commands), step):
            group = commands[start : start + step]
            self._write("\r\n".join([*group, ""]).encode("utf-8", "surrogateescape"), len(group))
            for _ in group:
                replies.append(await self._reply())
        return replies

    async def send(self, pieces: Iterator[bytes], recipients: int) -> list[bytes]:
        """Send DATA and the message's wire form. The final reply, or in LMTP one for each recipient."""
        count = recipients if self._lmtp else 1
        self._write(b"DATA\r\n", 1)
        if not (reply := await self._reply(positive=b"3")).startswith(b"3"):
            return [reply] * count
        piece = next(pieces)
        for following in pieces:
            self._write(piece, 0)
            piece = following
            await asyncio.sleep(0)
            while self._congested and not self.failure:
                await self._change()
        self._write(piece, count)
        self._in_transaction = False
        return [await self._reply() for _ in range(count)]

    def close(self) -> None:
        """In mid-message there has been no final dot, so the next hop drops what it has."""
        self._write(b"QUIT\r\n", 1)
        self._fail("closed")

    def _write(self, data: bytes, replies: int) -> None:
        if self._transport and not (self.failure or self._transport.is_closing()):
            self._owed += replies
            self._transport.write(data)

    async def _reply(self, positive: bytes = b"2") -> bytes:
        while not (self._replies or self.failure):
            await self._change()
        if self._replies:
            reply = self._replies.popleft()
            if reply.startswith((positive, b"4", b"5")):
                return reply
            self._replies.clear()
            self._fail(f"unfitting reply {_quote(reply)}")
        return self._failed()

    async def _change(self) -> None:
        self._waiter = self._loop.create_future()
        try:
            await self._waiter
        finally:
            self._waiter = None

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            if self._transport:
                self._transport.abort()
            self._wake()

    def _failed(self) -> bytes:
        """Trouble is logged when it first costs a reply: an idle connection that closes is none."""
        if not self._logged:
            self._logged = True
            self.session.relay_failed(f"{self.address}: {self.failure}")
        return FAILED

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self.session.touch()
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            line = line.rstrip(b"\r")
            # 421 is a goodbye. It is not passed on, since our client's connection can go on.
            if not (self._owed and _REPLY_LINE.fullmatch(line)) or line.startswith(b"421"):
                return self._fail(f"it said {_quote(line)}")
            if len(self._partial_reply) + len(line) > MAX_REPLY:
                return self._fail("its reply is too long")
            if line[3:4] == b"-":
                self._partial_reply += line + CRLF
            else:
                self._replies.append(self._partial_reply + line)
                self._partial_reply = b""
                self._owed -= 1
        if len(self._partial_line) > MAX_REPLY:
            self._fail("its reply is too long")
        return self._wake()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self.session.touch()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._fail(str(error or "it closed the connection"))


def _quote(reply: bytes) -> str:
    return repr(reply[:200].decode("ascii", "replace"))
