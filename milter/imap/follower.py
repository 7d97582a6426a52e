"""Noticing that a mailbox has changed, in few commands.

Nearly every move that teaches anything touches the inbox or a spam folder, so only those are asked about
often, and less often the longer they have been quiet. Failures are left to the caller.
"""

import random
import time
from collections.abc import Callable
from threading import Event

from imapclient import IMAPClient

from milter.imap import internals
from milter.imap.connection import Mailbox
from milter.imap.folders import INBOX, choose

# The shortest and the longest pause, in seconds.
VISIT_PAUSE = (10, 90)  # between logins to a mailbox that has no connection of its own
POLL_PAUSE = (2, 60)  # between questions on a connection that stays open

SURVEY_SECONDS = 600  # between looks at all the folders
RESCAN_SECONDS = 3600  # with no sign of change: mail comes of age, and not every server tells of keywords
SETTLE_SECONDS = 0.5  # so that a mailbox that keeps changing is not surveyed without a break

FolderStatus = dict[bytes, object]  # a folder's counters, which any change of its mail changes


class MailboxWatcher:
    """Calls `scan` with a connection whenever the mailbox may have something new to learn."""

    def __init__(self, mailbox: Mailbox, sorts: bool, scan: Callable[[IMAPClient], None]) -> None:
        self.stopping = Event()
        self._mailbox, self._sorts, self._scan = mailbox, sorts, scan
        self._scanned: dict[str, FolderStatus] = {}  # by folder, just before the last scan
        self._urgent: list[str] = []  # the folders that are asked about often; IDLE gets the first
        self._trusts_notify = True  # until a server hangs up at it
        self._changed_at = time.monotonic()
        self._survey_at = self._rescan_at = 0.0

    def visit(self, client: IMAPClient) -> float:
        """Catch up, on a new connection. Returns the seconds until the next visit."""
        if time.monotonic() >= self._survey_at or self._has_changed(client, self._urgent):
            self._scan_if_due(client, self._survey(client, stays=False))
        return self._pause(*VISIT_PAUSE)

    def stay(self, client: IMAPClient) -> None:
        """Catch up, and then follow each change until `stopping` is set."""
        to_notify = self._trusts_notify and client.has_capability("NOTIFY")
        idles = client.has_capability("IDLE")
        while not self.stopping.is_set():
            has_scanned = self._scan_if_due(client, self._survey(client, stays=True))
            self.stopping.wait(SETTLE_SECONDS)
            if has_scanned:
                continue  # it may have changed during the scan
            if to_notify:
                self._trusts_notify = to_notify = False  # it has been seen to crash Dovecot 2.3
                internals.ask_for_news_of_all_folders(client)
                self._trusts_notify = True
            while not self.stopping.is_set() and time.monotonic() < self._survey_at:
                idles = self._wait(client, idles)
                if internals.has_news(client) or self._has_changed(client, self._urgent[1:]):
                    break
            if internals.has_news_of_flags(client):
                self._rescan_at = 0  # without CONDSTORE, no counter shows it

    def _survey(self, client: IMAPClient, stays: bool) -> dict[str, FolderStatus]:
        """The state of every folder. With `stays`, the one to wait on is left selected."""
        chosen = choose(client, self._mailbox)
        # `sort` waits for new mail. Otherwise, a move between the two kinds of folder touches a spam folder.
        urgent = [INBOX, *chosen.spam] if self._sorts else [*chosen.spam, INBOX]
        self._urgent = list(dict.fromkeys(urgent))
        states = {}
        if stays:  # STATUS must not be asked of the selected folder (RFC 3501, section 6.3.10)
            said = client.select_folder(self._urgent[0], readonly=True)
            counters = (b"UIDVALIDITY", b"UIDNEXT", b"EXISTS", b"HIGHESTMODSEQ")
            states[self._urgent[0]] = {counter: said.get(counter) for counter in counters}
            internals.forget_news(client)
        for name in self._urgent + chosen.ham + chosen.sent:
            if name not in states:
                states[name] = _status(client, name)
        self._survey_at = _in_about(SURVEY_SECONDS)
        return states

    def _scan_if_due(self, client: IMAPClient, states: dict[str, FolderStatus]) -> bool:
        if states != self._scanned:
            self._changed_at = time.monotonic()
        elif time.monotonic() < self._rescan_at:
            return False
        survey_at, self._survey_at = self._survey_at, 0  # a scan that fails is due again at the next visit
        self._scan(client)
        self._scanned, self._survey_at, self._rescan_at = states, survey_at, _in_about(RESCAN_SECONDS)
        return True

    def _has_changed(self, client: IMAPClient, folders: list[str]) -> bool:
        try:
            return any(_status(client, name) != self._scanned.get(name) for name in folders)
        except IMAPClient.Error:
            self._survey_at = 0  # the folder may have been renamed
            raise

    def _wait(self, client: IMAPClient, idles: bool) -> bool:
        """For one pause, which news cuts short under IDLE. Returns whether the server still allows that."""
        pause = self._pause(*POLL_PAUSE)
        deadline = time.monotonic() + pause
        if idles and internals.idle(client, lambda: self.stopping.is_set() or time.monotonic() >= deadline):
            return True
        self.stopping.wait(pause)
        client.noop()
        return False

    def _pause(self, shortest: float, longest: float) -> float:
        """Someone who has just changed their mailbox is likely to do so again."""
        quiet_for = time.monotonic() - self._changed_at
        return min(max(shortest, quiet_for / 2), longest)


def _status(client: IMAPClient, folder: str) -> FolderStatus:
    counters = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", "UNSEEN"]
    if client.has_capability("CONDSTORE"):
        counters.append("HIGHESTMODSEQ")  # any change of flags
    return dict(client.folder_status(folder, counters))


def _in_about(seconds: float) -> float:
    """Spread out, or every mailbox's turn would come at the same moment."""
    return time.monotonic() + seconds * random.uniform(0.8, 1)
