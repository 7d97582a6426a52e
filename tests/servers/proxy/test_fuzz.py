"""Mangled dialogues from both sides. NBMILTER_FUZZ_SESSIONS sets how many for each protocol."""

import logging
import os
import random
import resource
import socket
from contextlib import suppress
from functools import partial

import pytest

from milter.config import Limits
from tests.harness.next_hop import HANG_UP
from tests.harness.programs import wait_until
from tests.harness.wire import stuffed
from tests.servers.proxy.rig import MESSAGE, SPAM

SESSIONS = int(os.environ.get("NBMILTER_FUZZ_SESSIONS", "400"))
TRANSACTION = [
    b"XFORWARD NAME=far.test IDENT=4Ab\r\n",
    b'MAIL FROM:<"s\\" x"@x.test> SIZE=30 BODY=8BITMIME\r\n',
    b"RCPT TO:<a@x.test> NOTIFY=NEVER\r\n",
    b"RCPT TO:b@x.test\r\n",
    b"DATA\r\n",
    stuffed(b"Received: by mx.test id 1\r\nX-Spam-Flag: YES\r\n" + MESSAGE + b".\r\n"),
]
SPLINTERS = [
    *TRANSACTION,
    *(bytes([byte]) for byte in b'\r\n.\0\xff<>"\\:= 9'),
    *(
        b"\r\n",
        b"\r\n.\r\n",
        b"RSET\r\n",
        b"HELO x\r\n",
        b"HELP \xff\r\n",
        b"NOOP\r\n",
        b"QUIT\r\n",
        b"\xc2\xa0",
    ),
]
REPLIES = [HANG_UP, b"250 a\r\n250 b", b"354 c\r\n354 d", b"451", b"550-e\r\n550 \xff", b"2", b"\0", b"421 f"]


def mangled(rng, greeting):
    wire = bytearray(greeting + b"".join(TRANSACTION) * rng.randint(1, 3))
    for _ in range(rng.randint(0, 5)):
        at = rng.randrange(len(wire) + 1)
        repeats = rng.choice([1] * 50 + [30, 30, 5000])
        splinter = rng.choice([b"", rng.randbytes(4), rng.choice(SPLINTERS), rng.choice(SPLINTERS)])
        wire[at : at + rng.choice([0, 0, 1, 20])] = (splinter * repeats)[:20_000]
    return bytes(wire)


def misbehave(rng, line):
    if rng.random() > 0.02:
        return None
    reply = rng.choice(REPLIES)
    # LMTP owes several replies here. Silence is for the idle limit to end, and would hide a real hang.
    return reply + b"\r\n421 Gone" if reply and line == b"." else reply


@pytest.mark.parametrize("interface", ["smtp", "lmtp"])
def test_no_dialogue_crashes_hangs_or_leaks(proxy, caplog, interface):
    caplog.set_level(logging.ERROR)
    rng, hop_rng = random.Random(1), random.Random(2)
    rig = proxy(
        interface,
        verdicts={"b@x.test": SPAM},
        settings={"limits": Limits(message_mb=0.01), "subject_tag": "[SPAM]"},
        script=partial(misbehave, hop_rng),
    )
    greeting, delivered = b"LHLO mx.test\r\n" if interface == "lmtp" else b"EHLO mx.test\r\n", 0
    peak_before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(SESSIONS):
        wire, heard = mangled(rng, greeting), b""
        # A hang raises TimeoutError. The proxy may close first, after QUIT or too many unknown commands.
        with socket.create_connection(("127.0.0.1", rig.port), 20) as client, suppress(ConnectionError):
            cut = rng.randrange(len(wire) + 1)
            client.sendall(wire[:cut])
            client.sendall(wire[cut:])
            with suppress(OSError):
                client.shutdown(socket.SHUT_WR)
            while chunk := client.recv(1 << 16):
                heard += chunk
        assert all(line[:3].isdigit() for line in heard.splitlines()), wire
        assert all(mail.content.lower().count(b"\nx-spam-verdict:") == 1 for mail in rig.hop.deliveries), wire
        assert not caplog.records, wire
        delivered += len(rig.hop.deliveries)
        rig.hop.deliveries.clear()
        rig.hop.commands.clear()
    wait_until(lambda: not rig.service.sessions)
    growth_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_before
    print(f"{interface}: {SESSIONS} sessions, {delivered} messages relayed, peak memory grew {growth_kb} kB")
    assert delivered > SESSIONS / 4
    assert growth_kb < 50_000
