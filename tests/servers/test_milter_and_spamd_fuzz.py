"""Damaged conversations must end the same, whole or byte by byte: in replies, or in the parser's own error.

Set NBMILTER_FUZZ_ROUNDS for a longer run.
"""

import os
import random
import zlib

import pytest

from milter.scoring.judge import Incoming
from milter.servers.milter.wire import ProtocolError
from milter.servers.service import Refused
from milter.servers.spamd import replies
from milter.servers.spamd.request import BadRequest, RequestReader
from tests.harness.milter_client import greeting, negotiation, packet, transaction
from tests.harness.wire import FORGED, HAM, SPAM
from tests.servers.sessions import Answered, connect, service

ROUNDS = int(os.environ.get("NBMILTER_FUZZ_ROUNDS", 1000))
SPICE = (b"\0", b"\r", b"\n", b"\r\n\r\n", b":", b"\xff", b"%s", b"9" * 30, b"X-Spam-Flag\0", b" " * 300)


def damaged(data, chance):
    at = chance.randint(0, len(data))
    filling = chance.choice((b"", chance.choice(SPICE), chance.randbytes(chance.randint(1, 8))))
    return data[:at] + filling + data[at + chance.choice((0, 1, 4, 40)) :]


def milter_input(chance):
    packets = [greeting(b"203.0.113.9"), *transaction(FORGED + SPAM), packet(b"A"), *transaction(HAM)]
    for _ in range(chance.randint(1, 6)):
        at = chance.randrange(len(packets))
        letter, data = packets[at][4:5], packets[at][5:]
        packets[at] = chance.choice(
            (
                *[packet(letter, data=damaged(data, chance))] * 6,  # sound framing reaches the steps
                packet(bytes([chance.choice(b"DCHMRTULNBEAKQ")]), data=data),
                chance.choice(packets),
                damaged(packets[at], chance),
            )
        )
    return negotiation(chance.getrandbits(21)) + b"".join(packets)


def spamd_input(chance):
    verb = chance.choice((b"PING", b"CHECK", b"SYMBOLS", b"REPORT", b"REPORT_IFSPAM", b"PROCESS", b"HEADERS"))
    body, headers = damaged(FORGED + SPAM, chance), b"User: alice\r\n"
    if chance.random() < 0.3:
        body, headers = zlib.compress(body), headers + b"Compress: zlib\r\n"
    if chance.random() < 0.8:
        headers += b"Content-length: %d\r\n" % len(body)
    data = b"%s SPAMC/1.5\r\n%s\r\n%s" % (verb, headers, body)
    for _ in range(chance.randint(0, 2)):
        data = damaged(data, chance)
    return data


def run_milter(session, pieces):
    conversation = Answered(session)
    return b"".join(conversation.receive(piece) for piece in pieces)


def run_spamd(session, pieces):
    reader = RequestReader(session.hold)
    request = next(filter(None, map(reader.feed, pieces)), None) or reader.finish()
    return b"".join(replies.scored(request, session.decide(Incoming(request.message))))


@pytest.mark.parametrize(("make", "run"), [(milter_input, run_milter), (spamd_input, run_spamd)])
def test_damaged_input_ends_the_same_however_it_is_cut(make, run):
    running, answered = service(subject_tag="[SPAM]"), 0

    def outcome(pieces):
        session = connect(running)
        try:
            return run(session, pieces)
        except (ProtocolError, BadRequest, Refused) as error:
            return str(error)
        finally:
            session.close()

    for seed in range(ROUNDS):
        data = make(random.Random(seed))
        whole = outcome([data])
        assert whole == outcome(data[at : at + 1] for at in range(len(data))), f"seed {seed}"
        assert isinstance(whole, str) or b"unscored" not in whole, f"seed {seed}"
        assert running.counters.total("bytes") == 0
        answered += isinstance(whole, bytes)
    assert ROUNDS / 4 < answered < ROUNDS
