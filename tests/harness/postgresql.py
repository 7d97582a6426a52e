"""A throw-away PostgreSQL on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.harness.programs import free_port, need


class PostgreSQL:
    def __enter__(self):
        debian = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default="pg_ctl")
        self._bin = Path(need(str(debian), package="postgresql")).parent
        self._folder = Path(tempfile.mkdtemp(prefix="nb", dir="/tmp"))
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._as:
            shutil.chown(self._folder, **self._as)
        self._port, self._names = free_port(), itertools.count()
        self._run(
            "initdb", "--username=nbmilter", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--log", self._folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, options=""):
        """The URL of an empty database."""
        server, name = f"postgresql://nbmilter@127.0.0.1:{self._port}", f"test{next(self._names)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **self._as)
