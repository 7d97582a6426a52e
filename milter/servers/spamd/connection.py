"""One spamd connection: one request, one reply.

After an error, what the client still sends is read and dropped; closing at once would reset the
connection and could take the reply with it.
"""

import asyncio
import os

from milter.scoring.judge import Incoming
from milter.servers.connection import Connection
from milter.servers.service import Refused, Session, TooLarge, log
from milter.servers.spamd import replies
from milter.servers.spamd.request import BadRequest, Request, RequestReader
from milter.servers.spamd.tell import tell

LINGER_SECONDS = 5


class SpamdConnection(Connection):
    interface = "spamd"
    _reader: RequestReader | None = None  # None once the request has been read or refused
    _pending: asyncio.Task[None] | asyncio.TimerHandle | None = None  # a TELL, or the end of lingering

    def start(self, session: Session) -> None:
        self._session = session
        self._reader = RequestReader(session.hold)

    def data_received(self, data: bytes) -> None:
        if self._reader:
            self._session.touch()
            self._session.busy = True
            self._read(self._reader, data)
        self.take_turns(data)

    def eof_received(self) -> bool:
        if self._reader and self._session.busy:
            self._read(self._reader, None)
        return isinstance(self._pending, asyncio.Task)  # spamc half-closes, and then waits

    def _read(self, reader: RequestReader, data: bytes | None) -> None:
        try:
            request = reader.finish() if data is None else reader.feed(data)
            if request and request.verb in ("PROCESS", "HEADERS"):
                self._session.check_headers(request.message)
        except BadRequest as error:
            log.warning("spamd: %s", error)
            self._fail(os.EX_PROTOCOL, str(error))
        except Refused as refused:
            self._fail(os.EX_DATAERR if isinstance(refused, TooLarge) else os.EX_TEMPFAIL, str(refused))
        else:
            if request:
                self._reader = None
                self._answer(request)

    def _answer(self, request: Request) -> None:
        session = self._session
        if request.verb == "TELL":
            self._pending = asyncio.create_task(self._tell(request))
        elif request.verb in ("PING", "SKIP"):
            self._linger(replies.PONG if request.verb == "PING" else b"")
        else:
            decision = session.decide(Incoming(request.message, [request.headers.get("user", "")]))
            session.report([decision], len(request.message), request.headers.get("queue-id", ""))
            self.transport.writelines(replies.scored(request, decision))
            self.transport.close()

    async def _tell(self, request: Request) -> None:
        try:
            reply = await tell(request, self._session)
            if not self.transport.is_closing():
                self.transport.write(reply)
        finally:
            self.transport.close()

    def _fail(self, status: int, reason: str) -> None:
        self._reader = None
        self._linger(replies.error(status, reason))

    def _linger(self, reply: bytes) -> None:
        self.transport.write(reply)
        self.transport.write_eof()
        self._pending = asyncio.get_running_loop().call_later(LINGER_SECONDS, self.transport.abort)

    def hang_up(self, reason: str) -> None:
        if self._reader or not self.session:
            self._fail(os.EX_TEMPFAIL, reason)
        else:
            super().hang_up(reason)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._pending:
            self._pending.cancel()
        super().connection_lost(exc)
