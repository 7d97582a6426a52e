"""The evidence behind a verdict: in a sentence, by the part of the message, by word and by token."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from milter.labels.label import ADMIN
from milter.labels.rules import LIST, is_copy
from milter.message.extract import Extract
from milter.message.features import BITS, FIELDS, GTUBE, STAGE_ENDS, STAGES, features, occurrences
from milter.scoring.model import Model
from milter.scoring.rulebook import Ruling
from milter.scoring.verdict import Verdict
from nbcore.online import UNIT

PARTS = {"sender": "sender", "headers": "headers", "words": "text", "letters": "text"}  # by field
# In UTF-8: letters and digits, with any apostrophe or hyphen inside; or two characters of Chinese or Japanese
_WORD = re.compile(rb"(?:[0-9A-Za-z\xc3-\xe1][\x80-\xbf]*|(?<=\w)['-](?=\w))+|(?:[\xe3-\xef]..){1,2}")


class Clue(NamedTuple):
    field: str
    token: str  # text from the message: pass it through `printable` or an escaper
    spam: float  # weighted counts: a message that the model already got right added little
    ham: float
    points: float


class Explanation(NamedTuple):
    """`base`, `overruled` and the `parts` add up to the score. So they do with the clues for the parts."""

    verdict: Verdict
    sentence: str  # it may name the sender
    parts: dict[str, float]  # the points from the sender, the headers and the text
    base: float  # what any message starts with
    overruled: float  # what a rule, or a known correspondent, adds
    words: list[
        tuple[str, float]
    ]  # of the subject and text, in lower case, with their points; strongest first
    clues: list[Clue]  # every known feature that has a name, strongest first


def explain(model: Model, extract: Extract, user: str = "") -> Explanation:
    found = features([extract])
    [(verdict, ruling)] = model.judge([extract], found, [user] if user else [])
    parts = dict.fromkeys(PARTS.values(), 0.0)
    if verdict.reason == "gtube":
        clue = Clue("words", GTUBE.decode(), 0, 0, verdict.score)
        sentence = "This message is spam because it holds the standard test string, GTUBE."
        return Explanation(verdict, sentence, parts | {"text": verdict.score}, 0.0, 0.0, [], [clue])
    for field, points in zip(FIELDS, verdict.field_points, strict=True):
        parts[PARTS[field]] += points

    samples, bayes = found.samples, model.classifier.bayes
    scores = model.classifier.scores(samples)
    stages = np.tile(np.arange(STAGES), len(FIELDS)).repeat(samples.lengths.ravel())
    slots = samples.slots[stages <= scores.last_stage[0]]
    each = bayes.log_ratios(slots) * (model.points_per_score / scores.divisors[0])[slots >> BITS]
    slot_points = {slot: points for slot, points in zip(slots.tolist(), each.tolist(), strict=True) if points}

    clues, by_word = _clues_and_words(model, extract, slot_points)
    opening = STAGE_ENDS[scores.last_stage[0]] < len(extract.text)
    return Explanation(
        verdict=verdict,
        sentence=_by_rule(ruling) if ruling else _by_model(model, verdict, parts, opening),
        parts=parts,
        base=model.base_points,
        overruled=verdict.score - (model.base_points + sum(verdict.field_points)),
        words=sorted(by_word.items(), key=lambda word: -abs(word[1])),
        clues=sorted(clues, key=lambda clue: -abs(clue.points)),
    )


def _clues_and_words(
    model: Model, extract: Extract, slot_points: dict[int, float]
) -> tuple[list[Clue], dict[str, float]]:
    """A feature's points are spread over the bytes where it first stands, and so over the words there."""
    clues, by_byte = {}, dict[bytes, np.ndarray]()
    for slot, token, text, start, end in occurrences(extract):
        if slot in slot_points and slot not in clues:
            ham, spam = (model.classifier.bayes.counts[slot] / UNIT).tolist()
            clues[slot] = Clue(FIELDS[slot >> BITS], token, spam, ham, slot_points[slot])
            if text:
                by_byte.setdefault(text, np.zeros(len(text)))[start:end] += slot_points[slot] / (end - start)
    by_word: dict[str, float] = defaultdict(float)
    for text, points in by_byte.items():
        for word in _WORD.finditer(text):
            by_word[word[0].decode(errors="ignore").lower()] += points[word.start() : word.end() + 1].sum()
    shown = (extract.subject + b" " + extract.text).decode().lower()
    whole = {word[0].decode(errors="ignore") for word in _WORD.finditer(shown.encode())} - {""}
    return list(clues.values()), {
        word: float(points) for word, points in by_word.items() if points and word in whole
    }


def _by_rule(ruling: Ruling) -> str:
    start = f"This message {'is' if ruling.spam else 'is not'} spam, because"
    if not (rule := ruling.rule):
        what = "a bounce of" if ruling.reason == "bounce" else "a reply to"
        return f"{start} it is {what} mail that was sent from here."
    who = "the admin" if rule.user == ADMIN else rule.user
    if rule.typed:
        whose = "the site's" if rule.user == ADMIN else f"{who}'s"
        return f"{start} {whose} rule {rule.action}s {rule.sender}."
    marked = "marked as spam" if ruling.spam else "marked as good"
    if is_copy(rule.sender):  # whoever marked it may be another user, who is not named to this one
        return f"{start} it is the same, or nearly, as a message that was {marked}."
    source = f"the {rule.sender}" if rule.sender.startswith(LIST) else rule.sender
    return f"{start} mail from {source} was {marked} by {who}."


def _by_model(model: Model, verdict: Verdict, parts: dict[str, float], opening: bool) -> str:
    if verdict.kind == "untrained":
        return f"Nothing is flagged until the model has learnt {model.missing}."
    if verdict.reason == "notice":
        return "This message is spam, because it looks like a bounce but its own text is like earlier spam."
    if verdict.reason == "correspondent" and not verdict.is_spam:
        return "This message is not spam; it helps that the user has written to its sender."
    if verdict.kind == "unsure":
        return "This message is not flagged: it is somewhat like earlier spam, but not enough."
    part = (max if verdict.is_spam else min)(parts, key=parts.__getitem__)
    text = "opening text is like that" if opening else "text is like that"
    likeness = {"sender": "sender is like those", "headers": "headers are like those", "text": text}[part]
    if verdict.is_spam:
        return f"This message is spam, mostly because its {likeness} of earlier spam."
    return f"This message is not spam, mostly because its {likeness} of earlier good mail."
