"""The one function behind every interface: `decide`. It never raises: trouble is logged, and is UNSCORED."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from milter.config import Settings
from milter.errors import describe
from milter.message.extract import Reading, extract_many, read_many
from milter.message.tagging import retag_head
from milter.scoring.model import Model
from milter.scoring.verdict import UNSCORED, Verdict

Raw = bytes | bytearray


class Decision(NamedTuple):
    """A verdict, and what the settings make of it."""

    verdict: Verdict
    settings: Settings
    users: tuple[str, ...] = ()  # the recipients, each named once as `Settings.user` names them
    rejected: bool = False
    reading: Reading | None = None  # what the history keeps; None if it is off

    @property
    def acts_as_spam(self) -> bool:
        """Whether anything but our own trial headers may treat the message as spam."""
        return self.verdict.is_spam and not self.settings.trial

    @property
    def subject_tag(self) -> str:
        return self.settings.subject_tag if self.acts_as_spam else ""

    def headers(self) -> list[tuple[str, str]]:
        return self.verdict.headers(self.settings.trial)

    def retag(self, raw: Raw) -> tuple[bytes, int]:
        """`head` and `rest`, such that `head + raw[rest:]` is the message to pass on."""
        return retag_head(raw, self.headers(), self.subject_tag, self.settings.trial)


def decide(
    model: Model | None,
    raws: Sequence[Raw],
    settings: Settings,
    recipients: Iterable[str] = (),
    reject_score: float | None = None,
) -> list[Decision]:
    """What to do with each of some messages to the same `recipients`, whose addresses are as written."""
    users = tuple(dict.fromkeys(user for each in recipients for user in settings.users(each) if user))
    may_reject = reject_score is not None and not settings.trial
    decisions = []
    for verdict, reading in _score(model, raws, settings, users):
        rejected = may_reject and verdict.is_spam and verdict.shown_score >= (reject_score or 0)
        decisions.append(Decision(verdict, settings, users, rejected, reading))
    return decisions


def judge_many(model: Model | None, raws: Sequence[Raw], settings: Settings, user: str = "") -> list[Verdict]:
    """Only the verdicts; `user` is the one recipient's address, as it was written."""
    return [decision.verdict for decision in decide(model, raws, settings, [user])]


def _score(
    model: Model | None, raws: Sequence[Raw], settings: Settings, users: Sequence[str]
) -> list[tuple[Verdict, Reading | None]]:
    try:
        readings: Sequence[Reading | None] = [None] * len(raws)
        if settings.history:  # only then is the identity worth its time
            readings = whole = read_many(raws, settings.subject_tag, settings.authserv_id)
            extracts = [reading.extract for reading in whole]
        else:
            extracts = extract_many(raws, settings.subject_tag, settings.authserv_id)
        verdicts = model.verdicts(extracts, users, settings.user) if model else [UNSCORED] * len(raws)
        return list(zip(verdicts, readings, strict=True))
    except Exception as error:  # whatever went wrong, the mail must still be delivered
        if len(raws) > 1:
            return [result for raw in raws for result in _score(model, [raw], settings, users)]
        logging.getLogger(__name__).error("cannot score a message: %s", describe(error))
        return [(UNSCORED, None)]
