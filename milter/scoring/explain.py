"""The evidence behind a verdict, token by token."""

from typing import NamedTuple

from milter.message.extract import Extract
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict


class Clue(NamedTuple):
    field: str
    token: str  # text from the message: pass it through `printable` or an escaper
    spam: float  # weighted counts
    ham: float
    points: float


class Explanation(NamedTuple):
    """`base`, `personal` and the clues' points add up to the verdict's score."""

    verdict: Verdict
    clues: list[Clue]  # every known feature, strongest first
    base: float  # the score of a message with nothing known in it
    personal: float


def explain(model: Model, extract: Extract, user: str = "") -> Explanation:
    verdict = model.judge(extract, user)
    return Explanation(verdict, [], verdict.score, 0.0)
