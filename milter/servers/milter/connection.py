"""Carries a milter conversation over a socket. On nonsense it hangs up, and the mail server defers."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from functools import partial

from milter.scoring.judge import Decision
from milter.servers.connection import Connection
from milter.servers.milter.conversation import Conversation
from milter.servers.milter.wire import ProtocolError
from milter.servers.service import Session, log


class MilterConnection(Connection):
    interface = "milter"
    _deciding: asyncio.Future[Decision] | None = None
    _client_is_done = False

    def start(self, session: Session) -> None:
        self._session = session
        self._conversation = Conversation(session)

    def data_received(self, data: bytes) -> None:
        if not self._advance(partial(self._conversation.receive, data)):
            self._acknowledge()
            self.take_turns(data)

    def _on_decision(self, deciding: asyncio.Future[Decision]) -> None:
        self._deciding = None
        if not self.transport.is_closing():
            self._advance(partial(self._conversation.answer, deciding.result()))

    def _advance(self, step: Callable[[], bytes]) -> bool:
        """Take a step of the conversation. Returns whether the mail server hears from us, now or soon."""
        try:
            replies = step()
        except ProtocolError as error:
            log.warning("milter: %s; hanging up", error)
            self.transport.abort()
            return True
        if replies:
            self.transport.write(replies)
        if question := self._conversation.question:
            if not self._deciding:
                self._deciding = self.service.decide_soon(self._session, question)
                self._deciding.add_done_callback(self._on_decision)
        elif self._conversation.over or self._client_is_done:
            self.transport.close()
        return bool(replies or question) or self.transport.is_closing()

    def eof_received(self) -> bool:
        """A client that has said all it will still gets the answers that it is owed."""
        self._client_is_done = True
        return self._deciding is not None

    def _acknowledge(self) -> None:
        """With no reply to ride on, our ACK would wait 40 ms, and the mail server's next write with it."""
        connection = self.transport.get_extra_info("socket")
        if connection.family != socket.AF_UNIX and hasattr(socket, "TCP_QUICKACK"):
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
