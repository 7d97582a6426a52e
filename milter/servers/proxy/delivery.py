"""A whole message: judge it, tag it, relay it, log it. Every outcome is a reply; nothing is raised."""

import asyncio
import re

from milter.scoring.judge import Decision, Incoming
from milter.servers.proxy.data import encode, with_crlf
from milter.servers.proxy.envelope import Envelope
from milter.servers.proxy.next_hop import NextHop, accepted
from milter.servers.service import REJECTED, Session

_QUEUED_AS = re.compile(rb"(?:queued as |\bid=)([\w-]+)")  # the words of Postfix and of Exim


async def deliver_smtp(
    session: Session, hop: NextHop, envelope: Envelope, message: bytearray, reject_score: float | None
) -> list[bytes]:
    """One copy and one reply, with one verdict for all its recipients."""
    addresses = [recipient.address for recipient in envelope.recipients]
    # A client that has queued the message could only bounce it, to a sender who is probably forged.
    if queue_id := envelope.queue_id(message):
        reject_score = None
    decision = await session.service.decide_soon(session, Incoming(message, addresses, reject_score))
    if decision.rejected:
        session.report([decision], len(message))
        return [REJECTED.encode()]
    replies = await _relay(hop, message, decision, recipients=1)
    if not queue_id and (queued := _QUEUED_AS.search(replies[0])):
        queue_id = queued[1].decode()
    session.report([decision], len(message), queue_id, replies)
    return replies


async def deliver_lmtp(session: Session, hop: NextHop, envelope: Envelope, message: bytearray) -> list[bytes]:
    """A reply for each recipient. Those whose headers are the same share one copy."""
    decisions = await _personal_decisions(session, envelope, message)
    copies: dict[object, list[int]] = {}
    for position, decision in enumerate(decisions):
        copies.setdefault(tuple(decision.headers()), []).append(position)
    if len(copies) == 1:
        replies = await _relay(hop, message, decisions[0], recipients=len(decisions))
    else:
        reply_to: dict[int, bytes] = {}
        for positions in copies.values():
            answers = await _relay_anew(hop, envelope, positions, message, decisions[positions[0]])
            reply_to.update(zip(positions, answers, strict=True))
        replies = [reply_to[position] for position in sorted(reply_to)]
    session.report(decisions, len(message), envelope.queue_id(message), replies)
    return replies


async def _personal_decisions(session: Session, envelope: Envelope, message: bytearray) -> list[Decision]:
    decision_for: dict[str, Decision] = {}
    users = [session.settings.user(recipient.address) for recipient in envelope.recipients]
    for user, recipient in zip(users, envelope.recipients, strict=True):
        if user not in decision_for:
            if decision_for:
                await asyncio.sleep(0)  # other connections get a turn
            decision_for[user] = session.decide(Incoming(message, [recipient.address]))
    return [decision_for[user] for user in users]


async def _relay_anew(
    hop: NextHop, envelope: Envelope, positions: list[int], message: bytearray, decision: Decision
) -> list[bytes]:
    """Relay in a new LMTP transaction for some of the recipients, whom the next hop may now refuse."""
    commands = [envelope.sender, *(envelope.recipients[position] for position in positions)]
    to_sender, *replies = await hop.begin(envelope, commands)
    if not accepted(to_sender):
        return [to_sender] * len(positions)
    count = sum(map(accepted, replies))
    final = iter(await _relay(hop, message, decision, recipients=count) if count else ())
    return [next(final) if accepted(reply) else reply for reply in replies]


async def _relay(hop: NextHop, message: bytearray, decision: Decision, recipients: int) -> list[bytes]:
    head, rest = decision.retag(message)
    return await hop.send(encode(with_crlf(head), memoryview(message)[rest:]), recipients)
