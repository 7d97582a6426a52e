import asyncio
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.config import MEGABYTE
from milter.scoring.judge import Incoming
from milter.servers.service import SMALL_MESSAGE, Refused, TooLarge
from tests.harness.wire import HAM, SPAM
from tests.servers.sessions import connect, service

TIGHT = {"message_mb": 2, "memory_mb": 3}


@pytest.mark.parametrize("address", ["192.0.2.7", "::ffff:192.0.2.7", "2001:db8::1", "::1", "127.0.0.2"])
def test_listed_clients_and_this_machine_are_admitted(address):
    assert connect(service(allow=("192.0.2.0/24", "2001:db8::/32")), address)


@pytest.mark.parametrize("allow", [(), ("192.0.2.0/24", "2001:db8::/32")])
def test_other_clients_are_refused(allow):
    with pytest.raises(Refused, match=r"198\.51\.100\.1 is not in the allow list"):
        connect(service(allow=allow), "198.51.100.1")


def test_a_connection_past_the_limit_is_refused_until_one_closes():
    full = service(limits={"connections": 2})
    first, _ = connect(full), connect(full)
    with pytest.raises(Refused, match="too many connections"):
        connect(full)
    first.close()
    first.close()
    connect(full)
    with pytest.raises(Refused):
        connect(full)


def test_the_size_limit_is_exact():
    session = connect(service(limits=TIGHT))
    session.hold(2 * MEGABYTE)
    with pytest.raises(TooLarge, match="2097152 bytes"):
        session.hold(2 * MEGABYTE + 1)


def test_full_memory_defers_large_mail_but_not_small():
    full = service(limits=TIGHT)
    connect(full).hold(2 * MEGABYTE)
    connect(full).hold(MEGABYTE)
    connect(full).hold(SMALL_MESSAGE)
    with pytest.raises(Refused, match="too much mail in memory") as refused:
        connect(full).hold(SMALL_MESSAGE + 1)
    assert not isinstance(refused.value, TooLarge)


@given(st.permutations([*range(4)] * 8))
def test_however_large_messages_interleave_memory_is_bounded_and_one_finishes(turns):
    shared = service(limits=TIGHT)
    sessions = {n: connect(shared) for n in range(4)}
    sizes = dict.fromkeys(sessions, 0)
    for n in turns:
        if n in sizes:
            sizes[n] += MEGABYTE // 4
            try:
                sessions[n].hold(sizes[n])
            except Refused:
                del sizes[n]
        assert shared.counters.total("bytes") == sum(sizes.values()) <= 3 * MEGABYTE
    assert list(sizes.values()) == [2 * MEGABYTE]


def test_only_the_idle_are_hung_up_on():
    reasons, running = [], service()
    idle, active = connect(running, hang_up=reasons.append), connect(running)
    idle.active_at -= 601
    running.sweep()
    running.sweep()
    assert reasons == ["idle for too long"]
    assert running.sessions == {active}


def test_draining_spares_a_session_with_a_message_in_hand():
    reasons, stopping = [], service()
    busy, _ = connect(stopping), connect(stopping, hang_up=reasons.append)
    busy.hold()
    stopping.draining = True
    stopping.sweep()
    assert reasons == ["shutting down, try again later"]
    assert stopping.sessions == {busy}


def test_a_queue_id_cannot_forge_a_log_line(caplog):
    caplog.set_level(logging.INFO)
    session = connect(service())
    session.report([session.decide(Incoming(SPAM))], len(SPAM), "A1\nerror: %s")
    [line] = caplog.messages
    assert line.startswith("A1\\nerror: %s: interface=milter verdict=spam score=")


def test_clients_scored_together_get_their_own_decisions_though_one_leaves():
    async def together():
        shared = service()
        mail = [(HAM, "a", None), (SPAM, "a", None), (HAM, "a", None), (SPAM, "a", 5), (HAM, "b", None)]
        left, *waiting = [
            shared.decide_soon(connect(shared), Incoming(raw, [to], reject)) for raw, to, reject in mail
        ]
        left.cancel()
        return await asyncio.wait_for(asyncio.gather(*waiting), 20)

    assert [(each.verdict.is_spam, each.users, each.rejected) for each in asyncio.run(together())] == [
        (True, ("a",), False),
        (False, ("a",), False),
        (True, ("a",), True),
        (False, ("b",), False),
    ]
