"""Finding and waiting for the real servers that tests run."""

import os
import shutil
import socket
import time
from contextlib import suppress

import pytest

_ports = iter(range(12000 + os.getpid() % 100 * 100, 32000))


def need(program, package, root=False):
    """The program's path. Without it the test is skipped with advice, but fails in CI."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if path and (os.geteuid() == 0 or not root):
        return path
    advice = (
        f"run the tests as root to start {program}" if path else f"needs {program}: apt install {package}"
    )
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)


def free_port():
    """Never the same one twice, and below those that the kernel gives to clients meanwhile."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def wait_until(condition, seconds=30):
    """The condition's first true value. The limit is generous: it ends a hang and measures nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
