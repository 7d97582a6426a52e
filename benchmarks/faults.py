"""What goes wrong during the soak. Each fault lasts a moment and is then mended. Needs root."""

import errno
import os
import socket
import socketserver
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

MOMENT = 1.5  # seconds


class Cable(socketserver.ThreadingTCPServer):
    """Carries connections to `port`. While `loose`, it breaks each at its next byte in either direction."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._far_port, self.loose = self.server_address[1], port, False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._far_port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=[far, near], daemon=True).start()
            self._carry(near, far)

    def _carry(self, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.loose:
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@contextmanager
def small_disk(folder):
    """A file system of its own, which can be filled without harm."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


class Faults:
    def __init__(self, daemon, cable):
        self._daemon, self._cable, self._database = daemon, cable, Path(daemon.database)
        self.all = [
            self.kill,
            self.reload,
            self.drop_next_hop,
            self.restart,
            self.lock,
            self.damage,
            self.fill_disk,
        ]

    def kill(self):
        self._daemon.kill()
        self._daemon.start()

    def restart(self):
        assert self._daemon.stop() == 0
        self._daemon.start()

    def reload(self):
        good = self._daemon.config_file.read_text()
        self._daemon.reload("not a config")
        self._daemon.reload(good)

    def drop_next_hop(self):
        self._cable.loose = True
        time.sleep(MOMENT)
        self._cable.loose = False

    def lock(self):
        with closing(sqlite3.connect(self._database, timeout=60, isolation_level=None)) as holder:
            holder.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            self._run_and_start_afresh()

    def damage(self):
        sound = self._database.read_bytes()
        self._database.write_bytes(sound[:100] + os.urandom(len(sound) // 2))
        self._run_and_start_afresh()
        self._database.write_bytes(sound)

    def fill_disk(self):
        ballast = self._database.with_name("ballast")
        try:
            ballast.write_bytes(bytes(101 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        learn = [*self._daemon.command, "learn", "spam", "-"]
        message = b"Subject: %b\n\nNo room.\n" % os.urandom(8).hex().encode()
        assert subprocess.run(learn, input=message, capture_output=True).returncode, "the disk was not full"
        self._run_and_start_afresh()
        ballast.unlink()

    def _run_and_start_afresh(self):
        """The fault meets a daemon that has a model in memory, and then one that has none."""
        time.sleep(MOMENT)
        self.kill()
        time.sleep(MOMENT)
