"""Moving new spam from an inbox to the spam folder: the only code that changes a mailbox.

New mail is unread, was delivered to the inbox rather than put there, has never been in a spam folder,
and has not been judged before. A move is noted before it is made, so that it is never mistaken for a
person's, and one that was cut short is finished by the next run.
"""

from collections.abc import Callable

from imapclient import DELETED, IMAPClient

from milter.imap.connection import ImapError
from milter.imap.download import BATCH, download
from milter.imap.folders import INBOX, reopen
from milter.imap.scan import NEW, Scan
from milter.labels.mailbox import DAY, Copy, SortVerdict, left_by_sort
from milter.scoring.verdict import Verdict

LOOK_BACK = 7 * DAY  # from the last sort, or on the first from now: an old inbox is left as it is


def sort_inbox(
    scan: Scan, judge: Callable[[bytes], Verdict], *, ready: bool, dry_run: bool, trial: bool
) -> int:
    """Sort a mailbox that has just been scanned, and return how many messages are moved.

    A trial judges each new message once, and notes it as passed: it is not moved, then or later.
    """
    if not scan.chosen.spam:
        raise ImapError(f"{scan.mailbox}: no spam folder to move to; make one, and name it in `spam`")
    if INBOX not in scan.chosen.ham:
        raise ImapError(f"{scan.mailbox}: `ham` must include INBOX, or sort cannot see what is rescued")
    inbox = next(folder for folder in scan.folders.values() if folder.name == INBOX)
    new, spam = _candidates(scan, inbox.key, ready)
    if trial:
        spam = []  # not even those of a run that was cut short
    if new:
        reopen(scan.client, scan.mailbox, inbox)
    for batch in download(scan.client, sorted(new)):
        judged = {}
        for message in batch:
            copies, verdict = new[message.uid], judge(message.raw)
            if verdict.is_spam and not trial:
                judged[copies[0].identity] = SortVerdict(True, scan.now, inbox.key, message.uid)
                spam += copies
            else:
                judged[copies[0].identity] = SortVerdict(verdict.kind not in ("untrained", "unscored"))
        scan.state.save_judged(judged)
    if spam and not dry_run:
        reopen(scan.client, scan.mailbox, inbox, readonly=False)
        for start in range(0, len(spam), BATCH):
            _move(scan.client, [copy.uid for copy in spam[start : start + BATCH]], scan.chosen.spam[0])
    if ready:
        scan.state.finish_sort(scan.now)
    return len(spam)


def _candidates(scan: Scan, inbox: int, ready: bool) -> tuple[dict[int, list[Copy]], list[Copy]]:
    """The copies of each new message, under their highest UID; and copies that are known to be spam."""
    since = (scan.state.last_sort or scan.now) - LOOK_BACK
    new, spam = {}, []
    for identity, copies in scan.copies.items():
        past, judged = scan.state.trails.get(identity, NEW), scan.state.judged.get(identity)
        if past.rescued or past.taught is False:
            continue
        fresh = all(c.folder == inbox and not c.marks and not c.placed and c.received > since for c in copies)
        if judged and judged.filed:
            spam += [copy for copy in left_by_sort(copies, judged) if not copy.marks]
        elif fresh and not past.was_filed and (not judged or (ready and not judged.trained)):
            new[max(copy.uid for copy in copies)] = copies
    return new, spam


def _move(client: IMAPClient, uids: list[int], folder: str) -> None:
    if client.has_capability("MOVE"):
        client.move(uids, folder)
        return
    client.copy(uids, folder)
    client.add_flags(uids, [DELETED], silent=True)
    # A plain EXPUNGE would also destroy whatever the owner has flagged. Without UIDPLUS, ours stay flagged.
    if client.has_capability("UIDPLUS"):
        client.uid_expunge(uids)
