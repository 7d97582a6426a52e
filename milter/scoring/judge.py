"""The one function behind every interface. It never raises: trouble is logged, and is UNSCORED."""

import logging

from milter.config import Settings
from milter.errors import printable
from milter.message.extract import extract
from milter.scoring.model import Model
from milter.scoring.verdict import UNSCORED, Verdict


def judge(model: Model | None, raw: bytes | bytearray, settings: Settings, user: str = "") -> Verdict:
    """The verdict on a message; `user` is its one recipient's address, as it was written."""
    if model is None:
        return UNSCORED
    try:
        return model.judge(extract(raw, settings.subject_tag), user and settings.user(user))
    except Exception as error:  # whatever went wrong, the mail must still be delivered
        logging.getLogger(__name__).error("cannot score a message: %s", printable(repr(error)))
        return UNSCORED
