"""Going through the mailboxes: scan each, train, and sort if that is wanted.

A mailbox that fails is reported, and the others go on. A failure of the database is raised.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple

from imapclient import IMAPClient

from milter.config import ImapAccount, Settings
from milter.errors import NbmilterError
from milter.imap.connection import ImapError, LoginFailed, Mailbox, Throttled, WrongPassword, connect
from milter.imap.scan import SWAPPED, Scan, ScanCounts, Unreadable
from milter.imap.sorting import sort_inbox
from milter.scoring.judge import Decision, Incoming, decide
from milter.scoring.verdict import Verdict
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.models import StoredModel
from milter.store.removal import stored_users
from milter.training.recording import record_now
from milter.training.trainer import Trainer

PAUSES = (0, 1, 3)  # seconds before each new try at a connection that dropped with nothing gained
THROTTLED_PAUSES = (2, 5, 15)  # likewise, at a server that asks us to slow down
MAX_WRONG_PASSWORDS = 5  # in a row, after which it is the master's own, and no more of its users are tried


class MailboxResult(NamedTuple):
    mailbox: Mailbox
    tally: ScanCounts
    error: ImapError | None


def failures(results: Sequence[MailboxResult]) -> list[ImapError]:
    """The errors, but for those of users who have left: their master login works for others."""
    working = {result.mailbox.account for result in results if not result.error}
    return [
        error
        for mailbox, _, error in results
        if error and not (isinstance(error, LoginFailed) and mailbox.account in working)
    ]


def unexpected(subject: object, error: Exception) -> ImapError:
    """For a fault of ours, or a reply that IMAPClient cannot parse. Its text is left out: it may be mail."""
    return ImapError(f"{subject}: unexpected {type(error).__name__}")


class Retrainer:
    """Its methods may be called from several threads. `warn` hears of failures and of held-back batches."""

    def __init__(
        self, settings: Settings, warn: Callable[[str], None], sorts: bool, dry_run: bool = False
    ) -> None:
        self.warn, self.sorts = warn, sorts
        self.settings, self._dry_run = settings, dry_run
        self._database = Database(settings.database)
        self._trainer = Trainer(self._database, settings)
        self._judging = StoredModel(self._database, settings.model)
        self._lock = Lock()  # for both models
        self._unreadable: dict[Mailbox, Unreadable] = defaultdict(set)
        self._warned: set[str] = set()

    def new_run(self, force: bool = False) -> Run:
        return Run(self._database, "sort" if self.sorts else "retrain", force, self._dry_run)

    def once(self, mailboxes: Sequence[Mailbox], force: bool = False) -> list[MailboxResult]:
        """One run over them all. With `force`, their labels are shared unvetted, those held back too."""
        run, results = self.new_run(force), []
        failed: dict[ImapAccount, ImapError] = {}
        working: set[ImapAccount] = set()
        wrong_passwords: Counter[ImapAccount] = Counter()
        renamed = (
            [name for name in stored_users(self._database) if self.settings.user(name) != name]
            if force
            else []
        )
        for mailbox in mailboxes:
            tally: ScanCounts = Counter()
            if not (error := failed.get(mailbox.account)) and (error := self._persist(mailbox, run, tally)):
                self.warn(str(error))
                if isinstance(error, WrongPassword) and mailbox.account not in working:
                    wrong_passwords[mailbox.account] += 1
                if error.for_everyone or wrong_passwords[mailbox.account] >= MAX_WRONG_PASSWORDS:
                    failed[mailbox.account] = error
            if not error:
                working.add(mailbox.account)
            if force:
                run.release(self.settings.names_of(mailbox.address, renamed))
            results.append(MailboxResult(mailbox, tally, error))
        self.train()
        return results

    def look(self, client: IMAPClient, mailbox: Mailbox) -> Scan:
        return Scan(
            client,
            mailbox,
            self._database,
            self.settings,
            unreadable=self._unreadable[mailbox],
            sorts=self.sorts,
            dry_run=self._dry_run,
        )

    def act(self, scan: Scan, run: Run, tally: ScanCounts, train_first: bool = True) -> None:
        """Learn, and sort if that is wanted. Without `train_first`, it sorts by the model that there is."""
        scan.learn(run, tally)
        if tally[SWAPPED]:
            self._warn_once(f"{scan.mailbox}: by their names and uses, its spam and ham folders look swapped")
        if self.sorts:
            if train_first:
                self.train()
            self._sort(scan, tally)
        elif not scan.chosen.spam and scan.mailbox.account.spam is None:
            self._warn_once(f"{scan.mailbox}: no folder is marked \\Junk, so name the spam folder in `spam`")

    def train(self) -> None:
        if not self._dry_run:
            with self._lock:
                for held in self._trainer.update():
                    self.warn(str(held))

    def _persist(self, mailbox: Mailbox, run: Run, tally: ScanCounts) -> ImapError | None:
        """Visit the mailbox, reconnecting for as long as that gets anywhere."""
        tries, connected = 0, False
        while True:
            scan = None
            try:
                with connect(mailbox) as client:
                    connected = True
                    self.act(scan := self.look(client, mailbox), run, tally)
                return None
            except ImapError as error:
                if scan and scan.advanced and not self._dry_run:
                    tries = 0
                pauses = THROTTLED_PAUSES if isinstance(error, Throttled) else PAUSES
                if not (connected and error.transient) or tries >= len(pauses):
                    return error
                if isinstance(error, Throttled):
                    self.warn(f"{error}; trying again in {pauses[tries]} s")
                time.sleep(pauses[tries])
                tries += 1
                if self._dry_run:  # it kept nothing, so it starts again
                    tally.clear()
            except NbmilterError:
                raise
            except Exception as error:
                return unexpected(mailbox, error)

    def _sort(self, scan: Scan, tally: ScanCounts) -> None:
        with self._lock:
            model = self._judging.require()
        if not model.ready:
            self._warn_once(
                "too little has been learnt to flag anything yet; `nbmilter status` says what is missing"
            )

        # A dry run counts what would be moved without a trial, and records nothing.
        if trial := self.settings.trial and not self._dry_run:
            self._warn_once("`trial` is on, so nothing is moved; `nbmilter history` lists the verdicts")
        decisions: list[Decision] = []

        def verdict(raw: bytes) -> Verdict:
            with self._lock:
                decisions.extend(decide(model, [Incoming(raw, [scan.mailbox.address])], self.settings))
            return decisions[-1].verdict

        try:
            tally["moved"] += sort_inbox(scan, verdict, ready=model.ready, dry_run=self._dry_run, trial=trial)
        finally:
            if not self._dry_run:
                self._record(decisions)

    def _record(self, decisions: Sequence[Decision]) -> None:
        try:
            record_now(decisions, "sort")
        except NbmilterError as error:  # the mail has been sorted all the same
            self._warn_once(f"not kept in the history: {error}")

    def _warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            self.warn(problem)
