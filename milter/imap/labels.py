"""What a message's place in a mailbox says about it. Pure: docs/training.md has the same rules as a table.

Our own verdict is not a label, and deleting a message changes nothing. The answer depends only on
where the copies are now and on the message's history, so it does not matter which folder was scanned
first, and asking again offers nothing twice.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from milter.store.labels import Kind
from milter.store.sightings import Copy, History, Judged

DAY = 86400
SPAM_WAIT = 14 * DAY  # for someone to find a mistake in their spam folder
HAM_WAIT = 7 * DAY  # for someone to move the spam that we missed

# A copy's marks. STALE: the junk keyword came with it from another folder, so may be out of date.
SEEN, ANSWERED, JUNK, NOT_JUNK, STALE = 1, 2, 4, 8, 16


class Offer(NamedTuple):
    """A label for the ledger."""

    spam: bool
    kind: Kind


class Wait(StrEnum):
    """Why a message has no label yet."""

    UNREAD = "unread"
    RECENT = "passed by us under 7 days ago"
    UNCHALLENGED = "flagged by us under 14 days ago"
    UNFILED = "flagged by us, and not rescued"
    STALE = "with a junk keyword that may be stale"


def decide(
    copies: Sequence[Copy], past: History, judged: Judged | None, now: float
) -> tuple[History, Offer | Wait | None]:
    """The message's new history, and the label to offer or the reason to wait. None: nothing has changed."""
    filed = judged.filed if judged and not past.rescued else 0
    if judged and filed:
        leftovers = left_by_sort(copies, judged)
        copies = [copy for copy in copies if copy not in leftovers]
        if leftovers and not copies:
            return past._replace(gone=0), Wait.UNFILED
    if not copies:
        return past._replace(gone=past.gone or now), None

    ham = [copy for copy in copies if not on_spam_side(copy)]
    was_filed = past.was_filed or bool(filed) or any(copy.in_spam for copy in copies)
    if not ham:
        if past.rescued and not past.was_spam and all(copy.noticed <= past.rescued for copy in copies):
            return past, None  # it was copied out, and the good copy has since been deleted
        spam, answer = True, _as_spam(copies, past, filed, now)
    elif not was_filed and all(_is_doubtful(copy) for copy in ham):
        return past._replace(gone=0), Wait.STALE if past.taught is None else None
    elif past.was_spam or filed:
        return History(False, was_filed, rescued=now, taught=False, moved=True), Offer(False, "moved")
    else:
        spam, answer = False, Offer(False, "found") if len(ham) < len(copies) else _as_ham(ham, now)

    history = History(spam, was_filed, past.rescued, past.taught, past.moved)
    if past.taught == spam:
        return history, None
    if past.taught is not None:  # a label that no longer holds must not stand while its successor waits
        answer = Offer(spam, "moved" if past.moved or past.was_spam is not None else "found")
    if isinstance(answer, Offer):
        history = History(spam, was_filed, past.rescued, spam, answer.kind == "moved")
    return history, answer


def on_spam_side(copy: Copy) -> bool:
    """A spam folder outranks every keyword; elsewhere a not-junk keyword outranks a junk one."""
    return copy.in_spam or copy.marks & (JUNK | NOT_JUNK | STALE) == JUNK


def left_by_sort(copies: Sequence[Copy], judged: Judged) -> list[Copy]:
    """Inbox copies of a message that `sort` has filed which are no rescue: not yet moved, or sent again."""
    first = min((copy.received for copy in copies if copy.in_spam), default=float("inf"))
    inbox = (copy for copy in copies if copy.folder == judged.folder)
    return [copy for copy in inbox if copy.uid <= judged.uid or (copy.received > first and not copy.placed)]


def _is_doubtful(copy: Copy) -> bool:
    return bool(copy.marks & (STALE | NOT_JUNK) == STALE and not (copy.tagged and copy.placed))


def _as_spam(copies: Sequence[Copy], past: History, filed: float, now: float) -> Offer | Wait:
    if not filed and not any(copy.tagged for copy in copies):
        return Offer(True, "found" if past.was_spam is None else "moved")
    since = max(filed, min(copy.received for copy in copies))
    return Offer(True, "assumed") if now - since >= SPAM_WAIT else Wait.UNCHALLENGED


def _as_ham(copies: Sequence[Copy], now: float) -> Offer | Wait:
    reason = Wait.UNREAD
    for copy in copies:
        if copy.tagged:
            if copy.placed or copy.marks & (NOT_JUNK | ANSWERED):
                return Offer(False, "moved")
            reason = Wait.UNFILED  # the site may simply have no Sieve rule
        elif copy.marks & ANSWERED:
            return Offer(False, "found")
        elif copy.marks & SEEN:
            if copy.tagged is None or now - copy.received >= HAM_WAIT:
                return Offer(False, "found")
            reason = Wait.RECENT
    return reason
