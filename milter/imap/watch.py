"""Following mailboxes as they change, each with one thread and one connection.

IDLE can watch only one folder, so it is given the one that most moves touch, and the rest are asked
for their STATUS in between. No failure ends a watch: it is reported, and tried again after a pause.
"""

import random
import selectors
import time
from collections import Counter
from collections.abc import Callable, Sequence
from threading import Event, Semaphore, Thread

import zstandard  # noqa: F401 (a fork while another thread first imports it would hang the child)
from imapclient import IMAPClient

from milter.errors import NbmilterError
from milter.imap.connection import Mailbox, connect
from milter.imap.folders import INBOX, choose
from milter.imap.retrainer import Result, Retrainer
from milter.imap.scan import Tally

POLL_SECONDS = 2
RESCAN_SECONDS = 600  # with no sign of change: mail comes of age, and folders are made
MAX_PAUSE = 30  # between tries at a server that is away
MAX_REFUSED_PAUSE = 900  # at one that refuses us, which may lock an account that keeps trying
SCANS_AT_ONCE = 4  # each holds its mailbox's state in memory
NEWS = ("EXISTS", "EXPUNGE", "FETCH")
STOP_SECONDS = 5  # for a scan to finish; one that is cut short loses nothing


def watch(retrainer: Retrainer, mailboxes: Sequence[Mailbox], report: Callable[[Result], None]) -> None:
    """Until a signal raises an exception in this thread. `report` hears of each scan."""
    stop, turn = Event(), Semaphore(SCANS_AT_ONCE)
    watchers = [_Watcher(retrainer, mailbox, report, stop, turn) for mailbox in mailboxes]
    try:
        for watcher in watchers:
            watcher.start()
        stop.wait()
    finally:
        stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        for watcher in filter(Thread.is_alive, watchers):
            watcher.join(max(deadline - time.monotonic(), 0))


class _Watcher(Thread):
    def __init__(
        self,
        retrainer: Retrainer,
        mailbox: Mailbox,
        report: Callable[[Result], None],
        stop: Event,
        turn: Semaphore,
    ) -> None:
        super().__init__(daemon=True)
        self._retrainer, self._mailbox, self._report, self._stopping = retrainer, mailbox, report, stop
        self._turn = turn
        self._failures = 0  # in a row

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                with connect(self._mailbox) as client:
                    self._follow(client)
            except Exception as error:  # even a fault of ours must not leave one mailbox silently unwatched
                known = isinstance(error, NbmilterError)
                longest = MAX_PAUSE if getattr(error, "transient", True) else MAX_REFUSED_PAUSE
                # Spread out, or every user of a server that restarts would log in at the same moment.
                pause = min(2**self._failures, longest) * random.uniform(0.5, 1)
                self._failures += 1
                problem = error if known else f"{self._mailbox}: unexpected {type(error).__name__}"
                self._retrainer.warn(f"{problem}; trying again in {pause:.0f} s")
                self._stopping.wait(pause)

    def _follow(self, client: IMAPClient) -> None:
        while not self._stopping.is_set():
            chosen = choose(client, self._mailbox)
            folders = chosen.spam + chosen.ham
            before = _status(client, folders)  # taken first, so that a change during the scan counts
            self._scan(client)
            # New mail comes to the inbox; a move between the kinds of folder touches a spam folder.
            client.select_folder(INBOX if self._retrainer.sorts or not folders else folders[0], readonly=True)
            rescan = time.monotonic() + RESCAN_SECONDS
            while (
                not self._stopping.is_set()
                and time.monotonic() < rescan
                and _status(client, folders) == before
            ):
                news = self._idle(client)
                self._failures = 0
                if news:
                    break

    def _scan(self, client: IMAPClient) -> None:
        tally: Tally = Counter()
        with self._turn:
            self._retrainer.act(self._retrainer.look(client, self._mailbox), self._retrainer.new_run(), tally)
        self._retrainer.train()
        self._report(Result(self._mailbox, tally, None))

    def _idle(self, client: IMAPClient) -> bool:
        """Wait a moment. True if the server has news of the selected folder."""
        if not client.has_capability("IDLE"):
            self._stopping.wait(POLL_SECONDS)
            return any(isinstance(line[0], int) for line in client.noop()[1])
        # Not `client.idle`, which fails if news comes before the go-ahead, as RFC 2177 allows.
        imap = client._imap
        imap.untagged_responses.clear()
        tag = imap._command("IDLE")
        while imap._get_response() is not None:
            if imap.tagged_commands[tag]:
                raise IMAPClient.Error("the server refuses IDLE")
        if not imap.untagged_responses.keys() & NEWS:
            with selectors.DefaultSelector() as selector:
                selector.register(client.socket(), selectors.EVENT_READ)
                selector.select(POLL_SECONDS)
        imap.send(b"DONE\r\n")
        imap._command_complete("IDLE", tag)
        return bool(imap.untagged_responses.keys() & NEWS)


def _status(client: IMAPClient, folders: list[str]) -> list[object]:
    items = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", "UNSEEN"]
    if client.has_capability("CONDSTORE"):
        items.append("HIGHESTMODSEQ")  # any change of flags
    return [client.folder_status(folder, items) for folder in folders]
