"""Greeting a listener or a next hop in its own protocol, without sending any mail. For `doctor`."""

import socket

from milter.config import Address
from milter.servers.milter import wire

SECONDS = 5

# For each protocol: what to say, and how the answer starts.
_GREETINGS = {
    "milter": (wire.packet(b"O", wire.OPTIONS.pack(wire.VERSION, 0x1FF, 0)), b"\0\0\0"),
    "spamd": (b"PING SPAMC/1.5\r\n\r\n", b"SPAMD/"),
    "metrics": (b"GET /metrics HTTP/1.0\r\n\r\n", b"HTTP/1."),
}


def greet(protocol: str, address: Address) -> str:
    """The first line that the server says. Raises `OSError` if it is away or speaks something else."""
    with _connect(address) as peer, peer.makefile("rb") as reader:
        if protocol not in ("smtp", "lmtp"):
            greeting, start = _GREETINGS[protocol]
            peer.sendall(greeting)
            if (answer := reader.read(len(start))) != start:
                raise OSError(f"it answers {answer!r}")
            return ""

        def reply(code: bytes) -> str:
            line = reader.readline(1000)
            while line[3:4] == b"-":
                line = reader.readline(1000)
            if not line.startswith(code):
                raise OSError(f"it answers {line.strip()[:100]!r}" if line else "it hangs up")
            return line.decode(errors="replace").strip()

        banner = reply(b"220")
        peer.sendall(b"%s localhost\r\n" % (b"LHLO" if protocol == "lmtp" else b"EHLO"))
        reply(b"250")
        peer.sendall(b"QUIT\r\n")
        return banner


def _connect(address: Address) -> socket.socket:
    if not address.path:
        return socket.create_connection((address.host, address.port), SECONDS)
    peer = socket.socket(socket.AF_UNIX)
    peer.settimeout(SECONDS)
    try:
        peer.connect(str(address.path))
    except OSError:
        peer.close()
        raise
    return peer
