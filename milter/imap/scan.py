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
from milter.imap.folders import INBOX, choose, list_folder, reopen
from milter.imap.sent import read_sent
from milter.labels.correspondents import digest
from milter.labels.label import Label, class_name
from milter.labels.mailbox import JUNK, STALE, Context, Copy, Trail, Wait, decide, filing_since
from milter.message.extract import read
from milter.message.unwrapping import unwrap
from milter.progress import progress
from milter.store.database import Database
from milter.store.imap_state import MailboxState
from milter.store.ledger import Offer, Run
from milter.store.message import StoredMessage
from milter.store.rules import add_sent
from milter.training.parallel import parallel_map

# What became of messages: "spam", "ham", "relabelled" or "moved", or else why they were skipped.
ScanCounts = Counter[str]
Unreadable = set[tuple[int, int]]  # folders and UIDs at which the server hangs up
FolderDownloads = tuple[int, list[Download]]  # with their folder
SETTLED, WITHHELD = "already settled", "not given by the server"
SWAPPED = "held back, as `spam` and `ham` look swapped (mend them, or use --force)"

PLACED_SECONDS = 2  # from delivery to saving; less may be rounding
CLOCK_ERROR = 2 * 3600  # seconds by which the server's times may differ from ours
SAVE_EVERY = 1000  # messages in a transaction
NEW = Trail()


class Found(NamedTuple):
    """A message that has been downloaded and read."""

    folder: int
    uid: int
    tagged: bool | None
    placed: bool
    message: StoredMessage


class Scan:
    """Lists the folders when it is made; `learn` does the rest."""

    def __init__(
        self,
        client: IMAPClient,
        mailbox: Mailbox,
        database: Database,
        settings: Settings,
        *,
        unreadable: Unreadable,
        sorts: bool,
        dry_run: bool,
    ) -> None:
        self.client, self.mailbox, self.now = client, mailbox, time.time()
        self.advanced = False  # whether another try would have less to do
        self._database, self._settings, self._unreadable = database, settings, unreadable
        self._context = Context(settings.user(mailbox.address), self.now)
        key = digest(mailbox.account.host.lower(), mailbox.port, mailbox.address.lower())
        self.state = MailboxState(database, key, self._context.user, dry_run)
        # Anyone can write our header. It counts only where we do, and remove those that others wrote.
        only_sorted = (sorts or self.state.last_sort) and not settings.listeners
        self._believes_header = not (only_sorted or settings.trial)
        self.chosen = choose(client, mailbox)
        # Spam first: mail that is moved meanwhile then shows up in both kinds only if it is ham.
        spam, ham = self.chosen.spam, self.chosen.ham
        listed = [list_folder(client, name, name in spam) for name in spam + ham]
        self.folders = {folder.key: folder for folder in listed}
        self.copies: dict[bytes, list[Copy]] = defaultdict(list)  # those that are there now
        self._unknown = {folder.key: set(folder.marks) for folder in listed}
        self._came_back = False  # whether what is new and late in the inbox has been in a spam folder
        self._compare()

    def learn(self, run: Run, tally: ScanCounts) -> None:
        self._take(self._unknown, run, tally)
        self._weigh_save_dates()
        due, waiting = self._review()
        self._take(due, run, tally)
        tally.update(waiting)
        if not run.dry_run:
            self._read_sent_mail()
        self.state.save_last_uids(
            {key: folder.last_uid for key, folder in self.folders.items() if folder.is_spam}
        )
        self.state.finish_scan()

    def _missed_visits(self) -> int:
        """How many messages have come to a spam folder and left it again since the last scan."""
        missed = 0
        for key, folder in self.folders.items():
            if folder.is_spam and (last := self.state.last_uids.get(key)) is not None:
                missed += max(folder.last_uid - last - sum(uid > last for uid in folder.marks), 0)
        return missed

    def _read_sent_mail(self) -> None:
        for name in self.chosen.sent:
            if news := read_sent(self.client, name, self._settings, self._context.user, self.state.last_uids):
                add_sent(self._database, self._context.user, news.digests)
                self.state.save_last_uids({news.folder: news.last_uid})

    def _compare(self) -> None:
        """Bring the copies that are known up to date with the listings."""
        changed, left, afresh = [], [], {}
        for known in self.state.copies:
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
                past = self.state.trails.get(copy.identity, NEW)
                afresh[copy.identity] = Trail(taught=past.taught, moved=past.moved)
            if copy.tagged is not None and not (self._believes_header or self._settings.trial):
                copy = copy._replace(tagged=None)
            if copy is not known:
                changed.append(copy)
            self.copies[copy.identity].append(copy)
        self.state.save(changed, afresh, left)

    def _decide(self, identity: bytes) -> tuple[Trail, Label | Wait | None]:
        trail = self.state.trails.get(identity, NEW)
        return decide(self.copies.get(identity, ()), trail, self.state.judged.get(identity), self._context)

    def _weigh_save_dates(self) -> None:
        """Now that the spam folders are known: flagged mail was put in the inbox only if it is not
        delivered there. Otherwise its save date is false, and must not keep `sort` from moving it.
        """
        judged = self.state.judged
        not_sorted = (copies for identity, copies in self.copies.items() if identity not in judged)
        since = filing_since(copy for copies in not_sorted for copy in copies)
        if self._came_back:
            since = min(since, self.state.last_scan - PLACED_SECONDS)
        self._context = self._context._replace(filing_since=since)
        mended = []
        for copies in self.copies.values():
            for at, copy in enumerate(copies):
                if (
                    copy.noticed == self.now
                    and copy.tagged
                    and copy.received < since
                    and self._may_be_false(copy)
                ):
                    copies[at] = copy._replace(placed=False)
                    mended.append(copies[at])
        self.state.save(mended, {})

    def _may_be_false(self, copy: Copy) -> bool:
        """Opening a Maildir that Postfix writes gives new mail a late save date. Mail that was really put
        in the inbox has also been somewhere else: in a spam folder, or not here at the last scan.
        """
        was_elsewhere = copy.received < (self.state.last_scan or self.now) - CLOCK_ERROR
        in_inbox = self.folders[copy.folder].name == INBOX
        return copy.placed and in_inbox and not (was_elsewhere or self._came_back or copy.marks & JUNK)

    def _review(self) -> tuple[dict[int, set[int]], list[Wait]]:
        """By folder, a copy of each message that has a label to offer; and why each of the others waits."""
        due, waiting, changed = defaultdict(set), [], {}
        for identity in self.state.trails.keys() | self.copies.keys():
            trail, answer = self._decide(identity)
            if isinstance(answer, Label):
                copy = self.copies[identity][0]
                due[copy.folder].add(copy.uid)
                continue
            if answer:
                waiting.append(answer)
            if trail != self.state.trails.get(identity):
                changed[identity] = trail
        self.state.save((), changed)
        return due, waiting

    def _take(self, uids: dict[int, set[int]], run: Run, tally: ScanCounts) -> None:
        """Download these, while other processes read them, and record what they say."""
        missing = sum(map(len, uids.values()))
        pending: list[Found] = []
        failure: list[Exception] = []
        with progress(str(self.mailbox), missing) as advance:
            for found in parallel_map(partial(_read, self._settings), self._download(uids, failure)):
                if len(pending) >= SAVE_EVERY:
                    self._record(pending, run, tally)
                    pending = []
                pending += found
                missing -= len(found)
                advance(len(found))
            self._record(pending, run, tally)
        if failure:
            raise failure[0]
        if missing:
            tally[WITHHELD] += missing

    def _download(self, uids: dict[int, set[int]], failure: list[Exception]) -> Iterator[FolderDownloads]:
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

    def _record(self, batch: list[Found], run: Run, tally: ScanCounts) -> None:
        unknown = [found for found in batch if found.uid in self._unknown[found.folder]]
        # Junking a message and emptying the folder is a visit too, so each late one needs its own.
        late = sum(found.placed and self.folders[found.folder].name == INBOX for found in unknown)
        self._came_back |= late > 0 and late <= self._missed_visits()
        new = [self._new_copy(found) for found in unknown]
        held = self.chosen.swapped and not run.force
        offers: list[Offer] = []
        changed = {}
        for identity, found in {found.message.identity: found for found in batch}.items():
            changed[identity], answer = self._decide(identity)
            if isinstance(answer, Label):
                label = answer._replace(
                    folder=self.folders[found.folder].name, state="held" if held else "new"
                )
                offers.append((label, found.message))
        for (label, _), outcome in zip(offers, run.record(offers), strict=True):
            learnt = class_name(bool(label.spam)) if outcome == "learnt" else outcome
            tally[SETTLED if outcome == "unchanged" else SWAPPED if held else learnt] += 1
        self.state.save(new, changed)
        self.advanced |= bool(new or offers)

    def _new_copy(self, found: Found) -> Copy:
        folder, identity = self.folders[found.folder], found.message.identity
        marks, trail = folder.marks[found.uid], self.state.trails.get(identity, NEW)
        if marks & JUNK and (found.placed or trail.was_filed):
            marks |= STALE
        copy = Copy(
            folder=folder.key,
            uid=found.uid,
            identity=identity,
            in_spam=folder.is_spam,
            marks=marks,
            tagged=found.tagged if self._believes_header else None,
            received=found.message.received,
            placed=found.placed,
            noticed=self.now,
        )
        may_be_rescued = copy.tagged and identity not in self.state.judged  # see `_weigh_save_dates`
        if not may_be_rescued and self._may_be_false(copy):
            copy = copy._replace(placed=False)
        self._unknown[folder.key].remove(found.uid)
        self.copies[identity].append(copy)
        return copy


def _read(settings: Settings, batch: FolderDownloads) -> list[Found]:
    folder, downloads = batch
    found = []
    for uid, received, saved, raw in downloads:
        reading = read(unwrap(raw), settings.subject_tag, settings.authserv_id)
        message = StoredMessage.of(reading.identity, reading.extract, received or time.time())
        placed = bool(received) and saved - received >= PLACED_SECONDS
        found.append(Found(folder, uid, reading.tagged, placed, message))
    return found
