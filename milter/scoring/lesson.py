"""Lessons: a row for each message in the shared model, with its label and what learning it did.

They are kept so that a message can be taken back exactly, and so that the threshold can be fitted.
"""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from milter.labels.label import Label, Strength
from milter.message.features import FIELDS

Lessons = NDArray[Any]

# What the mail in a mailbox had been taken for. Mail that is taught by hand is no fair sample of either
# verdict, so it counts as unjudged.
UNJUDGED, PASSED, FLAGGED = 0, 1, 2

LESSON = np.dtype(
    [
        ("identity", "V16"),
        ("user", "<u4"),  # a hash
        ("spam", "?"),
        ("strength", "u1"),
        ("verdict", "u1"),
        ("forced", "?"),
        ("received", "<f8"),
        ("withdrawn", "?"),  # in a list of changes: the message's earlier lesson has been taken back
        # Learning fills in the rest.
        ("scores", "<f4", len(FIELDS)),  # from the other messages alone
        ("tested", "?"),  # those were enough for the scores to mean something
        ("doubtful", "?"),  # they contradict the label, so it was not learnt
        ("weights", "<i2", len(FIELDS)),  # what was added to the counts
    ]
)
FROM_THE_LABEL = ["identity", "user", "spam", "strength", "verdict", "forced"]


def new_lessons(labels: Iterable[Label]) -> Lessons:
    verdicts = {None: UNJUDGED, False: PASSED, True: FLAGGED}
    rows = [
        (
            label.identity,
            crc32(label.user.encode()),
            label.spam,
            label.strength,
            verdicts[label.taken_for_spam] if label.folder else UNJUDGED,
            label.state == "forced",
        )
        for label in labels
    ]
    lessons = np.zeros(len(rows), LESSON)
    lessons[FROM_THE_LABEL] = np.array(rows, [(name, LESSON[name]) for name in FROM_THE_LABEL])
    return lessons


def in_learning_order(lessons: Lessons) -> Lessons:
    """By identity, which is as good as random and depends on nothing else.

    What we passed and was then found in Junk comes last, so that all the other mail is there to question it.
    """
    disputed = lessons["spam"] & (lessons["verdict"] == PASSED) & (lessons["strength"] < Strength.BULK)
    return lessons[np.lexsort((keys_of(lessons).byteswap(), disputed))]


def keys_of(lessons: Lessons) -> NDArray[np.uint64]:
    """The start of each identity, as a number: those sort far faster than bytes do."""
    return lessons["identity"].copy().view(np.uint64)[::2]


def latest(changes: Lessons) -> Lessons:
    """The lessons that stand after a list of changes, in its order."""
    from_the_end = np.unique(keys_of(changes)[::-1], return_index=True)[1]
    last = np.sort(len(changes) - 1 - from_the_end)
    standing: Lessons = changes[last[~changes["withdrawn"][last]]]
    return standing
