"""The commands of SMTP and LMTP. MAIL, RCPT and the message get the next hop's own replies.

Each client has a connection to the next hop to itself, from its greeting on. Commands that the client
pipelines are pipelined onwards. When the next hop fails, the rest of the transaction gets 451.
"""

from aiosmtpd.smtp import syntax

from milter.config import ProxySettings
from milter.servers.proxy.connection import SmtpConnection
from milter.servers.proxy.delivery import deliver_lmtp, deliver_smtp
from milter.servers.proxy.envelope import Command, Envelope, extensions, forwarded_attributes
from milter.servers.proxy.next_hop import FAILED, NextHop, accepted
from milter.servers.proxy.pool import ConnectionPool
from milter.servers.service import Refused, Service

MAX_RECIPIENTS = 1000  # Postfix's default; the client sends the rest in another transaction
VERBS = ("XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "VRFY", "HELP", "QUIT")
OK = b"250 2.0.0 Ok"


class Proxy(SmtpConnection):
    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._pool: ConnectionPool = service.shared.setdefault(self.interface, ConnectionPool())
        self._hop: NextHop | None = None
        self._name = ""
        self._forwarded: dict[str, str] = {}
        self._mail: Envelope | None = None
        self._unasked: list[Command] = []  # MAIL and RCPT that the next hop has not seen yet
        self._try_later = b""  # why MAIL failed for now: what is pipelined behind it must not get a 5xx

    @property
    def _settings(self) -> ProxySettings:
        settings: ProxySettings = getattr(self.client.settings, self.interface)
        return settings

    async def _greet(self, name: str | None, extended: bool = True) -> None:
        if not (name and name.isprintable()):
            return await self.push(b"501 5.5.4 Expected a host name")
        await self._reset()
        self._name = name
        hop = await self._connect(may_reuse=True)
        offers = extensions(None if hop.failure else hop.offers, self.client.settings.limits.message_bytes)
        *lines, last = [self.hostname, *offers] if extended else [self.hostname]
        return await self.push("".join([*(f"250-{line}\r\n" for line in lines), f"250 {last}"]).encode())

    async def _connect(self, may_reuse: bool = False) -> NextHop:
        if self._hop:
            self._hop.close()
        if may_reuse and (pooled := self._pool.take(self._settings.relay, self._name)):
            self._hop, pooled.session = pooled, self.client
        else:
            self._hop = NextHop(self._settings.relay, self._name, self.client, lmtp=self.interface == "lmtp")
            await self._hop.connect()
        return self._hop

    @syntax("XFORWARD name=value...")
    async def smtp_XFORWARD(self, arg: str | None) -> None:
        await self.settle()
        if self._mail:
            return await self.push(b"503 5.5.1 XFORWARD must come before MAIL")
        if not (arg and _is_one_line(arg) and (attributes := forwarded_attributes(arg))):
            return await self.push(b"501 5.5.4 Syntax: XFORWARD name=value...")
        self._forwarded |= attributes
        return await self.push(OK)

    @syntax("MAIL FROM:<address>", extended=" [parameters]")
    async def smtp_MAIL(self, arg: str | None) -> None:
        await self.settle()
        if not self._hop or self._mail:
            return await self.push(b"503 5.5.1 Nested MAIL" if self._mail else b"503 5.5.1 Greet first")
        if not (arg and _is_one_line(arg)):
            return await self.push(b"501 5.5.4 Syntax: MAIL FROM:<address>")
        self.client.release()  # takes up reloaded settings
        sender, self._try_later = Command.parse(f"MAIL {arg}"), b""
        try:
            self.client.hold(sender.declared_size)  # refuses early what would be refused after DATA
        except Refused as refused:
            reply = refused.smtp_reply.encode()
            self._end_transaction(reply)
            return await self.push(reply)
        self.client.hold()
        if self._hop.failure or self._hop.address != self._settings.relay:
            await self._connect()
        self._mail = Envelope(self._name, self._forwarded, sender)
        self._unasked.append(sender)
        return await self.next_command()

    @syntax("RCPT TO:<address>", extended=" [parameters]")
    async def smtp_RCPT(self, arg: str | None) -> None:
        if not self._mail:
            return await self.push(self._try_later or b"503 5.5.1 MAIL must come first")
        if not (arg and _is_one_line(arg)):
            return await self.push(b"501 5.5.4 Syntax: RCPT TO:<address>")
        if len(self._mail.recipients) + len(self._unasked) >= MAX_RECIPIENTS:
            await self.settle()
            if not self._mail or len(self._mail.recipients) >= MAX_RECIPIENTS:
                return await self.push(b"452 4.5.3 Too many recipients")
        self._unasked.append(Command.parse(f"RCPT {arg}"))
        return await self.next_command()

    async def settle(self) -> None:
        if not (self._unasked and self._mail and self._hop):
            return
        commands, self._unasked = self._unasked, []
        mail, hop = self._mail, self._hop
        if commands[0] is not mail.sender:
            replies = await hop.ask([command.line_for(hop.offers) for command in commands])
        elif not accepted((replies := await self._begin(hop, mail, commands))[0]):
            self._end_transaction(replies[0])
            self.replies += replies[:1] * len(replies)
            return
        for command, reply in zip(commands, replies, strict=True):
            if accepted(reply) and command is not mail.sender:
                mail.recipients.append(command)
        self.replies += replies

    async def _begin(self, hop: NextHop, mail: Envelope, commands: list[Command]) -> list[bytes]:
        replies = await hop.begin(mail, commands)
        if replies[0] == FAILED and hop.transactions > 1:  # a server may end a used connection at any time
            replies = await (await self._connect()).begin(mail, commands)
        return replies

    @syntax("DATA")
    async def smtp_DATA(self, arg: str | None) -> None:
        await self.settle()
        mail, hop = self._mail, self._hop
        if not (mail and hop):
            return await self.push(self._try_later or b"503 5.5.1 MAIL must come first")
        if not mail.recipients:
            return await self.push(FAILED if hop.failure else b"503 5.5.1 No valid recipients")
        if arg:
            return await self.push(b"501 5.5.4 Syntax: DATA")
        self.replies.append(b"354 End data with <CR><LF>.<CR><LF>")
        self.replies += await self._deliver(hop, mail, await self.read_message())
        self._end_transaction()
        if self.service.draining:  # now, or a client that pipelines could start one message after another
            return self.client.end("shutting down, try again later")
        return await self.next_command()

    async def _deliver(self, hop: NextHop, mail: Envelope, message: bytearray | Refused) -> list[bytes]:
        raise NotImplementedError

    @syntax("RSET")
    async def smtp_RSET(self, arg: str | None) -> None:
        await self._reset()
        await self.push(OK)

    @syntax("VRFY address")
    async def smtp_VRFY(self, arg: str | None) -> None:
        await self.push(b"252 2.0.0 Cannot verify, but will try to deliver")

    @syntax("QUIT")
    async def smtp_QUIT(self, arg: str | None) -> None:
        await self.settle()
        self.finish(b"221 2.0.0 Bye")

    async def _reset(self) -> None:
        await self.settle()
        self._end_transaction()

    def _end_transaction(self, refusal: bytes = b"") -> None:
        self._mail, self._forwarded = None, {}
        self._try_later = refusal if refusal.startswith(b"4") else b""
        self.client.release()

    def hang_up(self, reason: str) -> None:
        if self._hop and self._hop.is_awaited:
            self.client.relay_failed(f"{self._hop.address}: no reply in time")
            self.replies.append(FAILED)
        super().hang_up(reason)

    async def _handle_client(self) -> None:
        try:
            await super()._handle_client()
        finally:
            if self._hop:
                self._pool.give_back(self._hop)


class SmtpProxy(Proxy):
    interface = "smtp"
    verbs = ("EHLO", "HELO", *VERBS)

    @syntax("EHLO hostname")
    async def smtp_EHLO(self, hostname: str | None) -> None:
        await self._greet(hostname)

    @syntax("HELO hostname")
    async def smtp_HELO(self, hostname: str | None) -> None:
        await self._greet(hostname, extended=False)

    async def _deliver(self, hop: NextHop, mail: Envelope, message: bytearray | Refused) -> list[bytes]:
        if isinstance(message, Refused):
            return [message.smtp_reply.encode()]
        return await deliver_smtp(self.client, hop, mail, message, self._settings.reject_score)


class LmtpProxy(Proxy):
    interface = "lmtp"
    verbs = ("LHLO", *VERBS)

    @syntax("LHLO hostname")
    async def smtp_LHLO(self, hostname: str | None) -> None:
        await self._greet(hostname)

    async def _deliver(self, hop: NextHop, mail: Envelope, message: bytearray | Refused) -> list[bytes]:
        if isinstance(message, Refused):
            return [message.smtp_reply.encode()] * len(mail.recipients)
        return await deliver_lmtp(self.client, hop, mail, message)


def _is_one_line(argument: str) -> bool:
    """Whether every next hop will see one command in it."""
    return "\r" not in argument and "\0" not in argument
