"""Whose verdict a copy carries, LMTP's replies, rejecting, and the log line."""

import logging
import socket
import threading

import pytest

from milter.config import Limits
from tests.servers.proxy.rig import HAM, MESSAGE, SPAM, header_lines

A, B, C = b"a@x.test", b"b@x.test", b"c@x.test"
QUEUED = (
    b"Received: from far.test (far.test [192.0.2.1])\r\n\tby %b (Postfix) with ESMTP%b\r\n\tfor <a>; Sat\r\n"
)
THREE = [b"250 2.0.0 a saved", b"452 4.2.2 b is over quota", b"250 2.0.0 c saved"]


def copies(rig):
    return [([line[9:-1] for line in mail.recipients], mail.content) for mail in rig.hop.deliveries]


def final_replies(client, recipients):
    return [client.send(recipients=recipients), *(client.reply() for _ in recipients[1:])]


@pytest.mark.parametrize(
    ("recipients", "verdict"), [([A], SPAM), ([b"A+news@X.test", A], SPAM), ([A, B], HAM), ([B], HAM)]
)
def test_by_smtp_a_single_user_gets_their_own_verdict_and_several_the_shared_one(proxy, recipients, verdict):
    rig = proxy(verdicts={"a@x.test": SPAM})
    rig.connect().send(recipients=recipients)
    assert copies(rig) == [(recipients, header_lines(verdict) + MESSAGE)]


def test_by_lmtp_each_recipient_gets_their_own_verdict(proxy):
    rig = proxy("lmtp", verdicts={"b@x.test": SPAM})
    client = rig.connect()
    assert [reply[:3] for reply in final_replies(client, [A, B, C])] == [b"250"] * 3
    assert copies(rig) == [([A, C], header_lines(HAM) + MESSAGE), ([B], header_lines(SPAM) + MESSAGE)]
    assert client.codes(b"NOOP", b"EHLO mx.test") == [250, 500]


def test_lmtp_replies_keep_the_clients_order_across_copies(proxy):
    finals = [THREE[1], THREE[0] + b"\r\n" + THREE[2]]
    rig = proxy(
        "lmtp", verdicts={"b@x.test": SPAM}, script=lambda line: finals.pop() if line == b"." else None
    )
    assert final_replies(rig.connect(), [A, B, C]) == THREE


def test_an_lmtp_recipient_who_is_refused_the_second_time_does_not_shift_the_replies(proxy):
    def script(line):
        return b"450 4.2.1 Busy" if A in line and rig.hop.commands.count(line) == 2 else None

    rig = proxy("lmtp", verdicts={"b@x.test": SPAM}, script=script)
    assert [reply[:3] for reply in final_replies(rig.connect(), [A, B, C])] == [b"450", b"250", b"250"]
    assert [recipients for recipients, _ in copies(rig)] == [[C], [B]]


@pytest.mark.parametrize(
    "writes", [[b"\r\n".join(THREE)], THREE, THREE[:1]], ids=["one", "three", "cut short"]
)
def test_lmtp_passes_on_a_reply_for_each_recipient(proxy, writes):
    def next_hop():
        with listener.accept()[0] as peer, peer.makefile("rb") as lines:
            peer.sendall(b"220 Hello\r\n")
            while (line := lines.readline()) != b"DATA\r\n":
                peer.sendall(b"550 No\r\n" if b"nobody" in line else b"250 Ok\r\n")
            peer.sendall(b"354 Go on\r\n")
            while lines.readline() != b".\r\n":
                pass
            for write in writes:
                peer.sendall(write + b"\r\n")
                rig.connect(greet=False)  # by its greeting, the proxy has had a turn to read

    with socket.create_server(("127.0.0.1", 0)) as listener:
        rig = proxy("lmtp", relay=f"127.0.0.1:{listener.getsockname()[1]}")
        (thread := threading.Thread(target=next_hop, daemon=True)).start()
        client = rig.connect()
        replies = [client.send(recipients=[A, b"nobody", B, C]), client.reply(), client.reply()]
        thread.join()
    if writes == THREE[:1]:
        assert [reply[:3] for reply in replies] == [b"250", b"451", b"451"]
    else:
        assert replies == THREE


def test_lmtp_refuses_an_oversized_message_for_each_recipient(proxy):
    client = proxy("lmtp", settings={"limits": Limits(message_mb=1e-5)}).connect()
    assert [reply[:3] for reply in final_replies(client, [A, B])] == [b"552", b"552"]


@pytest.mark.parametrize(("reject_score", "code"), [(9, b"550"), (9.1, b"250"), (None, b"250")])
def test_spam_is_rejected_from_the_reject_score_up(proxy, reject_score, code):
    rig = proxy(verdicts={"a@x.test": SPAM}, reject_score=reject_score)
    client = rig.connect()
    assert client.send()[:3] == code
    assert client.send(recipients=[B]).startswith(b"250")
    assert [recipients for recipients, _ in copies(rig)] == ([[B]] if code == b"550" else [[A], [B]])


@pytest.mark.parametrize(
    ("ident", "received", "code"),
    [
        (b"4Ab", b"", b"250"),
        (b"[UNAVAILABLE]", QUEUED % (b"MX.test", b" id 4Ab"), b"250"),
        (b"[UNAVAILABLE]", QUEUED % (b"mx.test", b""), b"550"),
        (b"[UNAVAILABLE]", QUEUED % (b"mx.test", b"") + QUEUED % (b"mx.test", b" id FORGED"), b"550"),
        (b"[UNAVAILABLE]", QUEUED % (b"elsewhere.test", b" id 4Ab"), b"550"),
    ],
)
def test_spam_that_the_client_has_queued_is_tagged_because_rejecting_would_bounce(
    proxy, ident, received, code
):
    client = proxy(verdicts={"": SPAM}, reject_score=5).connect()
    client.say(b"XFORWARD IDENT=" + ident)
    assert client.send(received + MESSAGE)[:3] == code


@pytest.mark.parametrize(
    ("interface", "ident", "message", "start"),
    [
        ("smtp", b"4Ab\x1b", MESSAGE, "4Ab\\x1b: "),
        ("smtp", b"[UNAVAILABLE]", MESSAGE, "HOP1: "),
        ("lmtp", b"[UNAVAILABLE]", QUEUED % (b"mx.test", b" id 4Cd") + MESSAGE, "4Cd: "),
    ],
)
def test_a_message_gets_one_log_line_with_its_queue_id(proxy, caplog, interface, ident, message, start):
    caplog.set_level(logging.INFO)
    client = proxy(interface, verdicts={"b@x.test": SPAM}).connect()
    client.say(b"XFORWARD IDENT=" + ident, b"BOGUS")
    client.send(message, recipients=[A, B])
    [line] = caplog.messages
    assert line.startswith(start)
    assert all(part in line for part in ("verdict=ham", "score=-3.0", "time=", "relay=250"))
