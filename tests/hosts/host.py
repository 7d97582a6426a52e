"""A throw-away Debian mail host with real systemd: an overlay of a folder that `.ci/make-hosts` made."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.harness.programs import wait_until

ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/srv/wheels",
}
LOG = "journalctl --no-pager --lines 40"
SEND = """
import smtplib, sys
with smtplib.SMTP("localhost") as client:
    client.ehlo()
    options = ["SMTPUTF8"] if client.has_extn("smtputf8") else []
    message = sys.stdin.buffer.read().replace(b"\\n", b"\\r\\n")
    client.sendmail("root@localhost", sys.argv[1] + "@localhost", message, options)
"""


def _own_cgroup():
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    top = next(folder for _, folder, kind, *_ in mounts if kind == "cgroup2")
    return Path(top + Path("/proc/self/cgroup").read_text().split("0::")[1].strip())


class Host:
    """Use it in a `with` statement. `host / "etc/hosts"` is a file in it."""

    def __init__(self, stock):
        self._stock = stock

    def __enter__(self):
        self._scratch = Path(tempfile.mkdtemp(prefix="host-", dir=self._stock.parent))
        self._cgroup = _own_cgroup() / f"nbmilter-{self._scratch.name}"
        self._cgroup.mkdir()
        boot = [Path(__file__).with_name("boot"), self._stock, self._scratch, self._cgroup]
        self._process = subprocess.Popen(boot, stdin=subprocess.DEVNULL)
        try:
            self.pid = wait_until(self._systemd)
            wait_until(lambda: self.attempt("systemctl is-active postfix dovecot multi-user.target"), 120)
            self.attempt("systemctl is-system-running --wait")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()  # and with it systemd, and so every process of the host
        self._process.wait()
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            Path(folder).rmdir()
        shutil.rmtree(self._scratch)

    def _systemd(self):
        assert self._process.poll() is None, "the host did not boot"
        pid = self._process.pid
        with suppress(OSError):
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return child
        return None

    def __truediv__(self, path):
        return Path(f"/proc/{self.pid}/root", path)

    def run(self, script, status=0, input=""):
        """What a shell script prints, to either stream."""
        result = self._enter(script, input)
        assert result.returncode == status, f"{script}\n{result.stdout}\n{self._enter(LOG, '').stdout}"
        return result.stdout

    def attempt(self, script):
        return self._enter(script, "").returncode == 0

    def _enter(self, script, input):
        namespaces = ["--mount", "--pid", "--net", "--uts", "--ipc"]
        return subprocess.run(
            ["nsenter", "--target", self.pid, *namespaces, "sh", "-ec", script],
            env=ENVIRONMENT,
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )

    def send(self, recipient, body="Hello.", subject="Hello"):
        """By port 25, asking for SMTPUTF8 if that is offered. It returns once the queue is empty again."""
        self.run(f"python3 -c '{SEND}' {recipient}", input=f"Subject: {subject}\n\n{body}\n")
        wait_until(lambda: not self.run("postqueue -j"))

    def mail(self, user, folder):
        return self.run(f"doveadm fetch -u {user} text mailbox {folder}")

    def learnt_spam(self):
        return json.loads(self.run("runuser -u nbmilter -- nbmilter status --json"))["messages"]["spam"]

    def servers_config(self):
        """Each file of Postfix's and Dovecot's config, with its owner, mode and digest."""
        files = "find /etc/postfix /etc/dovecot -type f"
        return sorted(self.run(f"{files} -printf '%p %u %g %m\\n' -exec sha256sum {{}} +").splitlines())
