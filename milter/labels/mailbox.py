"""From where a message is in a mailbox, and how it got there, to a label.

docs/training.md has the rules of `_on_spam_side` and `_on_ham_side` as a table, in the same order.
Deleting a message changes nothing. The answer depends only on where the copies are now and on the
message's trail, so it does not matter which folder was scanned first, and asking again offers nothing twice.
"""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from milter.labels.label import Label, Strength

DAY = 86400
SPAM_WAIT = 14 * DAY  # for someone to find a mistake in their spam folder
HAM_WAIT = 7 * DAY  # for someone to move the spam that we missed

# A copy's marks. STALE: the junk keyword came with it from another folder, so may be out of date.
SEEN, ANSWERED, JUNK, NOT_JUNK, STALE = 1, 2, 4, 8, 16


class Copy(NamedTuple):
    """A message in a folder."""

    folder: int  # a digest of its name and UIDVALIDITY
    uid: int
    identity: bytes
    in_spam: bool  # the kind of folder
    marks: int
    tagged: bool | None  # whether our header says spam; None if it says nothing
    received: float  # INTERNALDATE
    placed: bool  # its save date is later than that, as after a move; some servers' are false
    noticed: float  # when it was first seen, or seen to get a junk keyword


class Trail(NamedTuple):
    """What is remembered of a message as it moves about one mailbox."""

    was_spam: bool | None = None  # the side that it was last on
    was_filed: bool = False  # it has been in a spam folder
    rescued: float = 0  # when it was last seen to come over from the spam side
    taught: bool | None = None  # whether the last label offered to the ledger was spam
    moved: bool = False  # that label came from an act
    gone: float = 0  # when its last copy left


class SortVerdict(NamedTuple):
    """What `sort` made of a message. Only `sort` writes these, so a scan beside it cannot lose one."""

    trained: bool  # false if the model could not yet say
    filed: float = 0  # when it was sent to the spam folder, from:
    folder: int = 0
    uid: int = 0


class Context(NamedTuple):
    """What holds for the whole mailbox."""

    user: str
    now: float
    filing_since: float = math.inf  # see the function of this name


class Wait(StrEnum):
    """Why a message has no label yet."""

    UNREAD = "unread"
    RECENT = "passed by us under 7 days ago"
    UNCHALLENGED = "flagged by us under 14 days ago"
    UNFILED = "flagged by us, and not rescued"
    STALE = "with a junk keyword that may be stale"


class _Facts(NamedTuple):
    copies: Sequence[Copy]  # those on the side that counts
    trail: Trail
    verdict: bool | None  # whether we called it spam, in a header or by sorting
    filed: float  # when `sort` moved it
    on_both_sides: bool
    context: Context


def filing_since(copies: Iterable[Copy]) -> float:
    """From when flagged mail is known to have been delivered straight to a spam folder, with a day to spare.

    Before that, or on a site with no such rule, flagged mail is in the inbox without anyone's help.
    """
    filed = (copy.received for copy in copies if copy.in_spam and copy.tagged and not copy.placed)
    return min(filed, default=math.inf) - DAY


def decide(
    copies: Sequence[Copy], trail: Trail, judged: SortVerdict | None, context: Context
) -> tuple[Trail, Label | Wait | None]:
    """The message's new trail, and the label to offer or the reason to wait. None: nothing has changed."""
    filed = judged.filed if judged and not trail.rescued else 0
    if judged and filed:
        leftovers = left_by_sort(copies, judged)
        copies = [copy for copy in copies if copy not in leftovers]
        if leftovers and not copies:
            return trail._replace(gone=0), Wait.UNFILED
    if not copies:
        return trail._replace(gone=trail.gone or context.now), None

    good = [copy for copy in copies if not is_on_spam_side(copy)]
    spam, was_filed = not good, trail.was_filed or bool(filed) or any(copy.in_spam for copy in copies)
    facts = _Facts(
        copies=good or copies,
        trail=trail,
        verdict=_our_verdict(copies, judged),
        filed=filed,
        on_both_sides=0 < len(good) < len(copies),
        context=context,
    )
    if spam and trail.rescued and not trail.was_spam and all(c.noticed <= trail.rescued for c in copies):
        return trail, None  # it was copied out, and the good copy has since been deleted
    if good and not was_filed and all(_may_be_stale(copy, context) for copy in good):
        return trail._replace(gone=0), Wait.STALE if trail.taught is None else None

    came_over = bool(good and (trail.was_spam or filed))
    now_trail = trail._replace(
        was_spam=spam, was_filed=was_filed, rescued=context.now if came_over else trail.rescued, gone=0
    )
    if trail.taught == spam and not came_over:
        return now_trail, None
    strength = _on_spam_side(facts) if spam else _on_ham_side(facts)
    changed_sides = came_over or trail.was_spam == (not spam)
    if trail.taught is not None:  # a label that no longer holds must not stand while its successor waits
        strength = Strength.ACT if trail.moved or trail.was_spam is not None else Strength.FOUND
    if isinstance(strength, Wait):
        return now_trail, strength
    acted = strength == Strength.ACT
    taken_for_spam = (not spam) if acted and changed_sides else facts.verdict
    label = Label(copies[0].identity, context.user, spam, strength, taken_for_spam)
    return now_trail._replace(taught=spam, moved=acted), label


def _on_spam_side(facts: _Facts) -> Strength | Wait:
    copies = facts.copies
    if facts.verdict:
        since = max(facts.filed, min(copy.received for copy in copies))
        return Strength.LEFT if facts.context.now - since >= SPAM_WAIT else Wait.UNCHALLENGED
    if facts.trail.was_spam is False:  # it was seen on the other side
        return Strength.ACT
    if facts.verdict is False and any(copy.placed or not copy.in_spam for copy in copies):
        return Strength.ACT
    return Strength.FOUND  # a Sieve rule or another filter may have filed it


def _on_ham_side(facts: _Facts) -> Strength | Wait:
    copies, context = facts.copies, facts.context
    if facts.trail.was_spam or facts.filed or any(copy.marks & ANSWERED for copy in copies):
        return Strength.ACT
    if facts.verdict and any(copy.marks & NOT_JUNK or _moved_out(copy, context) for copy in copies):
        return Strength.ACT
    if facts.on_both_sides:
        return Strength.FOUND
    if facts.verdict:
        return Wait.UNFILED  # the site may simply have no Sieve rule
    if not any(copy.marks & SEEN for copy in copies):
        return Wait.UNREAD
    if facts.verdict is None:
        return Strength.FOUND
    return Strength.LEFT if context.now - min(copy.received for copy in copies) >= HAM_WAIT else Wait.RECENT


def is_on_spam_side(copy: Copy) -> bool:
    """A spam folder outranks every keyword; elsewhere a not-junk keyword outranks a junk one."""
    return copy.in_spam or copy.marks & (JUNK | NOT_JUNK | STALE) == JUNK


def left_by_sort(copies: Sequence[Copy], judged: SortVerdict) -> list[Copy]:
    """Inbox copies of a message that `sort` has filed which are no rescue: not yet moved, or sent again."""
    first = min((copy.received for copy in copies if copy.in_spam), default=math.inf)
    inbox = (copy for copy in copies if copy.folder == judged.folder)
    return [copy for copy in inbox if copy.uid <= judged.uid or (copy.received > first and not copy.placed)]


def _our_verdict(copies: Sequence[Copy], judged: SortVerdict | None) -> bool | None:
    if judged and judged.trained:
        return bool(judged.filed)
    return max((copy.tagged for copy in copies if copy.tagged is not None), default=None)


def _moved_out(copy: Copy, context: Context) -> bool:
    """A save date alone proves nothing: in a Maildir that Postfix writes, opening the folder changes it."""
    return copy.placed and copy.received >= context.filing_since


def _may_be_stale(copy: Copy, context: Context) -> bool:
    return copy.marks & (STALE | NOT_JUNK) == STALE and not (copy.tagged and _moved_out(copy, context))
