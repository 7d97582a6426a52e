"""The evidence behind a verdict, token by token."""

from typing import NamedTuple

from milter.message.extract import Extract
from milter.message.features import BITS, FIELDS, GTUBE, features, tokens
from milter.scoring.model import Model
from milter.scoring.verdict import Verdict
from nbcore.online import UNIT


class Clue(NamedTuple):
    field: str
    token: str  # text from the message: pass it through `printable` or an escaper
    spam: float  # weighted counts: a message that the model already got right added little
    ham: float
    points: float


class Explanation(NamedTuple):
    """`base`, `personal` and the clues' points add up to the verdict's score."""

    verdict: Verdict
    clues: list[Clue]  # every known feature, strongest first
    base: float  # the priors and, for Bernoulli, the features that are absent
    personal: float  # what the user's own corrections add


def explain(model: Model, extract: Extract, user: str = "") -> Explanation:
    [message] = features([extract])
    verdict = model.verdict(message, user)
    if message.gtube:
        return Explanation(verdict, [Clue("words", GTUBE.decode(), 0, 0, verdict.score)], 0.0, 0.0)
    present, absent = model.shared.evidence(message.slots)
    worth = (model.points(1) - model.points(0)) / len(FIELDS)
    counts, names = model.shared.counts.table[message.slots] / UNIT, tokens(extract)
    clues, base = [], model.points(0) + worth * absent
    for slot, (ham, spam), points in zip(
        message.slots.tolist(), counts.tolist(), (worth * present).tolist(), strict=True
    ):
        if slot not in names:
            base += points
        elif spam or ham:
            clues.append(Clue(FIELDS[slot >> BITS], names[slot], spam, ham, points))
    clues.sort(key=lambda clue: -abs(clue.points))
    return Explanation(verdict, clues, base, verdict.score - model.verdict(message).score)
