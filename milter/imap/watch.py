"""Following any number of mailboxes with a few connections.

Up to `MAX_HELD` mailboxes keep a connection and a thread each. The rest are visited in turn, by a few
threads for each server, so a server that hangs holds up no other. One more thread keeps the config and the
lists of users current, and the calling thread trains. No failure ends a watch: it is reported, and tried
again after a pause.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Lock, Semaphore, Thread

import zstandard  # noqa: F401 (a fork while another thread first imports it would hang the child)
from imapclient import IMAPClient

from milter.config import ImapAccount, Settings
from milter.errors import NbmilterError
from milter.imap.backoff import Backoff
from milter.imap.connection import ImapError, LoginFailed, Mailbox, WrongPassword, connect, read_password
from milter.imap.follower import MailboxWatcher
from milter.imap.retrainer import MAX_WRONG_PASSWORDS, MailboxResult, Retrainer, unexpected
from milter.imap.roster import Roster
from milter.imap.scan import ScanCounts

MAX_HELD = 10  # by default, each takes one of Dovecot's 100 login processes
VISITORS = 4  # for each server; also the scans at once, each of which holds its mailbox's state in memory
GATHER_SECONDS = 15  # for which the changes found on visits are gathered, to be trained on together
RELOAD_SECONDS = 30
PASSWORD_SECONDS = 60  # for which visits share a password, so that its command does not run for each user
TICK_SECONDS = 0.2  # how often a thread with nothing to do looks for work
STOP_SECONDS = 5  # for a scan to finish; one that is cut short loses nothing


@dataclass
class _Server:
    scans: Semaphore = field(default_factory=lambda: Semaphore(VISITORS))
    waiting: dict["_Watched", float] = field(default_factory=dict)  # for a visit, and when it is due
    has_visitors: bool = False


@dataclass
class _Account:
    backoff: Backoff = field(default_factory=Backoff)
    wrong_passwords: int = 0  # in a row
    password: str = field(default="", repr=False)
    password_expires: float = 0


@dataclass(eq=False)
class _Watched:
    mailbox: Mailbox
    watcher: MailboxWatcher
    is_held: bool
    account: _Account
    server: _Server
    backoff: Backoff = field(default_factory=Backoff)

    @property
    def paused_until(self) -> float:
        return max(self.backoff.until, self.account.backoff.until)


class Watch:
    """`load` reads the config. `report` hears of each scan, and `announce` of who is being watched."""

    def __init__(
        self,
        retrainer: Retrainer,
        roster: Roster,
        load: Callable[[], Settings],
        report: Callable[[MailboxResult], None],
        announce: Callable[[str], None],
    ) -> None:
        self._retrainer, self._roster, self._load = retrainer, roster, load
        self._report, self._announce, self._warn = report, announce, retrainer.warn
        self._watched: dict[Mailbox, _Watched] = {}
        self._accounts: dict[ImapAccount, _Account] = defaultdict(_Account)
        self._servers: dict[tuple[str, int], _Server] = defaultdict(_Server)
        self._threads: list[Thread] = []
        self._train_at = math.inf
        self._lock = Lock()  # for `_train_at`, each server's `waiting`, and pauses
        self._stopping, self._finishing = Event(), False
        self._reloads: SimpleQueue[bool] = SimpleQueue()  # unlike an Event, safe in a signal handler

    def reload(self) -> None:
        """Read the config and the lists of users now, and start afresh. A signal handler may call this."""
        self._reloads.put(True)

    def finish(self) -> None:
        """End once any training under way is published. Unlike `stop`, it is safe in a signal handler."""
        self._finishing = True

    def run(self, mailboxes: Sequence[Mailbox]) -> None:
        """Until `stop` or `finish`, or until a signal raises an exception in this thread."""
        try:
            self._follow(mailboxes)
            Thread(target=self._keep_current, daemon=True).start()
            self._keep_training()
        finally:
            self.stop()
            for watched in list(self._watched.values()):
                watched.watcher.stopping.set()
            deadline = time.monotonic() + STOP_SECONDS
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def stop(self) -> None:
        self._stopping.set()

    def _keep_training(self) -> None:
        backoff = Backoff()
        while not (self._stopping.wait(TICK_SECONDS) or self._finishing):
            with self._lock:
                if time.monotonic() < max(self._train_at, backoff.until):
                    continue
                self._train_at = math.inf
            try:
                self._retrainer.train()
            except Exception as error:
                problem = error if isinstance(error, NbmilterError) else unexpected("training", error)
                self._warn(f"{problem}; trying again in {backoff.fail(error):.0f} s")
                self._train_within(0)

    def _train_within(self, seconds: float) -> None:
        with self._lock:
            self._train_at = min(self._train_at, time.monotonic() + seconds)

    def _keep_current(self) -> None:
        last_problem = ""
        while True:
            afresh = False
            with suppress(Empty):
                afresh = self._reloads.get(timeout=RELOAD_SECONDS)
            if self._stopping.is_set():
                return
            try:
                if (settings := self._load()) != self._retrainer.settings:
                    self._retrainer, afresh = Retrainer(settings, self._warn, self._retrainer.sorts), True
                    self._train_within(0)
                last_problem = ""
            except NbmilterError as error:
                if str(error) != last_problem:
                    self._warn(f"{error}; keeping the last config")
                last_problem = str(error)
            self._follow(self._roster.read(self._retrainer.settings), afresh)

    def _follow(self, mailboxes: Sequence[Mailbox], afresh: bool = False) -> None:
        """Give just these mailboxes a watcher. `afresh` ends every pause, and has them all scanned again."""
        before, held = set(self._watched), _to_hold(mailboxes)
        wanted = {mailbox: mailbox in held for mailbox in mailboxes}
        if afresh:
            self._accounts.clear()
        for mailbox, watched in list(self._watched.items()):
            if afresh or wanted.get(mailbox) != watched.is_held:
                self._watched.pop(mailbox).watcher.stopping.set()
        for name in sorted(set(map(str, before)) - set(map(str, wanted))):
            self._announce(f"{name} is no longer listed.")
        if before != wanted.keys():
            self._announce(f"Watching {len(wanted):,} mailbox{'es' * (len(wanted) != 1)}.")
        for mailbox, is_held in wanted.items():
            if mailbox not in self._watched:
                self._start(mailbox, is_held)

    def _start(self, mailbox: Mailbox, is_held: bool) -> None:
        server = self._servers[mailbox.account.host.lower(), mailbox.port]
        watcher = MailboxWatcher(
            mailbox, self._retrainer.sorts, partial(self._scan, mailbox, server, is_held)
        )
        watched = _Watched(mailbox, watcher, is_held, self._accounts[mailbox.account], server)
        self._watched[mailbox] = watched
        if is_held:
            self._start_thread(partial(self._hold, watched))
            return
        with self._lock:
            server.waiting[watched] = 0
        if not server.has_visitors:
            server.has_visitors = True
            for _ in range(VISITORS):
                self._start_thread(partial(self._keep_visiting, server))

    def _start_thread(self, work: Callable[[], None]) -> None:
        thread = Thread(target=work, daemon=True)
        thread.start()
        self._threads = [*filter(Thread.is_alive, self._threads), thread]

    def _hold(self, watched: _Watched) -> None:
        while not watched.watcher.stopping.wait(max(watched.paused_until - time.monotonic(), 0)):
            try:
                with connect(watched.mailbox) as client:
                    watched.account.wrong_passwords = 0
                    watched.watcher.stay(client)
            except Exception as error:  # even a fault of ours must not leave one mailbox silently unwatched
                self._pause(watched, error)

    def _keep_visiting(self, server: _Server) -> None:
        while not self._stopping.is_set():
            if not (watched := self._take_due(server)):
                self._stopping.wait(TICK_SECONDS)
            elif not watched.watcher.stopping.is_set():
                pause = self._visit(watched)
                with self._lock:
                    server.waiting[watched] = max(time.monotonic() + pause, watched.backoff.until)

    def _take_due(self, server: _Server) -> _Watched | None:
        """The mailbox whose visit is most overdue."""
        now = time.monotonic()
        with self._lock:
            due = [each for each, at in server.waiting.items() if at <= now and each.paused_until <= now]
            if watched := min(due, key=server.waiting.__getitem__, default=None):
                del server.waiting[watched]
            return watched

    def _visit(self, watched: _Watched) -> float:
        """Returns the seconds until the next visit."""
        account = watched.account
        try:
            if account.wrong_passwords or time.monotonic() > account.password_expires:
                account.password = read_password(watched.mailbox.account)
                account.password_expires = time.monotonic() + PASSWORD_SECONDS
            with connect(watched.mailbox, account.password) as client:
                account.wrong_passwords = 0
                return watched.watcher.visit(client)
        except Exception as error:
            self._pause(watched, error)
            return 0

    def _scan(self, mailbox: Mailbox, server: _Server, is_held: bool, client: IMAPClient) -> None:
        """Each scan is a run of its own, so that one person's slip can be undone alone."""
        retrainer = self._retrainer
        counts: ScanCounts = Counter()
        try:
            with server.scans:
                retrainer.act(
                    retrainer.look(client, mailbox), retrainer.new_run(), counts, train_first=is_held
                )
        finally:  # a scan that is cut short keeps what it has learnt
            self._report(MailboxResult(mailbox, counts, None))
            self._train_within(0 if is_held else GATHER_SECONDS)

    def _pause(self, watched: _Watched, error: Exception) -> None:
        """Leave the mailbox alone for a while, or its whole account if the others would fail alike."""
        if not isinstance(error, NbmilterError):
            error = unexpected(watched.mailbox, error)
        account = watched.account
        with self._lock:
            account.wrong_passwords += isinstance(error, WrongPassword)
            is_shared = not isinstance(error, ImapError) or error.for_everyone  # the first is the database's
            if is_shared or account.wrong_passwords >= MAX_WRONG_PASSWORDS:
                if account.backoff.until > time.monotonic():
                    return  # another thread has just met the same
                pause = account.backoff.fail(error)
            else:
                pause = watched.backoff.fail(error)
                has_left = isinstance(error, LoginFailed) and watched.mailbox.account.is_master
                if has_left and watched.backoff.failures > 1:
                    return  # it has been said
        self._warn(f"{error}; trying again in {pause:.0f} s")


def _to_hold(mailboxes: Sequence[Mailbox]) -> set[Mailbox]:
    """The mailboxes of as many whole accounts as fit, smallest first."""
    by_account = defaultdict(list)
    for mailbox in mailboxes:
        by_account[mailbox.account].append(mailbox)
    held: set[Mailbox] = set()
    for together in sorted(by_account.values(), key=len):
        if len(held) + len(together) <= MAX_HELD:
            held.update(together)
    return held
