"""One look at a mailbox: download what is new, and offer the ledger each label that has become due.

It changes nothing on the server. Each batch goes into the ledger before it is noted as seen, so a
scan that is cut short at any moment loses nothing, and the next one carries on from there.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from imapclient import IMAPClient

from milter.config import Settings
from milter.imap.connection import Mailbox
from milter.imap.download import Damaged, Download, download
from milter.imap.folders import INBOX, Listing, choose, list_folder, reopen
from milter.imap.labels import JUNK, STALE, Offer, Wait, decide
from milter.message.extract import read
from milter.progress import progress
from milter.store.database import Database
from milter.store.labels import Label
from milter.store.ledger import Act, Run
from milter.store.sightings import Copy, History, Sightings, digest
from milter.training.parallel import parallel_map

# What became of messages: "spam", "ham", "relabelled" or "moved", or else why they were skipped.
Tally = Counter[str]
Unreadable = set[tuple[int, int]]  # folders and UIDs at which the server hangs up
Batch = tuple[int, list[Download]]  # with their folder
SETTLED, WITHHELD = "already settled", "not given by the server"

PLACED_SECONDS = 2  # from delivery to saving; less may be rounding
SAVE_EVERY = 1000  # messages in a transaction
NEW = History()


class Found(NamedTuple):
    """A message that has been downloaded and read."""

    folder: int
    uid: int
    identity: bytes
    tagged: bool | None
    received: float
    placed: bool
    extract: bytes


class Scan:
    """Lists the folders when it is made; `learn` does the rest."""

    def __init__(
        self, client: IMAPClient, mailbox: Mailbox, database: Database, unreadable: Unreadable, dry_run: bool
    ) -> None:
        self.client, self.mailbox, self.now = client, mailbox, time.time()
        self.advanced = False  # whether another try would have less to do
        self._unreadable = unreadable
        key = digest(mailbox.account.host.lower(), mailbox.port, mailbox.address.lower())
        self.sightings = Sightings(database, key, dry_run)
        self.chosen = choose(client, mailbox)
        # Spam first: mail that is moved meanwhile then shows up in both kinds only if it is ham.
        spam, ham = self.chosen.spam, self.chosen.ham
        listed = [list_folder(client, name, name in spam) for name in spam + ham]
        self.folders = {folder.key: folder for folder in listed}
        self.copies: dict[bytes, list[Copy]] = defaultdict(list)  # those that are there now
        self._unknown = {folder.key: set(folder.marks) for folder in listed}
        self._compare()

    def learn(self, run: Run, settings: Settings, tally: Tally) -> None:
        self._take(self._unknown, run, settings, tally)
        due, waiting = self._review()
        self._take(due, run, settings, tally)
        tally.update(waiting)
        self.sightings.finish_scan()

    def _compare(self) -> None:
        """Bring the copies that are known up to date with the listings."""
        changed, left, afresh = [], [], {}
        for known in self.sightings.copies:
            folder = self.folders.get(known.folder)
            if not folder or (marks := folder.marks.get(known.uid)) is None:
                left.append(known)
                continue
            self._unknown[folder.key].remove(known.uid)
            copy = known
            if marks != known.marks & ~STALE:
                if marks & known.marks & JUNK:
                    marks |= known.marks & STALE
                newly_junk = marks & ~known.marks & JUNK
                copy = copy._replace(marks=marks, noticed=self.now if newly_junk else copy.noticed)
            if folder.is_spam != known.in_spam:  # the config has changed; nobody has moved anything
                copy = copy._replace(in_spam=folder.is_spam)
                past = self.sightings.histories.get(copy.identity, NEW)
                afresh[copy.identity] = History(taught=past.taught, moved=past.moved)
            if copy is not known:
                changed.append(copy)
            self.copies[copy.identity].append(copy)
        self.sightings.save(changed, afresh, left)

    def _decide(self, identity: bytes) -> tuple[History, Offer | Wait | None]:
        past = self.sightings.histories.get(identity, NEW)
        return decide(self.copies.get(identity, ()), past, self.sightings.judged.get(identity), self.now)

    def _review(self) -> tuple[dict[int, set[int]], list[Wait]]:
        """By folder, a copy of each message that has a label to offer; and why each of the others waits."""
        due, waiting, changed = defaultdict(set), [], {}
        for identity in self.sightings.histories.keys() | self.copies.keys():
            history, answer = self._decide(identity)
            if isinstance(answer, Offer):
                copy = self.copies[identity][0]
                due[copy.folder].add(copy.uid)
                continue
            if answer:
                waiting.append(answer)
            if history != self.sightings.histories.get(identity):
                changed[identity] = history
        self.sightings.save((), changed)
        return due, waiting

    def _take(self, uids: dict[int, set[int]], run: Run, settings: Settings, tally: Tally) -> None:
        """Download these, while other processes read them, and record what they say."""
        missing = sum(map(len, uids.values()))
        pending: list[Found] = []
        failure: list[Exception] = []
        with progress(str(self.mailbox), missing) as advance:
            for found in parallel_map(partial(_read, settings.subject_tag), self._download(uids, failure)):
                if len(pending) >= SAVE_EVERY:
                    self._record(pending, run, settings, tally)
                    pending = []
                pending += found
                missing -= len(found)
                advance(len(found))
            self._record(pending, run, settings, tally)
        if failure:
            raise failure[0]
        if missing:
            tally[WITHHELD] += missing

    def _download(self, uids: dict[int, set[int]], failure: list[Exception]) -> Iterator[Batch]:
        """A failure ends the batches and is put aside, so that those still being read are not lost."""
        # Ham first, so that what is in both kinds of folder is never learnt as spam.
        for key, folder in reversed(self.folders.items()):
            try:
                if wanted := sorted(uid for uid in uids.get(key, ()) if (key, uid) not in self._unreadable):
                    reopen(self.client, self.mailbox, folder)
                    yield from ((key, batch) for batch in download(self.client, wanted))
            except Exception as error:
                if isinstance(error, Damaged):  # one such message must not hold up its mailbox for ever
                    self._unreadable.add((key, error.uid))
                    self.advanced = True
                failure.append(error)
                return

    def _without_false_save_dates(self, batch: list[Found]) -> list[Found]:
        """Most of an inbox was delivered to it. If its save dates say otherwise, they record something else:
        a migration, or (in a Dovecot Maildir, until first asked for) when each message was last flagged.
        """
        inbox = {key for key, folder in self.folders.items() if folder.name == INBOX}
        late = [found.placed for found in batch if found.folder in inbox and not found.tagged]
        # Once we know a mailbox, a few dozen late dates are someone's rescues.
        if sum(late) > max(len(late) // 2, 100 if self.sightings.last_scan else 4):
            return [found._replace(placed=False) if found.folder in inbox else found for found in batch]
        return batch

    def _record(self, batch: list[Found], run: Run, settings: Settings, tally: Tally) -> None:
        batch = self._without_false_save_dates(batch)
        new = [self._new_copy(found) for found in batch if found.uid in self._unknown[found.folder]]
        user, acts, changed = settings.user(self.mailbox.address), [], {}
        for identity, found in {found.identity: found for found in batch}.items():
            changed[identity], answer = self._decide(identity)
            if isinstance(answer, Offer):
                folder = self.folders[found.folder]
                acts.append(_act(found, answer, user, folder, bool(self.sightings.last_scan)))
        for act, outcome in zip(acts, run.record(acts), strict=True):
            tally[{"learnt": str(act.label), "unchanged": SETTLED}.get(outcome, outcome)] += 1
        self.sightings.save(new, changed)
        self.advanced |= bool(new or acts)

    def _new_copy(self, found: Found) -> Copy:
        folder = self.folders[found.folder]
        marks = folder.marks[found.uid]
        if marks & JUNK and (found.placed or self.sightings.histories.get(found.identity, NEW).was_filed):
            marks |= STALE
        key, uid, identity, tagged, received, placed, _ = found
        copy = Copy(key, uid, identity, folder.is_spam, marks, tagged, received, placed, self.now)
        self._unknown[folder.key].remove(found.uid)
        self.copies[found.identity].append(copy)
        return copy


def _act(found: Found, offer: Offer, user: str, folder: Listing, scanned_before: bool) -> Act:
    # Spam that we did not flag and that turns up between two scans was most likely put there just now.
    missed = offer.spam and offer.kind == "found" and scanned_before
    correction = offer.kind == "moved" or found.tagged == (not offer.spam) or missed
    label: Label = "spam" if offer.spam else "ham"
    source = f"imap:{folder.name}"
    return Act(found.identity, found.extract, label, user, offer.kind, source, found.received, correction)


def _read(subject_tag: str, batch: Batch) -> list[Found]:
    folder, downloads = batch
    found = []
    for uid, received, saved, raw in downloads:
        reading = read(raw, subject_tag)
        identity, tagged, extract = reading.identity, reading.tagged, reading.extract.pack()
        placed = bool(received) and saved - received >= PLACED_SECONDS
        found.append(Found(folder, uid, identity, tagged, received or time.time(), placed, extract))
    return found
