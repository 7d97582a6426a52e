"""The milter's side of one connection: bytes in, bytes out, no sockets.

The message is put together again, so that it is scored just as the other interfaces score it. Only the
end of a message is answered, if the mail server allows that. Nonsense raises `ProtocolError`.
"""

from collections import Counter
from collections.abc import Callable

from milter.config import MilterSettings
from milter.message.tagging import MAX_FORGED, is_forged, tagged_subject
from milter.scoring.judge import Decision, Incoming
from milter.servers.milter import wire
from milter.servers.milter.wire import ProtocolError
from milter.servers.service import REJECTED, Refused, Session, TooManyForged

MAX_RECIPIENTS = 1000  # whose rules are applied; Postfix's default limit for a message
MAX_NAME = 320  # bytes kept of an address or a host's name
IDLE_FACTOR = 12  # times `idle_seconds`: Postfix is silent for as long as its client uploads a message
_MACROS = ord("D")
_STEPS_WITH_MACROS = (b"E", b"N", b"T", b"M")  # Sendmail gives the queue id with MAIL, Postfix from DATA on


class Conversation:
    def __init__(self, session: Session) -> None:
        self.over = False
        self.question: Incoming | None = None  # while there is one, input waits for `answer`
        self._session = session
        self._unread = bytearray()
        self._needed = 0  # bytes, before the unread packet is whole
        self._steps = _FIRST_STEP
        self._answered: set[int] = set()  # the steps that need a reply
        # The space after a header's colon is either in every value, theirs and ours, or in none.
        self._colon, self._space = b": ", b""
        self._client = (b"unknown", b"")
        self._helo = b""
        self._reset()

    @property
    def _settings(self) -> MilterSettings:
        assert self._session.settings.milter
        return self._session.settings.milter

    def _reset(self) -> None:
        self._macros: dict[bytes, bytes] = {}
        self._recipients: list[str] = []
        self._raw = bytearray()
        self._in_body = False
        self._is_scored = True  # if not, its forged headers are removed and none of it is kept
        self._forged: list[bytes] = []
        self._subject: tuple[bytes, bytes] | None = None  # the first one's name and value
        self._early_reply = b""  # set when the message's fate is known early; the rest of it is then dropped

    def receive(self, data: bytes) -> bytes:
        """The replies to the packets that `data` completes."""
        self._session.touch()
        if self._unread:
            self._unread += data
            if len(self._unread) < self._needed:
                return b""
            data = bytes(self._unread)
        replies, start, size = [], 0, len(data)
        prefix = wire.PREFIX.unpack_from
        self._needed = 5
        while size - start >= 5 and not self.question:
            length, letter = prefix(data, start)
            if not 0 < length <= wire.MAX_PACKET:
                raise ProtocolError(f"a packet claims {length} bytes, so this is not the milter protocol")
            end = start + 4 + length
            if end > size:
                self._needed = end - start
                break
            payload, start = data[start + 5 : end], end
            if letter == _MACROS:  # half of all packets, as each header has one
                if payload[:1] in _STEPS_WITH_MACROS:
                    self._macros[payload[:1]] = payload[:4096]
            elif letter not in self._steps:
                raise ProtocolError(f"unexpected command {chr(letter)!a}")
            elif reply := self._steps[letter](self, payload):
                replies.append(reply)
            elif letter in self._answered:
                replies.append(wire.CONTINUE)
        self._unread[:] = data[start:]
        if self._raw and not self.question:
            self._hold()
        return b"".join(replies)

    def answer(self, decision: Decision) -> bytes:
        """The reply to the message in `question`, and those to the packets that came after it."""
        self._session.report([decision], len(self._raw), self._queue_id())
        reply = wire.smtp_reply(REJECTED) if decision.rejected else self._tag(decision) + wire.CONTINUE
        self.question = None
        self._on_abort(b"")
        return reply + self.receive(b"") if self._unread else reply

    def _negotiate(self, data: bytes) -> bytes:
        version, actions, offered = wire.OPTIONS.unpack_from(data.ljust(wire.OPTIONS.size, b"\0"))
        needed = wire.ADD_HEADERS | wire.CHANGE_HEADERS
        if version < 2 or actions & needed != needed:
            raise ProtocolError("the mail server does not let a milter add and change headers")
        options = offered & (sum(wire.NO_REPLY.values()) | wire.LEADING_SPACE)
        self._steps, self._session.idle_factor = _STEPS, IDLE_FACTOR
        self._answered = {letter for letter, option in wire.NO_REPLY.items() if not options & option}
        if options & wire.LEADING_SPACE:
            self._colon, self._space = b":", b" "
        return wire.packet(b"O", wire.OPTIONS.pack(min(version, wire.VERSION), needed, options))

    def _on_connect(self, data: bytes) -> None:
        name, _, rest = data[:MAX_NAME].partition(b"\0")  # then the family's letter, the port and the address
        address = rest[3:].rstrip(b"\0").removeprefix(b"IPv6:") if rest[:1] in (b"4", b"6") else b""
        name = b"unknown" if name.startswith(b"[") else name
        self._client = (name, b"IPv6:" + address if b":" in address else address)
        self._helo = b"[%s]" % address

    def _on_helo(self, data: bytes) -> None:
        self._helo = data[:MAX_NAME].rstrip(b"\0")

    def _on_mail(self, data: bytes) -> None:
        macros = self._macros.get(b"M", b"")
        self._reset()
        self._macros[b"M"] = macros
        self._session.release()  # so that a reload counts from here
        self._session.hold()
        if wire.macro(macros, b"auth_authen") and not self._settings.score_authenticated:
            self._is_scored = False
        elif self._client[1]:
            # The mail server shows a milter everything but the Received line that it has just added.
            self._raw += b"Received: from %s (%s [%s])\r\n" % (self._helo, *self._client)

    def _on_recipient(self, data: bytes) -> None:
        if len(self._recipients) < MAX_RECIPIENTS:
            self._recipients.append(data[:MAX_NAME].partition(b"\0")[0].decode(errors="replace"))

    def _on_header(self, data: bytes) -> None:
        if self._early_reply:
            return
        if self._is_scored:
            self._raw += data[:-1].replace(b"\0", self._colon, 1) + b"\r\n"
        if data[:3].lower() not in (b"x-s", b"x-n", b"sub"):
            return
        name, _, value = data[:-1].partition(b"\0")
        if is_forged(name, self._session.settings.trial):
            self._forged.append(name)
            if len(self._forged) > MAX_FORGED:
                self._refuse(self._session.refusal(TooManyForged()))
        elif self._subject is None and name.lower() == b"subject":
            self._subject = (name, value)

    def _on_body(self, data: bytes) -> None:
        if self._early_reply or not self._is_scored:
            return
        if not self._in_body:
            self._in_body = True
            self._raw += b"\r\n"
        self._raw += data

    def _on_end_of_message(self, data: bytes) -> bytes:
        self._on_body(data)
        if not (self._early_reply or self._is_scored):
            self._early_reply = b"".join(self._removals()) + wire.CONTINUE
        if not self._early_reply:
            self._hold()
        if reply := self._early_reply:
            self._on_abort(b"")
        else:
            self.question = Incoming(self._raw, self._recipients, self._settings.reject_score)
        return reply

    def _on_abort(self, data: bytes) -> None:
        self._reset()
        self._session.release()

    def _on_quit(self, data: bytes) -> None:
        self.over = True
        self._steps = {}

    def _on_nothing(self, data: bytes) -> None:
        pass

    def _hold(self) -> None:
        try:
            self._session.hold(len(self._raw))
        except Refused as refused:
            self._refuse(refused)

    def _refuse(self, refused: Refused) -> None:
        self._raw = bytearray()
        # A trial must not change what becomes of mail, and a milter can let it by unread.
        self._early_reply = (
            wire.CONTINUE if self._session.settings.trial else wire.smtp_reply(refused.smtp_reply)
        )

    def _queue_id(self) -> str:
        for step in _STEPS_WITH_MACROS:
            if found := wire.macro(self._macros.get(step, b""), b"i"):
                return found.decode(errors="replace")
        return ""

    def _removals(self) -> list[bytes]:
        """Of the forged headers, from the last occurrence back, as a deletion renumbers those after it."""
        counts = Counter(map(bytes.lower, self._forged))
        return [wire.change_header(name, n, b"") for name in counts for n in range(counts[name], 0, -1)]

    def _tag(self, decision: Decision) -> bytes:
        edits = self._removals() if self._forged else []
        headers = decision.headers()
        if tag := decision.subject_tag:
            if self._subject is None:
                headers.append(("Subject", tag))
            else:
                edits.append(wire.change_header(self._subject[0], 1, tagged_subject(self._subject[1], tag)))
        for header, value in reversed(headers):
            edits.append(wire.insert_header(header.encode(), self._space + value.encode()))
        return b"".join(edits)


_Steps = dict[int, Callable[[Conversation, bytes], bytes | None]]
_FIRST_STEP: _Steps = {ord("O"): Conversation._negotiate}
_STEPS: _Steps = {
    ord("C"): Conversation._on_connect,
    ord("H"): Conversation._on_helo,
    ord("M"): Conversation._on_mail,
    ord("R"): Conversation._on_recipient,
    ord("T"): Conversation._on_nothing,  # DATA
    ord("U"): Conversation._on_nothing,  # an unknown SMTP command
    ord("L"): Conversation._on_header,
    ord("N"): Conversation._on_nothing,  # end of headers
    ord("B"): Conversation._on_body,
    ord("E"): Conversation._on_end_of_message,
    ord("A"): Conversation._on_abort,
    ord("K"): Conversation._on_abort,  # the client has gone, and another will follow
    ord("Q"): Conversation._on_quit,
}
