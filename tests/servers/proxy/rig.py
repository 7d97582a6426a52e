"""The proxy on a loopback port in this process, with a client that speaks raw bytes."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from functools import partial

import uvloop

from milter.config import Address, ProxySettings, Settings
from milter.scoring.verdict import Verdict
from milter.servers.proxy import lmtp_proxy, smtp_proxy
from milter.servers.service import Service
from tests.harness.next_hop import NextHop
from tests.harness.wire import stuffed

HAM, SPAM = Verdict("ham", -3.0, 0.01), Verdict("spam", 9.0, 0.9999)
MESSAGE = b"Subject: Lunch\r\n\r\nNoon?\r\n"


class Opinions:
    """Stands for the model: a verdict for each user, and "" for the shared one."""

    def __init__(self, verdicts=()):
        self.by_user = dict(verdicts)

    def verdicts(self, extracts, users, naming):
        sole_users = [theirs[0] if len(theirs) == 1 else "" for theirs in users]
        return [self.by_user.get(user, self.by_user.get("", HAM)) for user in sole_users]


def header_lines(verdict):
    return "".join(f"{name}: {value}\r\n" for name, value in verdict.headers()).encode()


class Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.greeting = self.reply()

    def reply(self):
        """The next whole reply; b"" once the proxy has closed."""
        lines = [self.file.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.file.readline())
        return b"".join(lines).removesuffix(b"\r\n")

    def say(self, *commands):
        """Send the commands in one write. Their replies."""
        self.socket.sendall(b"".join(command + b"\r\n" for command in commands))
        return [self.reply() for _ in commands]

    def codes(self, *commands):
        return [int(reply[:3]) for reply in self.say(*commands)]

    def begin(self, recipients=(b"a@x.test",), sender=b"<s@x.test>"):
        recipients = [b"RCPT TO:<%b>" % recipient for recipient in recipients]
        assert self.codes(b"MAIL FROM:" + sender, *recipients, b"DATA")[-1] == 354

    def send(self, message=MESSAGE, **envelope):
        """The first reply to the message."""
        self.begin(**envelope)
        self.socket.sendall(stuffed(message))
        return self.reply()

    def close(self):
        self.file.close()
        self.socket.close()


class Rig:
    def __init__(self, interface, hop, service, loop):
        self.interface, self.hop, self.service, self.loop = interface, hop, service, loop
        factory = partial(lmtp_proxy if interface == "lmtp" else smtp_proxy, service)
        self.server = self.wait(loop.create_server(factory, "127.0.0.1", 0))
        self.port = self.server.sockets[0].getsockname()[1]
        self.clients = []

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(20)

    def connect(self, greet=True):
        self.clients.append(client := Client(self.port))
        if greet:
            [client.offers] = client.say(b"LHLO mx.test" if self.interface == "lmtp" else b"EHLO mx.test")
        return client

    def sweep(self):
        self.loop.call_soon_threadsafe(self.service.sweep)

    async def close(self):
        self.server.close()
        for client in self.clients:
            client.close()
        for session in list(self.service.sessions):
            session.end("over")
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


@contextmanager
def running(interface="smtp", verdicts=(), reject_score=None, relay=None, settings=(), **hop_options):
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with NextHop(**hop_options) as hop:
        relay = Address(relay or f"127.0.0.1:{hop.port}")
        listener = ProxySettings(Address("127.0.0.1:1"), relay=relay, reject_score=reject_score)
        service = Service(Settings(**{interface: listener}, **dict(settings)), model=Opinions(verdicts))
        rig = Rig(interface, hop, service, loop)
        try:
            yield rig
        finally:
            rig.wait(rig.close())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
