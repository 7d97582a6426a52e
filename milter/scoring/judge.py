"""The one function behind every interface: `decide`. It never raises: trouble is logged, and is UNSCORED."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from milter.config import Settings
from milter.errors import describe
from milter.message.extract import Reading, extract_many, read_many
from milter.message.tagging import retag_head
from milter.scoring.model import Model, Users
from milter.scoring.verdict import UNSCORED, Verdict

Raw = bytes | bytearray


class Incoming(NamedTuple):
    """A whole message that is to be scored."""

    raw: Raw
    recipients: Sequence[str] = ()  # their addresses, as written
    reject_score: float | None = None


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


def decide(model: Model | None, mail: Sequence[Incoming], settings: Settings) -> list[Decision]:
    """What to do with each message. In a batch each costs less."""
    users = [_users(each.recipients, settings) for each in mail]
    scored = _score(model, [each.raw for each in mail], settings, users, keep=bool(settings.history))
    return [
        Decision(verdict, settings, theirs, _is_rejected(verdict, each.reject_score, settings), reading)
        for each, theirs, (verdict, reading) in zip(mail, users, scored, strict=True)
    ]


def judge_many(model: Model | None, raws: Sequence[Raw], settings: Settings, user: str = "") -> list[Verdict]:
    """Only the verdicts; `user` is the one recipient's address, as it was written."""
    users = [_users([user], settings)] * len(raws)
    return [verdict for verdict, _ in _score(model, raws, settings, users, keep=False)]


def _users(recipients: Sequence[str], settings: Settings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(user for each in recipients for user in settings.users(each) if user))


def _is_rejected(verdict: Verdict, reject_score: float | None, settings: Settings) -> bool:
    if reject_score is None or settings.trial:
        return False
    return verdict.is_spam and verdict.shown_score >= reject_score


def _score(
    model: Model | None, raws: Sequence[Raw], settings: Settings, users: Sequence[Users], keep: bool
) -> list[tuple[Verdict, Reading | None]]:
    """The readings take more time, and are made only if the history is to `keep` them."""
    try:
        readings: Sequence[Reading | None] = [None] * len(raws)
        if keep:
            readings = whole = read_many(raws, settings.subject_tag, settings.authserv_id)
            extracts = [reading.extract for reading in whole]
        else:
            extracts = extract_many(raws, settings.subject_tag, settings.authserv_id)
        verdicts = model.verdicts(extracts, users, settings.user) if model else [UNSCORED] * len(raws)
        return list(zip(verdicts, readings, strict=True))
    except Exception as error:  # whatever went wrong, the mail must still be delivered
        if len(raws) > 1:
            alone = zip(raws, users, strict=True)
            return [
                result for raw, theirs in alone for result in _score(model, [raw], settings, [theirs], keep)
            ]
        logging.getLogger(__name__).error("cannot score a message: %s", describe(error))
        return [(UNSCORED, None)]
