"""What the milter's and spamd's connections have in common: a session, and flow control."""

import asyncio
from typing import ClassVar, cast

from milter.servers.service import Refused, Service, Session

LARGE_READ = 128 * 1024


class Connection(asyncio.Protocol):
    interface: ClassVar[str]

    def __init__(self, service: Service) -> None:
        self.service = service
        self.session: Session | None = None  # stays None for a client that is refused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        try:
            self.session = self.service.open(self.interface, transport, self.hang_up)
        except Refused as refused:
            self.hang_up(str(refused))
        else:
            self.start(self.session)

    def start(self, session: Session) -> None:
        """The client has been admitted."""

    def hang_up(self, reason: str) -> None:
        """End the connection, even if the client does not read."""
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.session:
            self.session.close()

    def take_turns(self, data: bytes) -> None:
        """After a large read, let the other connections go first: uvloop would read up to 8 MB on end."""
        if len(data) >= LARGE_READ and not self.transport.get_write_buffer_size():
            self.transport.pause_reading()
            asyncio.get_running_loop().call_soon(self.transport.resume_reading)

    def pause_writing(self) -> None:
        """A client that does not read our replies must not make them pile up."""
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.transport.resume_reading()
