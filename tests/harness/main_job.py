"""The main job on real servers: folders, retrain, Postfix, the proxy, Dovecot with Sieve, a correction."""

import math
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.request import urlopen

from imapclient import SEEN

from milter.labels.mailbox import DAY
from milter.snippets import snippet
from tests.harness.daemon import Daemon
from tests.harness.dovecot import Dovecot
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import essence, sendable

USER = "alice@example.test"
FOLDERS = {"spam": "Junk", "ham": "INBOX"}
WITH_A_LATER_CLOCK = """
import time
time.time = lambda now=time.time: now() + {}
from milter.__main__ import main
main()
"""


@dataclass(frozen=True)
class Arrival:
    label: str  # by the folder that it is in
    uid: int
    content: bytes


class Site(ExitStack):
    """Use it in a `with`. The daemon starts with an empty model and is never restarted."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._metrics_port = folder, free_port()

    def __enter__(self):
        with ExitStack() as stack:
            dovecot = stack.enter_context(Dovecot(sieve=snippet("spam.sieve")))
            self.postfix = stack.enter_context(Postfix(self._folder, "before-queue", dovecot.lmtp_port))
            config = self.postfix.proxy_config() + dovecot.account(USER)
            config += f'[metrics]\nlisten = "127.0.0.1:{self._metrics_port}"\n'
            self.daemon = stack.enter_context(Daemon(self._folder, config))
            self.imap = stack.enter_context(dovecot.login(USER))
            self.push(stack.pop_all())
        return self

    def store(self, labelled):
        """Put (label, raw) pairs into the folders, as mail that was read before there was a filter."""
        for label, raw in labelled:
            self.imap.append(FOLDERS[label], sendable(raw).replace(b"\0", b"\x80"), flags=[SEEN])

    def retrain(self, days_later=0):
        """Returns once the daemon has taken up what was learnt, so there must be something to learn."""
        started = time.time()
        self._scan(days_later)
        wait_until(lambda: self._model_age() < time.time() - started - days_later * DAY)

    def _scan(self, days_later=0):
        options = self.daemon.command[self.daemon.command.index("milter") + 1 :]
        command = [sys.executable, "-c", WITH_A_LATER_CLOCK.format(days_later * DAY), *options, "retrain"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def live(self, rounds, habits, rng):
        """Send each round of (label, raw) pairs. The user reads it all, and corrects by their `habits`.

        After each round a fortnight passes. Yields each message's label, and that of the folder it came to.
        """
        for labelled in rounds:
            arrivals = self.send([raw for _, raw in labelled])
            self._scan()
            for folder_label, share in (("ham", habits.junks), ("spam", habits.rescues)):
                here = [
                    (label, each)
                    for (label, _), each in zip(labelled, arrivals, strict=True)
                    if each.label == folder_label
                ]
                yield from ((label, folder_label) for label, _ in here)
                self.imap.select_folder(FOLDERS[folder_label])
                self.imap.add_flags([each.uid for _, each in here], [SEEN], silent=True)
                for label, each in here:
                    if label != folder_label and rng.random() < share:
                        self.imap.move([each.uid], FOLDERS[label])
            self.retrain(days_later=15)

    def _model_age(self):
        with urlopen(f"http://127.0.0.1:{self._metrics_port}/metrics") as page:
            age = re.search(rb"\nnbmilter_model_age_seconds (\S+)", page.read())
        return float(age[1]) if age else math.inf

    def send(self, mail, port=None):
        """Send the raw messages through Postfix. Their arrivals, in the same order."""
        first_uids = {label: self.imap.select_folder(folder)[b"UIDNEXT"] for label, folder in FOLDERS.items()}
        with self.postfix.client(port) as client:
            for number, raw in enumerate(mail):
                client.sendmail(f"number{number}@example.org", [USER], sendable(raw))
        wait_until(lambda: not self.postfix.queued(), seconds=600)
        arrivals = {}
        for label, folder in FOLDERS.items():
            self.imap.select_folder(folder)
            new = [uid for uid in self.imap.search() if uid >= first_uids[label]]
            for uid, parts in self.imap.fetch(new, ["BODY.PEEK[]"]).items():
                number = int(re.match(rb"Return-Path: <number(\d+)@", parts[b"BODY[]"])[1])
                assert number not in arrivals, "delivered twice"
                arrivals[number] = Arrival(label, uid, parts[b"BODY[]"])
        assert len(arrivals) == len(mail), "mail was lost"
        return [arrivals[number] for number in range(len(mail))]

    def altered(self, mail, arrivals):
        """The messages that arrived neither as sent nor as Postfix and Dovecot alone deliver them."""
        pairs = zip(mail, (essence(arrival.content) for arrival in arrivals), strict=True)
        suspects = [(raw, arrived) for raw, arrived in pairs if arrived != essence(sendable(raw))]
        controls = self.send([raw for raw, _ in suspects], self.postfix.submission_port)
        pairs = zip(suspects, controls, strict=True)
        return [raw for (raw, arrived), control in pairs if arrived != essence(control.content)]

    def correct(self, arrivals):
        """Move each to the other folder, as a person who disagrees would, between two runs of the timer."""
        self._scan()
        for arrival in arrivals:
            self.imap.select_folder(FOLDERS[arrival.label])
            self.imap.move([arrival.uid], FOLDERS["ham" if arrival.label == "spam" else "spam"])
        self.retrain()
