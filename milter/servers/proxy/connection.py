"""The client's connection: aiosmtpd's command loop, without the ways in which it loses mail.

Stock aiosmtpd cancels a relay when the client closes its half, answers our own errors with 500, cuts
off a slow DATA, and reads it line by line. Here an error of ours is a 421, and the limits and the
idle time are the service's.

This relies on private names, hence aiosmtpd's pinned version. tests/servers/proxy/test_aiosmtpd.py has a
test for each:

    _handle_client      the command loop, which we wrap to clean up after it
    _handler_coroutine  the task that runs that loop, which we cancel to hang up
    _reader, _writer    the connection's streams, which we feed, read and drain
    _reader._buffer     asyncio's unread bytes, where we look for pipelined commands and put some back
    _reset_timeout      starts its idle timer, which we switch off
"""

import asyncio
import logging
import socket
from collections import defaultdict
from contextlib import suppress
from typing import ClassVar

from aiosmtpd.smtp import SMTP

from milter.errors import describe, printable
from milter.servers.proxy.data import CRLF, PIECE, DataDecoder
from milter.servers.service import Refused, Service, log

MAX_COMMAND = 4096  # twice Postfix's line_length_limit
BATCH = 100  # pipelined commands that are answered before other connections get a turn


class _NoHooks:
    def __dir__(self) -> list[str]:
        return []


class SmtpConnection(SMTP):
    """A subclass answers each of its `verbs` in a method `smtp_VERB`."""

    interface: ClassVar[str]
    verbs: ClassVar[tuple[str, ...]]

    line_length_limit = PIECE // 2  # the stream reader stops reading when it holds twice this
    command_size_limit = MAX_COMMAND
    transport: asyncio.Transport | None

    def __init__(self, service: Service) -> None:
        logging.getLogger("mail.log").disabled = True  # aiosmtpd logs what clients say, unescaped
        self.command_size_limits = defaultdict(lambda: MAX_COMMAND)
        super().__init__(
            _NoHooks(),
            enable_SMTPUTF8=True,
            hostname=socket.gethostname(),
            ident=f"{'LMTP' if self.interface == 'lmtp' else 'ESMTP'} nbmilter",
            loop=asyncio.get_running_loop(),
        )
        self.service = service
        self.replies: list[bytes] = []  # not yet sent (RFC 2920, 3.2)
        self._commands_read = 0

    def __dir__(self) -> list[str]:
        """aiosmtpd serves the verbs that it finds here, and is slow to search the full list."""
        return [f"smtp_{verb}" for verb in self.verbs]

    async def settle(self) -> None:
        """Add the replies that are still owed for earlier commands."""

    def hang_up(self, reason: str) -> None:
        """The service ends the session."""
        self.finish(f"421 4.3.2 {reason}".encode())
        if self._handler_coroutine:
            self._handler_coroutine.cancel()

    def finish(self, *goodbye: bytes) -> None:
        """Send what there is and close, which ends aiosmtpd's loop."""
        self.replies += goodbye
        self.flush()
        if transport := self.transport:
            self.transport = None
            if transport.get_write_buffer_size():  # it is not reading, and `close` would wait for it
                transport.abort()
            transport.close()

    def flush(self) -> None:
        if self.replies and self.transport and not self.transport.is_closing():
            self.transport.write(CRLF.join(self.replies) + CRLF)
        self.replies.clear()

    async def push(self, status: str | bytes) -> None:
        """Reply to the present command. Our own replies are bytes."""
        await self.settle()
        if isinstance(status, str):  # aiosmtpd's own words, which may quote the client
            status = printable(status[:500]).encode()
            if status.startswith(b"502"):  # its goodbye, after which it would serve what is already here
                self.finish(b"421 4.7.0 Too many unknown commands")
                raise ConnectionResetError
        self.replies.append(status)
        await self.next_command()

    async def next_command(self) -> None:
        """Answer all commands so far, unless another is here already."""
        self._commands_read += 1
        pause = self._commands_read % BATCH == 0
        if pause or b"\n" not in self._unread:
            await self.settle()
            self.flush()
            if self.transport and self.transport.get_write_buffer_size():
                await self._writer.drain()
            if pause:
                await asyncio.sleep(0)

    async def read_message(self) -> bytearray | Refused:
        """Read to the final dot. Past a limit the rest is read too, but nothing is kept."""
        self.flush()
        decoder, message = DataDecoder(), bytearray()
        refusal = None
        while decoder.rest is None:
            if not (chunk := await self._reader.read(PIECE)):
                raise EOFError
            content = decoder.feed(chunk)
            if not refusal:
                try:
                    self.client.hold(len(message) + len(content))
                    message += content
                except Refused as refused:
                    refusal = refused.with_traceback(None)
                    message.clear()
            if len(chunk) == PIECE:
                await asyncio.sleep(0)
        self._unread[:0] = decoder.rest
        try:
            self.client.check_headers(message)
        except Refused as refused:
            refusal = refused.with_traceback(None)
        return refusal or message

    @property
    def _unread(self) -> bytearray:
        return self._reader._buffer  # type: ignore[attr-defined, no-any-return]

    async def handle_exception(self, error: Exception) -> str:
        """After a fault of ours the state is unknown, so the session ends and the client tries again."""
        if isinstance(error, EOFError | ConnectionError):
            self.finish()
        else:
            log.error("%s: internal error: %s", self.interface, describe(error))
            self.finish(b"421 4.3.0 Internal error, try again later")
        return ""  # aiosmtpd pushes this, but the connection is closed

    async def _handle_client(self) -> None:
        try:
            with suppress(ConnectionError):
                await super()._handle_client()
        finally:
            self.client.close()
            self.finish()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        try:
            self.client = self.service.open(self.interface, transport, self.hang_up)
        except Refused as refused:
            self.transport = transport
            self.hang_up(str(refused))
        else:
            super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.client.touch()
        self._reader.feed_data(data)

    def eof_received(self) -> bool:
        """The client has said all it will, but may still be listening."""
        self._reader.feed_eof()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        """A relay in progress goes on, so that its outcome is known and logged."""
        self.transport = None
        asyncio.StreamReaderProtocol.connection_lost(self, None)

    def _reset_timeout(self, duration: float | None = None) -> None:
        """The service keeps the idle time."""
