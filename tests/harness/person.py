"""A person with a mailbox on the test Dovecot, and nbmilter set up to learn from it."""

import itertools
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from imaplib import IMAP4
from unittest import mock

from milter.labels.standing import standing
from milter.message.extract import read
from milter.store import ledger
from milter.store.database import Database
from tests.harness.cli import run_cli

SEEN = b"\\Seen"
_numbers = itertools.count()


def letter(verdict=None, text=None):
    """A message like no other, with our header if there is a verdict."""
    number = next(_numbers)
    tag = f"X-Spam-Verdict: {verdict}\r\n" if verdict else ""
    head = f"{tag}From: sender{number}@example.org\r\nSubject: letter {number}\r\n"
    return (
        f"{head}Message-ID: <{number}@example.org>\r\n\r\n{text or f'Words of letter {number}.'}\r\n".encode()
    )


class Person:
    def __init__(self, dovecot, folder):
        self.dovecot, self.address = dovecot, f"person{next(_numbers)}@example.org"
        self.imap = dovecot.login(self.address)
        self.database, self.config = folder / "nbmilter.db", folder / "config.toml"
        self.configure()

    def configure(self, more=""):
        self.config.write_text(self.dovecot.account(self.address) + more, encoding="utf-8")

    def put(self, folder, raw, *flags, days=0):
        """With `days`, it was delivered that long ago and saved here now, as if moved."""
        self.imap.append(folder, raw, flags, datetime.now(UTC) - timedelta(days) if days else None)
        return raw

    def find(self, folder, raw):
        self.imap.select_folder(folder)
        bodies = self.imap.fetch(self.imap.search(), ["BODY.PEEK[]"])
        return [uid for uid, got in bodies.items() if read(got[b"BODY[]"]).identity == read(raw).identity]

    def move(self, raw, source, target):
        self.imap.move(self.find(source, raw), target)

    def flag(self, folder, raw, *flags):
        self.imap.set_flags(self.find(folder, raw), flags)

    def flags(self, folder):
        self.imap.select_folder(folder, readonly=True)
        return self.imap.get_flags(self.imap.search())

    def run(self, *args, status=0, input=None):
        result = run_cli(self.database, "--config", self.config, *args, input=input)
        assert result.exit_code == status, result.output
        return result

    @contextmanager
    def running(self, *args):
        """The command as a process of its own."""
        command = [sys.executable, "-m", "milter", "--config", self.config, "--db", self.database, *args]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def labels(self):
        """The ledger's labels, by message."""
        with Database(str(self.database)).reading() as connection:
            return ledger.labels_by_message(connection)

    def label(self, raw):
        """The label that is in force for a message, from whoever gave it last."""
        in_force = standing(self.labels().get(read(raw).identity, [])).values()
        latest = max(in_force, key=lambda label: label.id, default=None)
        return latest and {True: "spam", False: "ham", None: None}[latest.spam]

    def downloads(self, *args):
        """Run a command, and return how many literals (pieces of mail) and bytes in them it was sent."""
        with mock.patch.object(IMAP4, "read", autospec=True, side_effect=IMAP4.read) as reading:
            self.run(*args)
        return reading.call_count, sum(call.args[1] for call in reading.call_args_list)
