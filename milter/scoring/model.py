"""The mail model: features in, verdicts out."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from milter.config import ModelSettings
from milter.message.extract import Extract
from milter.message.features import BITS, FEATURE_VERSION, FIELDS, Features, features
from milter.scoring.lesson import Lesson
from milter.scoring.verdict import THRESHOLD, Kind, Verdict
from nbcore.calibration import Platt, sigmoid
from nbcore.online import UNIT, OnlineNB, Slots

MIN_EXAMPLES = 10
ALPHAS = {"multinomial": 0.3, "bernoulli": 0.3}


class Outlook(NamedTuple):
    """What to expect of the model, for `status`."""

    threshold: float  # the probability from which mail is spam
    ham_loss: float | None  # estimated shares; None until the model is ready
    catch_rate: float | None
    missing: str  # what it needs to be ready, or ""


def model_key(settings: ModelSettings) -> str:
    return f"{FEATURE_VERSION}-{settings.variant}-{settings.alpha or ALPHAS[settings.variant]}"


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        alpha = settings.alpha or ALPHAS[settings.variant]
        self.shared = OnlineNB(len(FIELDS), BITS, settings.variant, alpha)
        self.personal = OnlineNB(1, 20, "multinomial", 0.3)
        self._messages = [0, 0]
        self._line = Platt(20.0, 0.0)

    @property
    def counts(self) -> tuple[int, int]:
        return self._messages[1], self._messages[0]

    @property
    def ready(self) -> bool:
        return min(self._messages) >= MIN_EXAMPLES

    def outlook(self) -> Outlook:
        lacking = [
            f"{MIN_EXAMPLES - n} more {name}"
            for name, n in zip(("spam", "ham"), self.counts, strict=True)
            if n < MIN_EXAMPLES
        ]
        return Outlook(float(sigmoid(3)), None, None, " and ".join(lacking))

    def judge(self, extract: Extract, user: str = "") -> Verdict:
        return self.judge_many([extract], user)[0]

    def judge_many(self, extracts: Sequence[Extract], user: str = "") -> list[Verdict]:
        return [self.verdict(each, user) for each in features(extracts)]

    def verdict(self, message: Features, user: str = "") -> Verdict:
        if message.gtube:
            return Verdict("spam", 1000.0, 1.0)
        odds = float(self._line.log_odds(np.mean(self.shared.scores(message.slots))))
        if user:
            counts = self.personal.counts[_salted(message, user)]
            odds += 30 * float(np.sign(counts[:, 1] - counts[:, 0].astype(float)).sum()) / (len(counts) + 1)
        kind: Kind = (
            "untrained" if not self.ready else "spam" if odds >= 3 else "unsure" if odds > 0 else "ham"
        )
        return Verdict(kind, odds - 3 + THRESHOLD, float(sigmoid(odds)))

    def learn(self, message: Features, spam: bool, assumed: bool = False) -> Lesson:
        scores = self.shared.scores(message.slots)
        weights = self.shared.weights(scores, spam)
        self.shared.add(message.slots, spam, weights)
        self._messages[spam] += 1
        return Lesson(spam, None if assumed else sum(scores) / len(scores), weights)

    def learn_personal(self, message: Features, spam: bool, user: str) -> Lesson:
        weight = UNIT * (self.verdict(message, user).is_spam != spam)
        self.personal.add(_salted(message, user), spam, [weight])
        return Lesson(spam, None, (weight,))

    def unlearn(self, message: Features, lesson: Lesson, user: str = "") -> None:
        weights = [-weight for weight in lesson.weights]
        if user:
            self.personal.add(_salted(message, user), lesson.spam, weights)
        else:
            self.shared.add(message.slots, lesson.spam, weights)
            self._messages[lesson.spam] -= 1

    def calibrate(self, lessons: Iterable[Lesson]) -> None:
        if results := [(each.score, each.spam) for each in lessons if each.score is not None]:
            scores, labels = zip(*results, strict=True)
            fitted = Platt.fit(scores, labels)
            self._line = fitted if fitted.slope > 0 else Platt(20.0, 0.0)

    def dump(self, whole: bool) -> bytes:
        return msgspec.msgpack.encode(
            [self._messages, self._line, self.shared.dump(whole), self.personal.dump(whole)]
        )

    def apply(self, blob: bytes) -> None:
        self._messages, line, shared, personal = msgspec.msgpack.decode(blob)
        self._line = Platt(*line)
        self.shared.apply(shared)
        self.personal.apply(personal)


def _salted(message: Features, user: str) -> Slots:
    return np.unique((message.slots ^ np.uint32(zlib.crc32(user.encode()))) * np.uint32(0x9E3779B1) >> 12)
