"""The evidence behind a verdict: in a sentence, by the part of the message, by word and by token."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from milter.labels.label import ADMIN
from milter.labels.rules import Naming, is_copy, is_list
from milter.message.extract import Extract
from milter.message.features import BITS, FIELDS, GTUBE, STAGE_ENDS, STAGES, Occurrence, features, occurrences
from milter.scoring.model import Model
from milter.scoring.rulebook import Ruling
from milter.scoring.verdict import Verdict
from nbcore.online import UNIT

PARTS = {"sender": "sender", "headers": "headers", "words": "text", "letters": "text"}  # by field
MAX_WORD = 40  # characters shown. In a script without spaces, a word is all that lies between punctuation
_WORD = re.compile(r"w+(?:['\u2019-]w+)*")  # in a text whose letters, accents and digits have all become w


class Clue(NamedTuple):
    field: str
    token: str  # text from the message: pass it through `printable` or an escaper
    spam: float  # weighted counts: a message that the model already got right added little
    ham: float
    points: float


class Explanation(NamedTuple):
    """`base`, `overruled` and the `parts` add up to the score."""

    verdict: Verdict
    sentence: str  # it may name the sender
    parts: dict[str, float]  # the points from the sender, the headers and the text
    base: float  # what any message starts with
    overruled: float  # what a rule, or a known correspondent, adds
    words: list[tuple[str, float]]  # of the subject and text, in lower case; strongest first
    clues: list[Clue]  # every known feature that has a name, strongest first


def explain(model: Model, extract: Extract, user: str = "", naming: Naming | None = None) -> Explanation:
    found = features([extract])
    [(verdict, ruling)] = model.judge([extract], found, [[user] if user else []], naming)
    parts = dict.fromkeys(PARTS.values(), 0.0)
    if verdict.reason == "gtube":
        clue = Clue("words", GTUBE.decode(), spam=0, ham=0, points=verdict.score)
        sentence = "This message is spam because it holds the standard test string, GTUBE."
        parts["text"] = verdict.score
        return Explanation(verdict, sentence, parts, base=0.0, overruled=0.0, words=[], clues=[clue])
    for field, points in zip(FIELDS, verdict.field_points, strict=True):
        parts[PARTS[field]] += points

    samples, bayes = found.samples, model.classifier.bayes
    scores = model.classifier.scores(samples)
    stages = np.tile(np.arange(STAGES), len(FIELDS)).repeat(samples.lengths.ravel())
    slots = samples.slots[stages <= scores.last_stage[0]]
    each = bayes.log_ratios(slots) * (model.points_per_score / scores.divisors[0])[slots >> BITS]
    slot_points = {slot: points for slot, points in zip(slots.tolist(), each.tolist(), strict=True) if points}

    first_places: dict[int, Occurrence] = {}
    for place in occurrences(extract):
        if place.slot in slot_points:
            first_places.setdefault(place.slot, place)
    placed = [(place, slot_points[slot]) for slot, place in first_places.items()]
    clues, by_word = [_clue(model, *each) for each in placed], _word_points(extract, placed)
    opening = STAGE_ENDS[scores.last_stage[0]] < len(extract.text)
    sentence = _by_rule(ruling) if ruling else _by_model(model, verdict, parts, opening)
    if verdict.is_spam and not ruling and extract.origin.dmarc == "fail":
        sentence += " Its sender may be forged: it failed the DMARC check, which cancels any allow."
    return Explanation(
        verdict=verdict,
        sentence=sentence,
        parts=parts,
        base=model.base_points,
        overruled=verdict.score - (model.base_points + sum(verdict.field_points)),
        words=sorted(by_word.items(), key=lambda word: -abs(word[1])),
        clues=sorted(clues, key=lambda clue: -abs(clue.points)),
    )


def _clue(model: Model, place: Occurrence, points: float) -> Clue:
    ham, spam = (model.classifier.bayes.counts[place.slot] / UNIT).tolist()
    return Clue(FIELDS[place.slot >> BITS], place.token, spam, ham, points)


def _word_points(extract: Extract, placed: list[tuple[Occurrence, float]]) -> dict[str, float]:
    """A feature's points are spread over the bytes where it first stands, and so over the words there."""
    shown = extract.subject + b"\n" + extract.text
    by_byte: dict[bytes, np.ndarray] = {}
    for (slot, _, text, start, end), points in placed:
        field = FIELDS[slot >> BITS]
        past_the_subject = end > len(extract.subject) + 1
        if field == "sender" or (field == "headers" and past_the_subject):
            continue
        if field == "letters" and shown.startswith(text.rstrip(b"\0")):  # its piece may end inside a word
            text = shown
        if text not in by_byte:
            by_byte[text] = np.zeros(len(text))
        by_byte[text][start:end] += points / (end - start)
    readable = {word for word, _ in _words(shown)}  # and not only in a link or the markup
    by_word: dict[str, float] = defaultdict(float)
    for text, byte_points in by_byte.items():
        for word, where in _words(text):
            if word in readable:
                by_word[word] += float(byte_points[where].sum())
    return {word: points for word, points in by_word.items() if points}


def _words(text: bytes) -> Iterator[tuple[str, slice]]:
    """Each word as it is shown, and its bytes."""
    characters = text.decode(errors="surrogateescape")
    offsets = [0, *accumulate(len(each.encode(errors="surrogateescape")) for each in characters)]
    shapes = "".join("w" if unicodedata.category(each)[0] in "LMN" else each for each in characters)
    for start, end in (found.span() for found in _WORD.finditer(shapes)):
        word = characters[start:end].lower()
        yield word if len(word) <= MAX_WORD else word[:MAX_WORD] + "…", slice(offsets[start], offsets[end])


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
    source = f"the {rule.sender}" if is_list(rule.sender) else rule.sender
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
    if not verdict.is_spam and parts[part] >= 0:
        return "This message is not spam, because too little of it is like earlier spam."
    text = "opening text is like that" if opening else "text is like that"
    likeness = {"sender": "sender is like those", "headers": "headers are like those", "text": text}[part]
    if verdict.is_spam:
        return f"This message is spam, mostly because its {likeness} of earlier spam."
    return f"This message is not spam, mostly because its {likeness} of earlier good mail."
