"""Carries a milter conversation over a socket. On nonsense it hangs up, and the mail server defers."""

import contextlib
import socket

from milter.servers.connection import Connection
from milter.servers.milter.conversation import Conversation
from milter.servers.milter.wire import ProtocolError
from milter.servers.service import Session, log


class MilterConnection(Connection):
    interface = "milter"

    def start(self, session: Session) -> None:
        self._conversation = Conversation(session)

    def data_received(self, data: bytes) -> None:
        try:
            replies = self._conversation.receive(data)
        except ProtocolError as error:
            log.warning("milter: %s; hanging up", error)
            self.transport.abort()
            return
        if replies:
            self.transport.write(replies)
        if self._conversation.over:
            self.transport.close()
        elif not replies:
            self._acknowledge()
            self.take_turns(data)

    def _acknowledge(self) -> None:
        """With no reply to ride on, our ACK would wait 40 ms, and the mail server's next write with it."""
        connection = self.transport.get_extra_info("socket")
        if connection.family != socket.AF_UNIX and hasattr(socket, "TCP_QUICKACK"):
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
