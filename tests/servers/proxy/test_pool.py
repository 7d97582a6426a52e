"""A busy proxy reuses connections to the next hop, and nothing of one client reaches the next."""

import pytest

from milter.servers.proxy import pool
from tests.harness.programs import wait_until


@pytest.fixture
def busy(proxy, monkeypatch):
    monkeypatch.setattr(pool, "BUSY", 1)
    monkeypatch.setattr(pool, "KEEP_SECONDS", 60)
    return proxy()


def visit(rig, *commands, name=b"mx.test", send=True):
    client = rig.connect(greet=False)
    client.say(b"EHLO " + name, *commands)
    if send:
        assert client.send().startswith(b"250")
    client.say(b"QUIT")
    wait_until(lambda: not rig.service.sessions)


def greetings(rig):
    return [line for line in rig.hop.commands if line.startswith(b"EHLO")]


def test_a_quiet_proxy_keeps_no_connection(proxy):
    rig = proxy()
    visit(rig)
    visit(rig)
    assert len(greetings(rig)) == 2


def test_a_connection_serves_only_clients_of_the_same_name(busy):
    for name in (b"one.test", b"two.test", b"one.test", b"two.test"):
        visit(busy, name=name)
    assert greetings(busy) == [b"EHLO one.test", b"EHLO two.test"]
    assert len(busy.hop.deliveries) == 4


def test_a_connection_in_mid_transaction_is_not_kept(busy):
    visit(busy, b"MAIL FROM:<>", b"RCPT TO:<old@x.test>", send=False)
    visit(busy)
    assert len(greetings(busy)) == 2


def test_a_kept_connection_that_the_next_hop_has_ended_is_not_used(busy):
    busy.hop.script = lambda line: b"250 Taken\r\n421 Idle" if line == b"." else None
    visit(busy)
    visit(busy)
    assert len(greetings(busy)) == 2


def test_a_kept_connection_is_closed_when_no_one_comes(busy, monkeypatch):
    monkeypatch.setattr(pool, "KEEP_SECONDS", 0.01)
    visit(busy)
    wait_until(lambda: busy.hop.commands[-1] == b"QUIT")
