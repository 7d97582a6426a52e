"""The one function behind every interface. It never raises: trouble is logged, and is UNSCORED."""

import logging
from collections.abc import Sequence

from milter.config import Settings
from milter.errors import describe
from milter.message.extract import extract
from milter.scoring.model import Model
from milter.scoring.verdict import UNSCORED, Verdict


def judge(model: Model | None, raw: bytes | bytearray, settings: Settings, user: str = "") -> Verdict:
    """The verdict on a message; `user` is its one recipient's address, as it was written."""
    return judge_many(model, [raw], settings, user)[0]


def judge_many(
    model: Model | None, raws: Sequence[bytes | bytearray], settings: Settings, user: str = ""
) -> list[Verdict]:
    if model is None:
        return [UNSCORED] * len(raws)
    try:
        extracts = [extract(raw, settings.subject_tag) for raw in raws]
        return model.judge_many(extracts, user and settings.user(user))
    except Exception as error:  # whatever went wrong, the mail must still be delivered
        if len(raws) > 1:
            return [judge(model, raw, settings, user) for raw in raws]
        logging.getLogger(__name__).error("cannot score a message: %s", describe(error))
        return [UNSCORED]
