"""The daemon's life: starting, reloading, stopping, its workers and its metrics."""

import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient, edited, transaction
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import HAM, SPAM, verdict_of

one_or_two_workers = pytest.mark.parametrize("workers", [1, 2])


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def config(port):
    return f'[milter]\nlisten = "127.0.0.1:{port}"\n'


def filtered(port, raw=SPAM):
    with MilterClient(port) as client:
        return client.filter(raw)


def refuses(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def test_a_config_with_no_listener_is_an_error(nbmilter):
    result = nbmilter("serve")
    assert result.exit_code == 1
    assert "nothing to serve: add [smtp]" in result.stderr


def test_a_port_in_use_is_one_line(scratch, config, port):
    daemon = Daemon(scratch, config)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(AssertionError):
        daemon.start()
    [line] = daemon.log().splitlines()
    assert f"[milter] cannot listen on 127.0.0.1:{port}: Address already in use" in line
    assert daemon.process.returncode == 1


def test_each_message_gets_one_log_line_without_its_text(scratch):
    with Daemon(scratch, '[milter]\nlisten = "unix:milter.sock"') as daemon:
        filtered(scratch / "milter.sock")
    _, line, _ = daemon.log().splitlines()
    pattern = r"4F2A1: interface=milter verdict=spam score=[\d.]+ reason=gtube size=\d+ time=[\d.]+ms"
    assert re.fullmatch(pattern, line)


@one_or_two_workers
def test_a_reload_takes_a_good_config_and_keeps_it_over_a_bad_one(scratch, config, port, workers):
    with Daemon(scratch, config, workers=workers) as daemon, MilterClient(port) as early:
        daemon.reload('subject_tag = "[SPAM]"\n' + config.replace(str(port), "1"))
        wait_until(lambda: b"Subject: [SPAM] Lunch" in early.filter(SPAM))
        daemon.reload("subjetc_tag = 1")
        assert b"Subject: [SPAM] Lunch" in filtered(port)
    assert "[milter] stays as it was" in daemon.log()
    assert re.search("the old config stays: .*subjetc_tag", daemon.log())


@one_or_two_workers
def test_a_stop_finishes_the_message_in_hand_and_takes_no_more(scratch, config, port, workers):
    with (
        Daemon(scratch, config, workers=workers) as daemon,
        MilterClient(port) as busy,
        MilterClient(port) as idle,
    ):
        *start, end = transaction(SPAM)
        busy.sendall(b"".join(start))
        daemon.process.terminate()
        assert idle.recv(1) == b""
        wait_until(lambda: refuses(port))
        assert daemon.process.poll() is None
        busy.sendall(end)
        assert verdict_of(edited(SPAM, busy.answer())) == "spam"
        assert daemon.process.wait(30) == 0


def test_idle_clients_and_those_past_the_limit_are_told(scratch, port):
    config = f'[spamd]\nlisten = "127.0.0.1:{port}"\n[limits]\nconnections = 1\nidle_seconds = 0.5'
    address = ("127.0.0.1", port)
    with Daemon(scratch, config), socket.create_connection(address, 30) as idle:
        with socket.create_connection(address, 30) as extra:
            assert extra.recv(99) == b"SPAMD/1.0 75 too many connections, try again later\r\n"
        assert idle.recv(99) == b"SPAMD/1.0 75 idle for too long\r\n"


def test_dead_workers_are_replaced_and_orphans_end(scratch, config, port):
    with Daemon(scratch, config + "[limits]\nconnections = 1", workers=2) as daemon, MilterClient(port):
        first = set(daemon.workers())
        for worker in first:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: len(set(daemon.workers()) - first) == 2)
        assert verdict_of(filtered(port)) == "spam"  # the dead worker's connection no longer counts
        second = daemon.workers()
        daemon.kill()
        wait_until(lambda: not any(map(is_running, second)))
    assert daemon.log().count("ended with status -9: replacing it") == 2


def is_running(pid):
    with suppress(OSError):
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    return False


def test_metrics_add_up_over_the_workers(scratch, config, port, trained_db, nbmilter):
    nbmilter("learn", "ham", "-", input=b"X-Spam-Verdict: spam\r\n" + HAM)
    url = f"http://127.0.0.1:{(metrics_port := free_port())}"
    get = build_opener(ProxyHandler({})).open
    config += f'[metrics]\nlisten = "127.0.0.1:{metrics_port}"'
    with Daemon(scratch, config, trained_db, workers=2) as daemon:
        for paused in daemon.workers():  # so that each of them serves one
            os.kill(paused, signal.SIGSTOP)
            try:
                filtered(port)
            finally:
                os.kill(paused, signal.SIGCONT)
        families = text_string_to_metric_families(get(f"{url}/metrics").read().decode())
        with pytest.raises(HTTPError, match="404"):
            get(url)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["nbmilter_verdicts_total", "milter", "spam"] == 2
    assert values["nbmilter_verdicts_total", "milter", "ham"] == 0
    assert values["nbmilter_scoring_seconds_count",] == values["nbmilter_scoring_seconds_bucket", "+Inf"] == 2
    assert values["nbmilter_model_messages", "spam"] >= 10
    assert values["nbmilter_corrections", "rescued"] == 1
    assert values["nbmilter_corrections", "missed"] == values["nbmilter_history_dropped_total",] == 0
    assert values["nbmilter_model_age_seconds",] > 0
    assert values["nbmilter_database_bytes",] >= trained_db.stat().st_size


def test_messages_sent_without_waiting_are_answered_in_order_after_the_client_is_done(scratch, config, port):
    with Daemon(scratch, config), MilterClient(port), MilterClient(port) as client:
        client.sendall(b"".join(transaction(SPAM) + transaction(HAM) + transaction(SPAM)))
        client.shutdown(socket.SHUT_WR)
        heard = b"".join(iter(lambda: client.recv(65536), b""))
    assert re.findall(rb"X-Spam-Verdict\0 (\w+)", heard) == [b"spam", b"untrained", b"spam"]


def test_nonsense_ends_only_its_own_connection(scratch, config, port):
    with Daemon(scratch, config) as daemon, MilterClient(port) as good, MilterClient(port) as bad:
        bad.sendall(b"EHLO example.org\r\n")
        with pytest.raises(ConnectionError):
            bad.answer()
        assert good.filter(HAM).endswith(HAM)
    assert "warning: milter: a packet claims" in daemon.log()
