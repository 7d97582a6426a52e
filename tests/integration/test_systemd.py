"""The shipped units, and the daemon's side of systemd's protocols."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.programs import free_port, need, wait_until
from tests.harness.wire import SPAM, verdict_of

UNITS = sorted(
    unit for unit in (Path(__file__).parents[2] / "systemd").iterdir() if unit.suffix != ".sysusers"
)


def test_the_units_are_valid(tmp_path):
    for unit in UNITS:
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/local/bin/nbmilter", sys.executable))
    command = [
        need("systemd-analyze", package="systemd"),
        "verify",
        *(tmp_path / unit.name for unit in UNITS),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "nbmilter" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize("unit", [unit for unit in UNITS if unit.suffix == ".service"], ids=lambda u: u.name)
def test_exposure_is_at_most_two(unit):
    command = [need("systemd-analyze", package="systemd"), "security", "--offline=true", "--threshold=20"]
    subprocess.run([*command, unit], check=True)


@pytest.mark.parametrize("workers", [1, 2])
def test_systemd_hears_of_each_state(scratch, workers):
    def hear_until(state):
        while not (heard := systemd.recv(99)).startswith(state):
            assert heard == b"WATCHDOG=1"

    env = {**os.environ, "NOTIFY_SOCKET": f"{scratch}/notify", "WATCHDOG_USEC": "60000000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(env["NOTIFY_SOCKET"])
        systemd.settimeout(30)
        with Daemon(scratch, '[milter]\nlisten = "unix:milter.sock"', workers=workers, env=env) as daemon:
            hear_until(b"READY=1")
            hear_until(b"WATCHDOG=1")
            daemon.process.send_signal(signal.SIGHUP)
            hear_until(b"RELOADING=1\nMONOTONIC_USEC=")
            hear_until(b"READY=1")
            daemon.process.terminate()
            hear_until(b"STOPPING=1")


def test_a_socket_from_systemd_is_served_beside_our_own(scratch):
    def connection():
        with suppress(ConnectionRefusedError):
            return MilterClient(port)

    port, activate = free_port(), need("systemd-socket-activate", package="systemd")
    daemon = Daemon(scratch, f'[milter]\nlisten = "127.0.0.1:{port}"\n[spamd]\nlisten = "unix:spamd.sock"')
    with subprocess.Popen([activate, "-l", f"127.0.0.1:{port}", *daemon.command, "serve"]) as process:
        try:
            with wait_until(connection) as client:
                assert verdict_of(client.filter(SPAM)) == "spam"
            assert (scratch / "spamd.sock").is_socket()
        finally:
            process.terminate()
    assert process.returncode == 0
