"""The real `nbmilter serve`, started from config text."""

import signal
import subprocess
import sys
from pathlib import Path

from tests.harness.programs import wait_until


class Daemon:
    """`with Daemon(folder, config) as daemon:` runs it from when it is ready until the block ends."""

    def __init__(self, folder, config, database=None, workers=1, env=None):
        self.config_file = Path(folder) / "nbmilter.toml"
        self.config_file.write_text(config)
        self.database = database or Path(folder) / "nbmilter.db"
        self.command = [sys.executable, "-m", "milter", "--config", str(self.config_file)]
        self.command += ["--db", str(self.database)]
        self._log_file = Path(folder) / "nbmilter.log"
        self._log_file.write_text("")
        self._workers = workers
        self._env = env

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        starts = self.log().count(" is ready: ")
        with self._log_file.open("ab") as log:
            command = [*self.command, "serve", "--workers", str(self._workers)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, env=self._env)
        try:
            wait_until(lambda: self.log().count(" is ready: ") > starts or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.kill()
            raise
        return self

    def log(self):
        return self._log_file.read_text()

    def reload(self, config=None):
        """Returns once the daemon has taken or refused the config."""
        if config is not None:
            self.config_file.write_text(config)
        reloads = self.log().count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log().count("reloaded") > reloads)

    def stop(self):
        """Drain, and return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def workers(self):
        """The process ids of its children."""
        pid = self.process.pid
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
