"""A strict SMTP and LMTP server that records what it gets. It shares no code with the proxy."""

import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass, field

EVERYTHING = (
    "PIPELINING",
    "8BITMIME",
    "SMTPUTF8",
    "SIZE",
    "DSN",
    "ENHANCEDSTATUSCODES",
    "AUTH PLAIN",
    "XFORWARD NAME ADDR PORT HELO IDENT PROTO SOURCE",
)
HANG_UP = b""


@dataclass
class Delivery:
    sender: bytes  # the whole command, like each of the recipients
    recipients: list[bytes] = field(default_factory=list)
    content: bytes = b""


class NextHop(socketserver.ThreadingTCPServer):
    """Use it in a `with`. `script(line)` may give another reply than the usual one, or HANG_UP.

    The script also sees b"CONNECT" for the greeting and b"." for the end of a message.
    """

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, extensions=EVERYTHING, script=lambda line: None, port=0):
        super().__init__(("127.0.0.1", port), _Session)
        self.port = self.server_address[1]
        self.extensions, self.script = extensions, script
        self.commands, self.deliveries = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            self.answer(b"CONNECT", b"220 hop.example.test")
            self.converse()

    def answer(self, line, usual):
        """Whether the reply was positive."""
        scripted = self.server.script(line)
        if scripted == HANG_UP:
            raise ConnectionError
        self.wfile.write((scripted or usual) + b"\r\n")
        return (scripted or usual)[:1] in b"23"

    def converse(self):
        lmtp, mail = False, None
        for line in self.rfile:
            line = line.removesuffix(b"\r\n")
            self.server.commands.append(line)
            verb = line[:4].upper()
            if verb in (b"EHLO", b"LHLO"):
                lmtp, mail = verb == b"LHLO", None
                offers = "".join(
                    f"250-{offer}\r\n" for offer in ("hop.example.test", *self.server.extensions)
                )
                self.answer(line, offers.encode() + b"250 HELP")
            elif verb == b"MAIL" and not mail:
                mail = Delivery(line) if self.answer(line, b"250 2.1.0 Sender ok") else None
            elif verb == b"RCPT" and mail:
                if self.answer(line, b"250 2.1.5 Recipient ok"):
                    mail.recipients.append(line)
            elif verb == b"DATA" and mail and mail.recipients:
                if self.answer(line, b"354 Go on"):
                    mail.content = self.read_content()
                    self.server.deliveries.append(mail)
                    copies = len(mail.recipients) if lmtp else 1
                    self.answer(b".", b"\r\n".join([b"250 2.0.0 Ok: queued as HOP1"] * copies))
                    mail = None
            elif verb in (b"RSET", b"HELO", b"XFOR"):
                mail = None
                self.answer(line, b"250 2.0.0 Ok")
            elif verb == b"QUIT":
                self.answer(line, b"221 2.0.0 Bye")
                return
            else:
                self.answer(line, b"503 5.5.1 Out of order")

    def read_content(self):
        """Like the most gullible servers, this takes a bare LF for a line end."""
        lines = []
        for line in self.rfile:
            if line.rstrip(b"\r\n") == b".":
                return b"".join(lines)
            lines.append(line.removeprefix(b"."))
        raise ConnectionError
