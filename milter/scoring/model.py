"""The mail model: the shared counts, their calibration, and what single users have asked for.

Judging changes nothing. `apply` raises on a damaged blob, and `unlearn` raises ValueError for a
lesson that this model has not had.
"""

import math
from collections.abc import Iterable, Sequence
from operator import add
from typing import NamedTuple

import msgspec

from milter.config import ModelSettings
from milter.message.extract import Extract
from milter.message.features import BITS, FEATURE_VERSION, FIELDS, Features, features
from milter.scoring import threshold
from milter.scoring.lesson import Basis, Lesson
from milter.scoring.personal import Personal
from milter.scoring.verdict import THRESHOLD, Kind, Verdict
from nbcore.calibration import Platt
from nbcore.online import UNIT, OnlineBernoulli, OnlineMultinomial, Totals

VARIANTS = {"multinomial": OnlineMultinomial, "bernoulli": OnlineBernoulli}
ALPHAS = {name: variant.default_alpha for name, variant in VARIANTS.items()}
MIN_EXAMPLES = 10  # of each class
UNSURE = 0.25  # the probability from which mail below the threshold is unsure
FIRM_HAM, FIRM_SPAM = 0.0, THRESHOLD + 0.5  # points, with room for a near copy to score a little differently
GTUBE_VERDICT = Verdict("spam", 1000.0, 1.0, "gtube")
# Added in turn until a learnt message is firmly right. Small at first: any excess moves other mail too.
_INSISTENCE = tuple(UNIT * 2**step // 8 for step in range(7))


class Outlook(NamedTuple):
    """What to expect of the model, for `status`."""

    threshold: float  # the probability from which mail is spam
    ham_loss: float | None  # estimated shares; None until the model is ready
    catch_rate: float | None
    missing: str  # what it needs to be ready, or ""


class _Dump(msgspec.Struct, array_like=True):
    messages: list[int]
    calibration: threshold.Calibration
    totals: list[Totals]
    shared: memoryview
    personal_lessons: int
    personal: memoryview


def alpha_of(settings: ModelSettings) -> float:
    return settings.alpha or ALPHAS[settings.variant]


def model_key(settings: ModelSettings) -> str:
    """Models with different keys cannot share counts."""
    return f"{FEATURE_VERSION}-{settings.variant}-{alpha_of(settings)}"


class Model:
    def __init__(self, settings: ModelSettings, spam: int = 0, ham: int = 0) -> None:
        """`spam` and `ham` are messages that are to be counted as learnt, but teach nothing."""
        self.settings = settings
        self.shared = VARIANTS[settings.variant](len(FIELDS), BITS, alpha_of(settings))
        self._personal = Personal()
        self._messages = [ham, spam]
        self._use(threshold.Calibration(Platt(self.shared.slope, 0.0)))

    @property
    def counts(self) -> tuple[int, int]:
        """The spam and the ham that have been learnt."""
        return self._messages[1], self._messages[0]

    @property
    def ready(self) -> bool:
        return min(self._messages) >= MIN_EXAMPLES

    def outlook(self) -> Outlook:
        counts = zip(("spam", "ham"), self.counts, strict=True)
        missing = " and ".join(f"{MIN_EXAMPLES - n} more {name}" for name, n in counts if n < MIN_EXAMPLES)
        ham_loss, catch_rate = (None, None) if missing else self._calibration.expected(self.scale.threshold)
        return Outlook(_probability(self.scale.threshold), ham_loss, catch_rate, missing)

    def judge_many(self, extracts: Sequence[Extract], user: str = "") -> list[Verdict]:
        return [self.verdict(message, user) for message in features(extracts)]

    def verdicts(self, extracts: Sequence[Extract], users: Sequence[str] = ()) -> list[Verdict]:
        """For mail to these users, each named once as `Settings.user` names them."""
        return self.judge_many(extracts, users[0] if len(users) == 1 else "")

    def verdict(self, message: Features, user: str = "") -> Verdict:
        if message.gtube:
            return GTUBE_VERDICT
        points = self.points(self._score(message))
        if user and (spam := self._personal.wish(message, user)) is not None:
            points = max(points, FIRM_SPAM) if spam else min(points, FIRM_HAM)
        probability = _probability(self.scale.odds(points))
        kind: Kind = "spam" if points >= THRESHOLD else "unsure" if probability >= UNSURE else "ham"
        return Verdict(kind if self.ready else "untrained", points, probability)

    def points(self, score: float) -> float:
        """For a mean of the fields' scores. It is a straight line, so evidence adds up in points too."""
        slope, intercept = self._calibration.line
        odds = slope * score + intercept
        if not self.ready:  # a class that has hardly been seen gets wild scores, so lean on the counts
            ham, spam = self._messages
            share = min(ham, spam) / MIN_EXAMPLES
            odds = share * odds + (1 - share) * math.log((spam + 1) / (ham + 1))
        return self.scale.points(odds)

    def is_firm(self, score: float, spam: bool) -> bool:
        return self.points(score) >= FIRM_SPAM if spam else self.points(score) <= FIRM_HAM

    def learn(self, message: Features, spam: bool, basis: Basis = "meant") -> Lesson:
        scores = self.shared.scores(message.slots)
        weights, score = self.shared.weights(scores, spam), sum(scores) / len(scores)
        if any(weights):
            self.shared.add(message.slots, spam, weights)
        self._messages[spam] += 1
        lesson = Lesson(spam, None if basis == "assumed" else score, tuple(weights))
        return lesson if basis != "meant" or self.is_firm(score, spam) else self.insist(message, lesson)

    def insist(self, message: Features, lesson: Lesson) -> Lesson:
        """Count a learnt message again until it is firmly right. The result replaces its lesson."""
        for weight in _INSISTENCE:
            if not self.ready or self.is_firm(self._score(message), lesson.spam):
                break
            weights = [weight] * len(FIELDS)
            self.shared.add(message.slots, lesson.spam, weights)
            lesson = lesson._replace(weights=tuple(map(add, lesson.weights, weights)))
        return lesson

    def learn_personal(self, message: Features, spam: bool, user: str) -> Lesson:
        """Give one user their way on mail like this. It adds nothing if they have it already."""
        if self.verdict(message, user).kind == ("spam" if spam else "ham"):
            return Lesson(spam, None, ())
        votes = self._personal.votes_needed(message, spam, user)
        self._personal.add(message, spam, user, votes)
        return Lesson(spam, None, (votes,))

    def unlearn(self, message: Features, lesson: Lesson, user: str = "") -> None:
        """Subtract exactly what a lesson added; a personal one needs its `user`."""
        if not user:
            self.shared.add(message.slots, lesson.spam, [-weight for weight in lesson.weights])
            self._messages[lesson.spam] -= 1
        elif lesson.weights:
            self._personal.add(message, lesson.spam, user, -lesson.weights[0])

    def calibrate(self, lessons: Iterable[Lesson]) -> None:
        """Fit probabilities and the threshold to all the shared lessons, in the order they were learnt."""
        tests = [lesson for lesson in lessons if lesson.score is not None]
        scores, labels = [lesson.score or 0.0 for lesson in tests], [lesson.spam for lesson in tests]
        self._use(threshold.fit(scores, labels, self.shared.slope))

    def dump(self, whole: bool) -> bytes:
        """All of the model, or what has changed since the last dump."""
        shared = self.shared.totals, memoryview(self.shared.counts.dump(whole))
        personal = self._personal.lessons, memoryview(self._personal.counts.dump(whole))
        return msgspec.msgpack.encode(_Dump(self._messages, self._calibration, *shared, *personal))

    def apply(self, blob: bytes) -> None:
        """A whole dump goes onto an empty model, and each later one on top of it."""
        dump = msgspec.msgpack.decode(blob, type=_Dump)
        self.shared.apply(dump.totals, dump.shared)
        self._personal.counts.apply(dump.personal)
        self._messages, self._personal.lessons = dump.messages, dump.personal_lessons
        self._use(dump.calibration)

    def _use(self, calibration: threshold.Calibration) -> None:
        self._calibration, self.scale = calibration, threshold.scale_for(calibration, self.settings.ham_loss)

    def _score(self, message: Features) -> float:
        return sum(self.shared.scores(message.slots)) / len(FIELDS)


def _probability(odds: float) -> float:
    """The sigmoid, for one number: NumPy's takes ten times as long."""
    return 1 / (1 + math.exp(min(-odds, 700)))
