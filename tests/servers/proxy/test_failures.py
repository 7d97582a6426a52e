"""Trouble of ours or of the connection is a 4xx, and success is only ever the next hop's word."""

import socket
import threading

import pytest
from msgspec.structs import replace

from milter.config import Address, Limits
from milter.scoring.verdict import UNSCORED
from milter.servers.proxy import delivery
from tests.harness.next_hop import HANG_UP, NextHop
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import stuffed
from tests.servers.proxy.rig import MESSAGE, header_lines

ENVELOPE = (b"MAIL FROM:<s@x.test>", b"RCPT TO:<a@x.test>", b"DATA")
BIG = MESSAGE + b"x" * 700_000 + b"\r\n"


def once(start, reply):
    """A script that gives `reply` to the first line that begins with `start`."""
    replies = [reply]
    return lambda line: replies.pop() if replies and line.startswith(start) else None


class Gate:
    """A script that keeps the first message's final reply back until `open` is set."""

    def __init__(self):
        self.reached, self.open = threading.Event(), threading.Event()

    def __call__(self, line):
        if line == b"." and not self.reached.is_set():
            self.reached.set()
            self.open.wait(20)


def test_a_next_hop_that_is_down_gives_451_until_it_is_back(proxy, caplog):
    port = free_port()
    client = proxy(relay=f"127.0.0.1:{port}").connect()
    assert client.codes(*ENVELOPE) == [451, 451, 451]
    assert [client.codes(command) for command in ENVELOPE] == [[451]] * 3
    assert f"relay failed: 127.0.0.1:{port}: Connection refused" in caplog.text
    with NextHop(port=port):
        assert client.send().startswith(b"250")


@pytest.mark.parametrize("step", [b"CONNECT", b"EHLO", b"MAIL", b"RCPT"])
@pytest.mark.parametrize(
    "reply", [HANG_UP, b"421 4.3.2 Bye", b"garbage", b"354 Eh?", pytest.param(b"250-" * 10_000, id="long")]
)
def test_a_next_hop_that_breaks_off_in_the_envelope_gives_451(proxy, step, reply):
    client = proxy(script=lambda line: reply if line.startswith(step) else None).connect()
    assert client.codes(*ENVELOPE) == [250 if step == b"RCPT" else 451, 451, 451]


def test_a_next_hop_that_refuses_us_does_not_bounce_the_mail(proxy):
    client = proxy(script=lambda line: b"554 5.7.1 Not you" if line == b"CONNECT" else None).connect()
    assert client.codes(*ENVELOPE) == [451, 451, 451]


@pytest.mark.parametrize(
    ("step", "reply", "heard"),
    [
        (b"DATA", HANG_UP, b"451 4.4.1"),
        (b"DATA", b"250 2.0.0 Without the message", b"451 4.4.1"),
        (b"DATA", b"354 Go on\r\n250 2.0.0 Before the message", b"451 4.4.1"),
        (b"DATA", b"452 4.3.1 Disk full", b"452 4.3.1 Disk full"),
        (b".", HANG_UP, b"451 4.4.1"),
        (b".", b"354 More?", b"451 4.4.1"),
        (b".", b"451 4.3.0 Later", b"451 4.3.0 Later"),
        (b".", b"554 5.7.1 Never", b"554 5.7.1 Never"),
    ],
)
def test_a_message_that_the_next_hop_did_not_take_is_not_accepted(proxy, step, reply, heard):
    client = proxy(script=once(step, reply)).connect()
    assert client.send(BIG).startswith(heard)
    assert client.send().startswith(b"250")


def test_a_refused_reset_cannot_leak_recipients_into_the_next_message(proxy):
    rig = proxy(script=once(b"RSET", b"502 No"))
    client = rig.connect()
    client.say(b"MAIL FROM:<>", b"RCPT TO:<old@x.test>", b"RSET")
    assert client.send().startswith(b"250")
    assert rig.hop.commands[-4:] == [b"EHLO mx.test", *ENVELOPE]


def test_a_used_connection_that_fails_at_mail_is_replaced(proxy):
    rig = proxy(script=once(b"MAIL FROM:<second>", b"421 4.7.0 One message a session"))
    client = rig.connect()
    assert [client.send()[:3], client.send(sender=b"<second>")[:3]] == [b"250", b"250"]
    assert len(rig.hop.deliveries) == 2


def test_a_next_hop_that_left_between_messages_is_reconnected(proxy):
    rig = proxy(script=once(b".", b"250 2.0.0 Taken\r\n421 4.4.2 Idle"))
    client = rig.connect()
    assert [client.send()[:3], client.send()[:3]] == [b"250", b"250"]
    assert rig.hop.commands.count(b"EHLO mx.test") == 2


def test_a_slow_next_hop_delays_only_its_own_client_and_at_last_gives_451(proxy):
    rig = proxy(script=(gate := Gate()))
    slow = rig.connect()
    slow.begin()
    slow.socket.sendall(stuffed(MESSAGE))
    assert gate.reached.wait(20)
    assert rig.connect().send().startswith(b"250")
    rig.service.settings = replace(rig.service.settings, limits=Limits(idle_seconds=1e-9))
    rig.sweep()
    assert [slow.reply()[:3] for _ in range(3)] == [b"451", b"421", b""]
    gate.open.set()


def test_a_next_hop_that_never_greets_gives_451(proxy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        relay = f"127.0.0.1:{silent.getsockname()[1]}"
        rig = proxy(relay=relay, settings={"limits": Limits(idle_seconds=0.05)})
        assert rig.connect().codes(*ENVELOPE) == [451, 451, 451]


def test_a_half_close_does_not_cancel_the_relay(proxy):
    rig = proxy(script=(gate := Gate()))
    client = rig.connect()
    client.socket.sendall(b"\r\n".join([*ENVELOPE, stuffed(BIG)]))
    client.socket.shutdown(socket.SHUT_WR)
    assert gate.reached.wait(20)
    gate.open.set()
    assert [client.reply()[:3] for _ in range(5)] == [b"250", b"250", b"354", b"250", b""]
    assert rig.hop.deliveries[0].content.endswith(BIG)


@pytest.mark.parametrize("ending", [b"", b".", b".\r", b".\n"])
def test_a_message_without_its_end_is_not_relayed(proxy, ending):
    rig = proxy()
    client = rig.connect()
    client.begin()
    client.socket.sendall(BIG + ending)
    client.close()
    wait_until(lambda: not rig.service.sessions)
    assert b"DATA" not in rig.hop.commands
    assert rig.service.counters.total("bytes") == 0


def test_mail_passes_unscored_when_scoring_fails_even_with_a_reject_score(proxy):
    rig = proxy(reject_score=5)
    rig.service.model.verdicts = None
    assert rig.connect().send().startswith(b"250")
    assert rig.hop.deliveries[0].content == header_lines(UNSCORED) + MESSAGE


def test_a_fault_of_ours_is_temporary(proxy, monkeypatch, caplog):
    monkeypatch.setattr(delivery, "encode", None)
    rig = proxy()
    assert rig.connect().send().startswith(b"421 4.3.0")
    assert not rig.hop.deliveries
    assert "internal error: TypeError" in caplog.text


def test_a_message_over_the_size_limit_is_refused_declared_or_not(proxy):
    rig = proxy(settings={"limits": Limits(message_mb=0.5)})
    client = rig.connect()
    refusal = b"552 5.3.4 message is over the size limit of 524288 bytes"
    assert client.say(b"MAIL FROM:<> SIZE=524289") == [refusal]
    assert client.send(BIG) == refusal
    assert client.send(b"x" * 524286 + b"\r\n").startswith(b"250")
    assert len(rig.hop.deliveries) == 1


def test_when_memory_is_full_large_mail_waits_and_small_mail_passes(proxy):
    rig = proxy(settings={"limits": Limits(message_mb=1, memory_mb=1)})
    first, second = rig.connect(), rig.connect()
    first.begin()
    first.socket.sendall(BIG)
    wait_until(lambda: rig.service.counters.total("bytes") > 700_000)
    assert second.send(BIG).startswith(b"452 4.3.1 too much mail in memory")
    assert second.codes(b"MAIL FROM:<> SIZE=700000", *ENVELOPE[1:]) == [452, 452, 452]
    assert second.send().startswith(b"250")
    assert first.codes(b".") == [250]
    assert second.send(BIG).startswith(b"250")


def test_a_connection_over_the_limit_is_told_to_come_back(proxy):
    rig = proxy(settings={"limits": Limits(connections=1)})
    first = rig.connect()
    assert rig.connect(greet=False).greeting.startswith(b"421 4.3.2 too many connections")
    first.say(b"QUIT")
    assert rig.connect().greeting.startswith(b"220")


def test_recipients_over_the_limit_are_deferred(proxy):
    recipients = [b"RCPT TO:<%d@x.test>" % number for number in range(1002)]
    assert proxy().connect().codes(ENVELOPE[0], *recipients) == [250] * 1001 + [452] * 2


def test_draining_finishes_the_message_in_hand_and_takes_no_other(proxy):
    rig = proxy()
    idle, busy = rig.connect(), rig.connect()
    busy.begin()
    rig.service.draining = True
    rig.sweep()
    assert idle.reply().startswith(b"421 4.3.2 shutting down")
    busy.socket.sendall(stuffed(MESSAGE) + b"MAIL FROM:<next@x.test>\r\n")
    assert [busy.reply()[:3] for _ in range(3)] == [b"250", b"421", b""]
    assert len(rig.hop.deliveries) == 1


def test_a_reloaded_relay_address_applies_from_the_next_message(proxy):
    rig = proxy()
    client = rig.connect()
    client.begin()
    with NextHop() as other:
        settings = rig.service.settings
        smtp = replace(settings.smtp, relay=Address(f"127.0.0.1:{other.port}"))
        rig.service.settings = replace(settings, smtp=smtp)
        assert client.codes(b".") == [250]
        client.send()
    assert len(rig.hop.deliveries) == len(other.deliveries) == 1
