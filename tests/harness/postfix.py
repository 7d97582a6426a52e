"""A throw-away Postfix on loopback, set up with the very snippets that the docs show."""

import os
import smtplib
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from milter.snippets import snippet
from tests.harness.programs import free_port, need, wait_until

MAIN_CF = """\
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mx.example.test
mydestination =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
alias_maps =
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
virtual_mailbox_domains = example.test
default_transport = error
notify_classes =
# Treat loopback clients like remote ones, and deliver their bytes as they are.
local_header_rewrite_clients =
lmtp_line_length_limit = 0
message_drop_headers =
# Retry within seconds.
in_flow_delay = 0
minimal_backoff_time = 1s
maximal_backoff_time = 2s
queue_run_delay = 1s
"""
MASTER_CF = """\
127.0.0.1:{submission_port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 1 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n - 0 flush
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """Use it in a `with`. `mode` is "milter", "before-queue", "after-queue" or None for no filter.

    Mail enters at `port`, meets the filter at `filter_port`, comes back from a proxy at `return_port`,
    and leaves by LMTP for `mailbox_port`. Only example.test is local. Postfix's user must be able to
    reach `folder`, which rules out pytest's tmp_path.
    """

    def __init__(self, folder, mode, mailbox_port, filter_port=None, main_cf=""):
        self.program = need("postfix", package="postfix", root=True)
        self.folder = Path(folder) / "postfix"
        self.port, self.submission_port, self.return_port = free_port(), free_port(), free_port()
        self.filter_port = filter_port or free_port()
        changes = {
            "smtp      inet": f"127.0.0.1:{self.port} inet",
            ":8894": f":{self.filter_port}",
            ":10025": f":{self.filter_port}",
            ":10026": f":{self.return_port}",
            ":10024": f":{mailbox_port}",
        }
        entrance = f"127.0.0.1:{self.port} inet n - n - - smtpd\n"
        self.config = {
            "main.cf": MAIN_CF.format(folder=self.folder) + snippet("postfix-lmtp.cf", changes) + main_cf,
            "master.cf": MASTER_CF.format(submission_port=self.submission_port)
            + (snippet(f"postfix-{mode}.cf", changes) if mode else entrance),
        }

    def __enter__(self):
        etc = self.etc = self.folder / "etc"
        etc.mkdir(parents=True)
        self.folder.parent.chmod(0o755)
        (self.folder / "queue").mkdir()
        for name, text in self.config.items():
            (etc / name).write_text(text)
            os.utime(etc / name, (time.time() - 60,) * 2)  # Postfix waits for a fresh file to settle
        subprocess.run([self.program, "-c", etc, "check"], check=True)
        postconf = [Path(self.program).with_name("postconf"), "-c", etc, "-h", "daemon_directory"]
        master = Path(subprocess.check_output(postconf, text=True).strip()) / "master"
        self.master = subprocess.Popen([master, "-c", etc, "-d"], start_new_session=True)
        try:
            wait_until(self._greets)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.master.terminate()
        self.master.wait()

    def _greets(self):
        assert self.master.poll() is None, self.log()
        with suppress(OSError), self.client(self.submission_port):
            return True
        return False

    def proxy_config(self):
        """nbmilter's `[smtp]` table for the proxy modes. More keys may be appended."""
        return snippet("smtp.toml", {":10025": f":{self.filter_port}", ":10026": f":{self.return_port}"})

    def client(self, port=None):
        return smtplib.SMTP("127.0.0.1", port or self.port, "client.example.org", timeout=60)

    def send(
        self, message, sender="sender@example.org", recipients=("alice@example.test",), port=None, **options
    ):
        """Send bytes with CRLF line ends. Refusals raise smtplib's errors."""
        with self.client(port) as client:
            return client.sendmail(sender, list(recipients), message, **options)

    def log(self):
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def queued(self):
        """How many messages Postfix still holds."""
        queues = (self.folder / "queue" / name for name in ("incoming", "active", "deferred", "hold"))
        return sum(len(files) for queue in queues for _, _, files in os.walk(queue))
