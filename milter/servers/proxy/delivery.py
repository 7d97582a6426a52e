"""A whole message: judge it, tag it, relay it, log it. Every outcome is a reply; nothing is raised."""

import asyncio
import re
from functools import partial

from milter.message.tagging import retag_head
from milter.scoring.verdict import Verdict
from milter.servers.proxy.data import encode, with_crlf
from milter.servers.proxy.envelope import Envelope
from milter.servers.proxy.next_hop import NextHop, accepted
from milter.servers.service import REJECTED, Session, should_reject

_QUEUED_AS = re.compile(rb"(?:queued as |\bid=)([\w-]+)")  # the words of Postfix and of Exim


async def deliver_smtp(
    session: Session, hop: NextHop, envelope: Envelope, message: bytearray, reject_score: float | None
) -> list[bytes]:
    """One copy and one reply: a single user's own verdict, or the shared one for several users."""
    addresses = [recipient.address for recipient in envelope.recipients]
    verdict = await session.service.score_soon(partial(session.score, message, *addresses))
    queue_id = envelope.queue_id(message)
    # A client that has queued the message could only bounce it, to a sender who is probably forged.
    if should_reject(verdict, reject_score) and not queue_id:
        session.report(verdict, len(message), outcome="rejected")
        return [REJECTED.encode()]
    [reply] = await _relay(session, hop, message, verdict, 1)
    if not queue_id and (queued := _QUEUED_AS.search(reply)):
        queue_id = queued[1].decode()
    session.report(verdict, len(message), queue_id, f"relay={reply[:3].decode()}")
    return [reply]


async def deliver_lmtp(session: Session, hop: NextHop, envelope: Envelope, message: bytearray) -> list[bytes]:
    """A reply for each recipient. Those whose headers are the same share one copy."""
    verdicts = await _personal_verdicts(session, envelope, message)
    copies: dict[object, list[int]] = {}
    for position, verdict in enumerate(verdicts):
        copies.setdefault(tuple(verdict.headers()), []).append(position)
    if len(copies) == 1:
        replies = await _relay(session, hop, message, verdicts[0], len(verdicts))
    else:
        reply_to: dict[int, bytes] = {}
        for positions in copies.values():
            answers = await _relay_anew(session, hop, envelope, positions, message, verdicts[positions[0]])
            reply_to.update(zip(positions, answers, strict=True))
        replies = [reply_to[position] for position in sorted(reply_to)]
    outcome = "relay=" + ",".join(dict.fromkeys(reply[:3].decode() for reply in replies))
    if len(copies) > 1:
        outcome += " verdicts=" + ",".join(dict.fromkeys(verdict.kind for verdict in verdicts))
    session.report(verdicts[0], len(message), envelope.queue_id(message), outcome)
    return replies


async def _personal_verdicts(session: Session, envelope: Envelope, message: bytearray) -> list[Verdict]:
    verdict_of: dict[str, Verdict] = {}
    users = [session.settings.user(recipient.address) for recipient in envelope.recipients]
    for user, recipient in zip(users, envelope.recipients, strict=True):
        if user not in verdict_of:
            if verdict_of:
                await asyncio.sleep(0)
            verdict_of[user] = session.score(message, recipient.address)
    return [verdict_of[user] for user in users]


async def _relay_anew(
    session: Session,
    hop: NextHop,
    envelope: Envelope,
    positions: list[int],
    message: bytearray,
    verdict: Verdict,
) -> list[bytes]:
    """Relay in a new LMTP transaction for some of the recipients, whom the next hop may now refuse."""
    commands = [envelope.sender, *(envelope.recipients[position] for position in positions)]
    to_sender, *replies = await hop.begin(envelope, commands)
    if not accepted(to_sender):
        return [to_sender] * len(positions)
    count = sum(map(accepted, replies))
    final = iter(await _relay(session, hop, message, verdict, count) if count else ())
    return [next(final) if accepted(reply) else reply for reply in replies]


async def _relay(
    session: Session, hop: NextHop, message: bytearray, verdict: Verdict, recipients: int
) -> list[bytes]:
    subject_tag = session.settings.subject_tag if verdict.is_spam else ""
    head, rest = retag_head(message, verdict.headers(), subject_tag)
    return await hop.send(encode(with_crlf(head), memoryview(message)[rest:]), recipients)
