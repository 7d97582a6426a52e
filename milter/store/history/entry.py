"""What the history knows of one message."""

from typing import NamedTuple

import msgspec

from milter.errors import printable
from milter.message.extract import Extract
from milter.scoring.verdict import Verdict

MAX_SEARCHED = 200  # characters of a sender or a subject


class Record(msgspec.Struct, frozen=True, array_like=True):
    """What was decided. New fields go last: this is stored."""

    verdict: Verdict
    users: tuple[str, ...]
    interface: str
    queue_id: str = ""
    rejected: bool = False
    other_flag: bool | None = None  # in a trial, whether the other filter called it spam

    @property
    def sole_user(self) -> str:
        """The recipient, if there is just one."""
        return self.users[0] if len(self.users) == 1 else ""

    @property
    def other_verdict(self) -> str:
        return {None: "", True: "spam", False: "ham"}[self.other_flag]


class Entry(NamedTuple):
    time: float
    identity: bytes
    extract: Extract
    record: Record
    id: int = 0  # until it is stored

    @property
    def sender(self) -> str:
        """The From header, as it was written."""
        return self.extract.sender

    @property
    def subject(self) -> str:
        return self.extract.subject.decode(errors="replace")


def searchable_text(entry: Entry) -> str:
    """The sender, the subject and the queue id, a line each. Searching one column is twice as fast."""
    return f"{folded(entry.sender)}\n{folded(entry.subject)}\n{folded(entry.record.queue_id)}"


def folded(text: str) -> str:
    """One line, without letter case, that any database can hold."""
    return printable(text[:MAX_SEARCHED].casefold())
