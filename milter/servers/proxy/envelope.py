"""What the proxy reads in commands, and how it fits them to the next hop. No sockets, and no failures.

Addresses are never parsed and written anew: what is not understood passes as it is, for the next hop
to judge.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

Offers = Mapping[str, str]  # a server's extensions, upper-case, with their arguments

# These are offered to the client only if the next hop has them. The client then downgrades, or keeps
# the duty of notifying the sender, exactly as it would without a proxy.
MIRRORED = ("8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES")
EXTENSION_OF = {
    "SIZE": "SIZE",
    "BODY": "8BITMIME",
    "SMTPUTF8": "SMTPUTF8",
    "AUTH": "AUTH",
    "RET": "DSN",
    "ENVID": "DSN",
    "NOTIFY": "DSN",
    "ORCPT": "DSN",
}
XFORWARD_NAMES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_QUOTED = r'"(?:\\.|[^"\\])*"'
_PATH = re.compile(rf'[^:]*+:\s*+(?:<((?:[^">]|{_QUOTED})*)>|((?:[^"\s]|{_QUOTED})*))', re.ASCII)
_PARAMETER = re.compile(r"\s*+([^\s=]++)\S*+", re.ASCII)
_SIZE = re.compile(r"\bSIZE=(\d{1,20})(?!\S)", re.ASCII | re.IGNORECASE)
_TOP_RECEIVED = re.compile(rb"Received:(?:.|\n[ \t])*", re.IGNORECASE)
_BY_AND_ID = re.compile(rb"\sby\s++(\S++)\s[^;]{0,200}?\sid\s++([\w.-]++)")


@dataclass(frozen=True, slots=True)
class Command:
    """MAIL or RCPT: `start + parameters` is the line as the client wrote it."""

    start: str
    address: str
    parameters: str

    @classmethod
    def parse(cls, line: str) -> "Command":
        if not (path := _PATH.match(line)):
            return cls(line, "", "")
        return cls(path[0], path[1] or path[2] or "", line[path.end() :])

    @property
    def declared_size(self) -> int:
        size = _SIZE.search(self.parameters)
        return int(size[1]) if size else 0

    def line_for(self, offers: Offers) -> str:
        """The line without the parameters of extensions that the next hop lacks.

        Postfix's smtpd_proxy_filter sends them whatever was offered, and they would earn a 555.
        """

        def keep(parameter: re.Match[str]) -> str:
            extension = EXTENSION_OF.get(parameter[1].upper())
            return parameter[0] if extension is None or extension in offers else ""

        return self.start + (self.parameters and _PARAMETER.sub(keep, self.parameters))


@dataclass(slots=True)
class Envelope:
    """A transaction so far. `forwarded` has XFORWARD's attributes; `recipients`, the accepted ones."""

    client_name: str
    forwarded: dict[str, str]
    sender: Command
    recipients: list[Command] = field(default_factory=list)

    def preamble(self, offers: Offers) -> list[str]:
        """The XFORWARD commands that go before MAIL: one, unless it would pass the limit of 512 bytes."""
        if not self.forwarded:
            return []
        known = offers.get("XFORWARD", "").split()
        attributes = [f"{name}={value}" for name, value in self.forwarded.items() if name in known]
        if len(joined := " ".join(attributes)) > 500:
            return [f"XFORWARD {attribute}" for attribute in attributes]
        return [f"XFORWARD {joined}"] if attributes else []

    def queue_id(self, message: bytearray) -> str:
        """The message's id in the client's queue; "" if the client has not queued it.

        XFORWARD gives it. Failing that, so does a top Received line that the client wrote itself.
        """
        if not (ident := self.forwarded.get("IDENT", "[")).startswith("["):  # as in [UNAVAILABLE]
            return ident
        received = _TOP_RECEIVED.match(message, 0, 2000)
        stamp = received and _BY_AND_ID.search(received[0])
        if stamp and stamp[1].decode("latin-1").lower() == self.client_name.lower():
            return stamp[2].decode()
        return ""


def forwarded_attributes(argument: str) -> dict[str, str] | None:
    """The attributes of an XFORWARD command, or None if it is malformed."""
    triples = [attribute.partition("=") for attribute in argument.split()]
    if triples and all(equals and name.upper() in XFORWARD_NAMES for name, equals, _ in triples):
        return {name.upper(): value for name, _, value in triples}
    return None


def extensions(offers: Offers | None, size_limit: int) -> list[str]:
    """What we offer in front of a next hop with `offers`.

    One that is down (None) is taken to have everything, or the client would bounce the mail that needs
    an extension, where it should try again later.
    """
    theirs = re.fullmatch(r"[1-9][0-9]{0,19}", offers.get("SIZE", "")) if offers else None
    return [
        "PIPELINING",
        f"SIZE {min(size_limit, int(theirs[0])) if theirs else size_limit}",
        *(name for name in MIRRORED if offers is None or name in offers),
        f"XFORWARD {' '.join(XFORWARD_NAMES)}",
    ]
