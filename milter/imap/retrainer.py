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
from milter.imap.connection import ImapError, Mailbox, connect
from milter.imap.scan import Scan, Tally, Unreadable
from milter.imap.sorting import sort_inbox
from milter.scoring.judge import judge
from milter.scoring.verdict import Verdict
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.models import StoredModel
from milter.training.trainer import Trainer

PAUSES = (0, 1, 3)  # seconds before each new try at a connection that dropped with nothing gained


class Result(NamedTuple):
    mailbox: Mailbox
    tally: Tally
    error: ImapError | None


class Retrainer:
    """Its methods may be called from several threads. `warn` hears of failures and of held-back batches."""

    def __init__(
        self, settings: Settings, warn: Callable[[str], None], sorts: bool, dry_run: bool = False
    ) -> None:
        self.warn, self.sorts = warn, sorts
        self._settings, self._dry_run = settings, dry_run
        self._database = Database(settings.database)
        self._trainer = Trainer(self._database, settings)
        self._judging = StoredModel(self._database, settings.model)
        self._lock = Lock()  # for both models
        self._unreadable: dict[Mailbox, Unreadable] = defaultdict(set)
        self._warned: set[str] = set()

    def new_run(self, force: bool = False) -> Run:
        return Run(self._database, "sort" if self.sorts else "retrain", force, self._dry_run)

    def once(self, mailboxes: Sequence[Mailbox], force: bool = False) -> list[Result]:
        """One run over them all. With `force`, their labels are shared unvetted, those held back too."""
        run, results = self.new_run(force), []
        failed: dict[ImapAccount, ImapError] = {}
        for mailbox in mailboxes:
            tally: Tally = Counter()
            if not (error := failed.get(mailbox.account)) and (error := self._persist(mailbox, run, tally)):
                self.warn(str(error))
                if error.for_everyone:
                    failed[mailbox.account] = error
            if force:
                run.release(self._settings.user(mailbox.address))
            results.append(Result(mailbox, tally, error))
        self.train()
        return results

    def look(self, client: IMAPClient, mailbox: Mailbox) -> Scan:
        return Scan(client, mailbox, self._database, self._unreadable[mailbox], self._dry_run)

    def act(self, scan: Scan, run: Run, tally: Tally) -> None:
        scan.learn(run, self._settings, tally)
        if self.sorts:
            self._sort(scan, tally)
        elif not scan.chosen.spam and scan.mailbox.account.spam is None:
            self._warn_once(f"{scan.mailbox}: no folder is marked \\Junk, so name the spam folder in `spam`")

    def train(self) -> None:
        if not self._dry_run:
            with self._lock:
                for held in self._trainer.update():
                    self.warn(str(held))

    def _persist(self, mailbox: Mailbox, run: Run, tally: Tally) -> ImapError | None:
        """Visit the mailbox, reconnecting for as long as that gets anywhere."""
        pauses, connected = iter(PAUSES), False
        while True:
            scan = None
            try:
                with connect(mailbox) as client:
                    connected = True
                    self.act(scan := self.look(client, mailbox), run, tally)
                return None
            except ImapError as error:
                if scan and scan.advanced and not self._dry_run:
                    pauses = iter(PAUSES)
                if not (connected and error.transient) or (pause := next(pauses, None)) is None:
                    return error
                time.sleep(pause)
                if self._dry_run:  # it kept nothing, so it starts again
                    tally.clear()

    def _sort(self, scan: Scan, tally: Tally) -> None:
        self.train()
        with self._lock:
            model = self._judging.require()
        if not model.ready:
            self._warn_once(
                "too little has been learnt to flag anything yet; `nbmilter status` says what is missing"
            )

        def verdict(raw: bytes) -> Verdict:
            with self._lock:
                return judge(model, raw, self._settings, scan.mailbox.address)

        tally["moved"] += sort_inbox(scan, verdict, model.ready, self._dry_run)

    def _warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            self.warn(problem)
