"""What every connection is given: the settings, verdicts, the limits and an orderly end.

A protocol calls `Service.open` when a client connects and `Session.close` when it has gone. A limit
raises `Refused`, which the protocol puts in its own words. Nothing here waits, so no two connections
can wait for each other.
"""

import asyncio
import ipaddress
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from milter.config import Settings, Sources
from milter.errors import printable
from milter.message.tagging import MAX_FORGED, has_too_many_forged
from milter.scoring.judge import Decision, Incoming, Raw, decide
from milter.scoring.model import Model
from milter.servers.counters import Counters
from milter.training.recording import Recorder

log = logging.getLogger("nbmilter")

# A message this small is taken however full the memory is, so large ones cannot starve ordinary mail.
SMALL_MESSAGE = 64 * 1024
GATHERING_TURNS = 8  # of the event loop: the most that a message waits for others to be scored with it
MAX_QUEUE_ID = 64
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


class TooManyForged(TooLarge):
    def __init__(self) -> None:
        super().__init__(f"over {MAX_FORGED} X-Spam or X-Nbmilter headers")


class _Gathered(NamedTuple):
    """A message that waits to be scored with others."""

    session: "Session"
    message: Incoming
    decision: asyncio.Future[Decision]


class Service:
    """One worker's state. The daemon replaces `settings` on a reload and `model` after training."""

    def __init__(
        self,
        settings: Settings,
        model: Model | None = None,
        counters: Counters | None = None,
        sources: Sources | None = None,
    ) -> None:
        self.settings = settings
        self.sources = sources or Sources()
        self.model = model
        self.counters = counters or Counters()
        self.sessions: set[Session] = set()
        self.draining = False
        self.shared: dict[str, Any] = {}  # what a listener's connections have in common, by its name
        self.one_trainer = asyncio.Lock()  # held around a subprocess that learns, which is large
        self.recorder = Recorder(on_dropped=lambda count: self.counters.add("history dropped", count))
        self._gathered: list[_Gathered] = []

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
        if self.counters.total("connections") >= self.settings.limits.connections:
            raise session.refusal(Refused("too many connections, try again later"))
        self.counters.add("connections")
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

    def decide_soon(self, session: "Session", message: Incoming) -> asyncio.Future[Decision]:
        """As `Session.decide`, together with other clients' messages: in a batch each costs less."""
        loop = asyncio.get_running_loop()
        if not self._gathered:
            loop.call_soon(self._gather, loop, min(GATHERING_TURNS, len(self.sessions) - 1))
        decision = loop.create_future()
        self._gathered.append(_Gathered(session, message, decision))
        return decision

    def _gather(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if turns > 0:
            loop.call_soon(self._gather, loop, turns - 1)
            return
        batches = defaultdict(list)
        for each in self._gathered:
            if not each.decision.cancelled():
                batches[id(each.session.settings)].append(each)  # they differ around a reload
        self._gathered = []
        for batch in batches.values():
            started = time.perf_counter()
            decisions = decide(self.model, [each.message for each in batch], batch[0].session.settings)
            seconds = (time.perf_counter() - started) / len(batch)
            for each, decision in zip(batch, decisions, strict=True):
                each.session.count_verdict(decision, seconds)
                each.decision.set_result(decision)

    def sweep(self) -> None:
        """Hang up on idle clients and, when draining, on all that have no message in hand."""
        now, idle_seconds = time.monotonic(), self.settings.limits.idle_seconds
        for session in list(self.sessions):
            if now - session.active_at > idle_seconds * session.idle_factor:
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
        self.idle_factor = 1  # it may be idle for this many times `idle_seconds`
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
        limits, counters = self.settings.limits, self.service.counters
        if size > limits.message_bytes:
            refusal: Refused = TooLarge(f"message is over the size limit of {limits.message_bytes} bytes")
        elif size > SMALL_MESSAGE and counters.total("bytes") + size - self._held > limits.memory_bytes:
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

    def check_headers(self, raw: Raw) -> None:
        """Raise `Refused` if tagging this whole message would hold up the other clients."""
        if has_too_many_forged(raw, self.settings.trial):
            raise self.refusal(TooManyForged())

    def decide(self, message: Incoming) -> Decision:
        """Score a message. Never raises. Call `report` once its fate is known."""
        started = time.perf_counter()
        [decision] = decide(self.service.model, [message], self.settings)
        self.count_verdict(decision, time.perf_counter() - started)
        return decision

    def count_verdict(self, decision: Decision, seconds: float) -> None:
        self._seconds += seconds
        if self.settings.metrics:
            self.service.counters.add_verdict(self.interface, decision.verdict.kind, seconds)

    def report(
        self,
        decisions: Sequence[Decision],
        size: int,
        queue_id: str = "",
        replies: Sequence[bytes] = (),
    ) -> None:
        """Write a message's one log line, and record it. Over LMTP it has a decision for each recipient.

        `replies` are the next hop's, one for each decision. Mail that it deferred will be back, and is
        recorded then.
        """
        first, queue_id = decisions[0], printable(queue_id[:MAX_QUEUE_ID])
        line = (
            f"{queue_id or 'NOQUEUE'}: interface={self.interface} verdict={first.verdict.kind}"
            f" score={first.verdict.shown_score} reason={first.verdict.reason}"
            f" size={size} time={self._seconds * 1000:.1f}ms"
        )
        self._seconds = 0.0
        if first.rejected:
            line += " rejected"
        if replies:
            line += " relay=" + ",".join(dict.fromkeys(reply[:3].decode() for reply in replies))
            if len(kinds := dict.fromkeys(decision.verdict.kind for decision in decisions)) > 1:
                line += " verdicts=" + ",".join(kinds)
            answered = zip(decisions, replies, strict=True)
            decisions = [decision for decision, reply in answered if not reply.startswith(b"4")]
        log.info("%s", line)
        self.service.recorder.record(decisions, self.interface, queue_id)

    def relay_failed(self, reason: str) -> None:
        """Log and count that the next hop could not be reached, or broke off."""
        self.service.counters.add((self.interface, "relay failure"))
        log.warning("%s: relay failed: %s", self.interface, printable(reason))

    def refusal(self, refused: Refused) -> Refused:
        """Log and count a refusal, and hand it back to be raised."""
        self.service.counters.add((self.interface, "refusal"))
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
            self.service.counters.add("connections", -1)

    def _count(self, size: int) -> None:
        if size != self._held:
            self.service.counters.add("bytes", size - self._held)
            self._held = size


# Makes the protocol for one connection to a listener.
Factory = Callable[[Service], asyncio.BaseProtocol]
