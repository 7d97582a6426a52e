"""The label: the one record that goes from a mailbox or a command, through the ledger, to the model."""

from enum import IntEnum
from typing import Literal, NamedTuple

ADMIN = ""  # the user of what is taught without `--user`
MAX_SINGLE_ACTS = 20  # from one user in one run; nobody looks at each of more messages than this

ClassName = Literal["spam", "ham"]
State = Literal[
    "new",  # not vetted yet
    "shared",  # for everyone, unless the rest of the mail contradicts it
    "forced",  # for everyone, whatever the rest of the mail says
    "personal",  # for its own user only
    "held",  # in a batch that would do harm
]


class Strength(IntEnum):
    """How much a label says, from the least."""

    LEFT = 0  # the mail is where our own verdict put it
    FOUND = 1  # it lies in a folder, and nobody was seen to put it there
    BULK = 2  # someone moved or taught it along with many others
    ACT = 3  # someone moved, marked, answered or taught this message


class Label(NamedTuple):
    """Someone called a message spam or ham, or took that back."""

    identity: bytes
    user: str
    spam: bool | None  # None takes the user's earlier label back
    strength: Strength
    taken_for_spam: bool | None = None  # before this label: by our verdict, or by the folder that it left
    folder: str = ""  # the IMAP folder; none for a label given by hand
    state: State = "new"
    undone: bool = False
    run: int = 0
    id: int = 0  # rises with time

    @property
    def is_act(self) -> bool:
        return self.strength >= Strength.BULK

    @property
    def is_correction(self) -> bool:
        return self.is_act and self.spam is not None and self.taken_for_spam == (not self.spam)


def class_name(spam: bool) -> ClassName:
    return "spam" if spam else "ham"
