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
        self._socket = self.transport.get_extra_info("socket")
        self._delays_acks = self._socket.family != socket.AF_UNIX and hasattr(socket, "TCP_QUICKACK")

    def data_received(self, data: bytes) -> None:
        try:
            replies = self._conversation.receive(data)
        except ProtocolError as error:
            log.warning("milter: %s; hanging up", error)
            self.transport.abort()
            return
        if replies:
            self.transport.write(replies)
        elif self._delays_acks:
            # With no reply to ride on, our ACK would wait 40 ms, and the mail server's next write with it.
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if self._conversation.over:
            self.transport.close()
