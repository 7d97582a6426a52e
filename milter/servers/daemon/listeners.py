"""The listening sockets: taken over from systemd, or opened. Any failure raises `NbmilterError`."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from milter.config import Address, Listener
from milter.errors import NbmilterError
from milter.servers.daemon.systemd import passed_sockets

BACKLOG = 1024
Sockets = list[tuple[str, socket.socket]]  # each with the name of its table in the config

_ADVICE = {
    errno.EADDRINUSE: "; stop the program that has it, or change `listen`",
    errno.ENOENT: "; create its folder",
}


@contextmanager
def listening(listeners: dict[str, Listener]) -> Iterator[Sockets]:
    sockets = [(_owner(name, passed, listeners), passed) for name, passed in passed_sockets()]
    with ExitStack() as cleanup:
        for name, listener in listeners.items():
            if name not in dict(sockets):
                sockets.append((name, open_listener(name, listener.listen, cleanup)))
        yield sockets


def address_of(listener: socket.socket) -> Address:
    place = listener.getsockname()
    return Address(f"[{place[0]}]:{place[1]}" if isinstance(place, tuple) else f"unix:{os.fsdecode(place)}")


def _owner(name: str, passed: socket.socket, listeners: dict[str, Listener]) -> str:
    """The table that a socket from systemd belongs to: by its name, else by its address."""
    if name in listeners:
        return name
    address = address_of(passed)
    for table, listener in listeners.items():
        if listener.listen == address:
            return table
    raise NbmilterError(f"systemd passed a socket on {address}, but no `listen` in the config matches it")


def open_listener(name: str, address: Address, cleanup: ExitStack) -> socket.socket:
    try:
        if address.path:
            return _open_unix(address.path, cleanup)
        return cleanup.enter_context(_open_tcp(address))
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None) or 0
        reason = (os.strerror(code) if code > 0 else str(error)) + _ADVICE.get(code, "")
        if code == errno.EACCES and not address.path:
            reason += "; a port below 1024 needs root or CAP_NET_BIND_SERVICE"
        raise NbmilterError(f"[{name}] cannot listen on {address}: {reason}") from None


def _open_tcp(address: Address) -> socket.socket:
    # Where a name has both kinds of address, IPv4 sorts first: `localhost` is 127.0.0.1.
    family, *_, place = min(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
    return socket.create_server(place, family=family, backlog=BACKLOG, dualstack_ipv6=address.host == "::")


def _open_unix(path: Path, cleanup: ExitStack) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a daemon that was killed
                path.unlink()
    elif path.exists():
        raise OSError("a file that is not a socket is in the way")
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    listener.listen(BACKLOG)
    # Open to every local user, as a loopback port is. The folder's mode narrows that.
    path.chmod(0o666)
    cleanup.callback(_remove, path, path.stat())
    return listener


def _remove(path: Path, ours: os.stat_result) -> None:
    """While we drained, a new daemon may have put its own socket there."""
    with suppress(OSError):
        if (found := path.stat()).st_ino == ours.st_ino and found.st_ctime_ns == ours.st_ctime_ns:
            path.unlink()
