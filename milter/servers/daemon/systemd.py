"""Talking to systemd: sd_notify(3) and sd_listen_fds(3). Without systemd, both do nothing."""

import contextlib
import os
import socket
import time

_FIRST_DESCRIPTOR = 3


class Notifier:
    """Tells systemd the daemon's state. It clears the variables, so that no child speaks for us."""

    def __init__(self) -> None:
        path = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + path[1:] if path.startswith("@") else path
        self._watched = bool(os.environ.pop("WATCHDOG_USEC", ""))

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def alive(self) -> None:
        if self._watched:
            self._send("WATCHDOG=1")

    def _send(self, state: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)


def passed_sockets() -> list[tuple[str, socket.socket]]:
    """The sockets that systemd opened for this process, each with its FileDescriptorName."""
    if os.environ.pop("LISTEN_PID", "") != str(os.getpid()):
        return []
    count = int(os.environ.pop("LISTEN_FDS", "0"))
    names = os.environ.pop("LISTEN_FDNAMES", "").split(":") + [""] * count
    return [(names[n], socket.socket(fileno=_FIRST_DESCRIPTOR + n)) for n in range(count)]
