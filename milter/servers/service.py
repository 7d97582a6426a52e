"""What every connection is given: the settings, verdicts, the limits and an orderly end.

A protocol calls `Service.open` when a client connects and `Session.close` when it has gone. A limit
raises `Refused`, which the protocol puts in its own words. Nothing here waits, so no two connections
can wait for each other.
"""

import asyncio
import ipaddress
import logging
import time
from collections.abc import Callable
from typing import Any

from milter.config import Settings, Sources
from milter.errors import printable
from milter.scoring.judge import judge
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict
from milter.servers.tally import Tally

log = logging.getLogger("nbmilter")

# A message this small is taken however full the memory is, so large ones cannot starve ordinary mail.
SMALL_MESSAGE = 64 * 1024
GATHERING_TURNS = 8  # of the event loop: the most that a message waits for others to be scored with it
REJECTED = "550 5.7.1 Message rejected as spam"


class Refused(Exception):
    """A limit was reached, and the client should try later. The text is one ASCII line for the client."""

    code = "452 4.3.1"

    @property
    def smtp_reply(self) -> str:
        return f"{self.code} {self}"


class TooLarge(Refused):
    """The message is over the size limit, so trying later will not help."""

    code = "552 5.3.4"


class Service:
    """One worker's state. The daemon replaces `settings` on a reload and `model` after training."""

    def __init__(
        self,
        settings: Settings,
        model: Model | None = None,
        tally: Tally | None = None,
        sources: Sources | None = None,
        log_message: Callable[[str], None] = log.info,
    ) -> None:
        self.settings = settings
        self.sources = sources or Sources()
        self.log_message = log_message
        self.model = model
        self.tally = tally or Tally()
        self.sessions: set[Session] = set()
        self.draining = False
        self.shared: dict[str, Any] = {}  # what a listener's connections have in common, by its name
        self.one_trainer = asyncio.Lock()  # held around a subprocess that learns, which is large
        self._gathered: list[tuple[Callable[[], Verdict], asyncio.Future[Verdict]]] = []

    def open(
        self, interface: str, transport: asyncio.BaseTransport, hang_up: Callable[[str], None]
    ) -> "Session":
        """Admit a client of the listener named `interface`, or raise `Refused`.

        `hang_up(reason)` must say goodbye and close the transport. It is called once at most: when the
        client has been idle too long, or between messages when the daemon is stopping.
        """
        session = Session(self, interface, hang_up)
        if not self.allows(interface, peer := transport.get_extra_info("peername")):
            raise session.refusal(Refused(f"client {peer[0]} is not in the allow list"))
        if self.tally.total("connections") >= self.settings.limits.connections:
            raise session.refusal(Refused("too many connections, try again later"))
        self.tally.add("connections")
        self.sessions.add(session)
        return session

    def allows(self, interface: str, peer: object) -> bool:
        """This machine may always connect; others must be in the listener's `allow`."""
        if not isinstance(peer, tuple) or peer[0] == "127.0.0.1":
            return True
        client = ipaddress.ip_address(peer[0])
        client = getattr(client, "ipv4_mapped", None) or client
        allowed = self.settings.listeners[interface].allow
        networks = (ipaddress.ip_network(text, strict=False) for text in allowed)
        return client.is_loopback or any(client in network for network in networks)

    def score_soon(self, score: Callable[[], Verdict]) -> asyncio.Future[Verdict]:
        """Run `score` in a row with other clients'. Each run finds the CPU's caches warm from the last."""
        loop = asyncio.get_running_loop()
        if not self._gathered:
            loop.call_soon(self._gather, loop, min(GATHERING_TURNS, len(self.sessions) - 1))
        self._gathered.append((score, verdict := loop.create_future()))
        return verdict

    def _gather(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if turns > 0:
            loop.call_soon(self._gather, loop, turns - 1)
            return
        gathered, self._gathered = self._gathered, []
        for score, verdict in gathered:
            if not verdict.cancelled():
                try:
                    verdict.set_result(score())
                except Exception as error:  # it is that client's, and the others still wait
                    verdict.set_exception(error)

    def sweep(self) -> None:
        """Hang up on idle clients and, when draining, on all that have no message in hand."""
        now, idle_seconds = time.monotonic(), self.settings.limits.idle_seconds
        for session in list(self.sessions):
            if now - session.active_at > idle_seconds * session.patience:
                session.end("idle for too long")
            elif self.draining and not session.busy:
                session.end("shutting down, try again later")


class Session:
    """One client's share of the service."""

    def __init__(self, service: Service, interface: str, hang_up: Callable[[str], None]) -> None:
        self.service = service
        self.interface = interface
        self.settings = service.settings  # a reload takes effect between messages
        self.active_at = time.monotonic()
        self.patience = 1  # it may be idle for this many times `idle_seconds`
        self.busy = False
        self._held = 0
        self._seconds = 0.0
        self._hang_up = hang_up

    def touch(self) -> None:
        """The client, or the next hop on its behalf, did something: start the idle time afresh."""
        self.active_at = time.monotonic()

    def hold(self, size: int = 0) -> None:
        """A message is in hand, and is now `size` bytes long. A stop waits until `release`.

        After `Refused`, drop what was read: its memory is counted as free, so that others can finish.
        """
        self.busy = True
        limits, tally = self.settings.limits, self.service.tally
        if size > limits.message_bytes:
            refusal: Refused = TooLarge(f"message is over the size limit of {limits.message_bytes} bytes")
        elif size > SMALL_MESSAGE and tally.total("bytes") + size - self._held > limits.memory_bytes:
            refusal = Refused("too much mail in memory, try again later")
        else:
            return self._count(size if size > SMALL_MESSAGE else 0)
        self._count(0)
        raise self.refusal(refusal)

    def release(self) -> None:
        """The message has been answered or given up."""
        self._count(0)
        self.busy = False
        self.settings = self.service.settings
        if self.service.draining:
            asyncio.get_running_loop().call_soon(self.service.sweep)

    def score(self, raw: bytes | bytearray, *recipients: str) -> Verdict:
        """The verdict: personal if the recipients are all one user, else shared. Never raises."""
        started = time.perf_counter()
        alone = len(recipients) == 1 or len(set(map(self.settings.user, recipients))) == 1
        recipient = recipients[0] if alone else ""
        verdict = judge(self.service.model, raw, self.settings, recipient)
        seconds = time.perf_counter() - started
        self._seconds += seconds
        if self.settings.metrics:
            self.service.tally.add_verdict(self.interface, verdict.kind, seconds)
        return verdict

    def report(self, verdict: Verdict, size: int, queue_id: str = "", outcome: str = "") -> None:
        """The message's one log line. Its time is that spent scoring since the last line."""
        line = (
            f"{queue_id[:64] or 'NOQUEUE'}: interface={self.interface} verdict={verdict.kind}"
            f" score={verdict.shown_score} size={size} time={self._seconds * 1000:.1f}ms {outcome}"
        )
        self._seconds = 0.0
        self.service.log_message(printable(line.rstrip()))

    def relay_failed(self, reason: str) -> None:
        """Log and count that the next hop could not be reached, or broke off."""
        self.service.tally.add((self.interface, "relay failure"))
        log.warning("%s: relay failed: %s", self.interface, printable(reason))

    def refusal(self, refused: Refused) -> Refused:
        """Log and count a refusal, and hand it back to be raised."""
        self.service.tally.add((self.interface, "refusal"))
        log.warning("%s: refused: %s", self.interface, refused)
        return refused

    def end(self, reason: str) -> None:
        hang_up = self._hang_up
        self.close()
        hang_up(reason)

    def close(self) -> None:
        """The connection is gone. Calling it again does nothing."""
        self._count(0)
        self._hang_up = lambda reason: None  # no cycle may keep the protocol, and its message, alive
        if self in self.service.sessions:
            self.service.sessions.remove(self)
            self.service.tally.add("connections", -1)

    def _count(self, size: int) -> None:
        if size != self._held:
            self.service.tally.add("bytes", size - self._held)
            self._held = size


def should_reject(verdict: Verdict, reject_score: float | None) -> bool:
    return reject_score is not None and verdict.is_spam and verdict.shown_score >= reject_score


# Makes the protocol for one connection to a listener.
Factory = Callable[[Service], asyncio.BaseProtocol]
