"""The mail model: the classifier that everyone shares, its calibration, and the rules that overrule it.

Judging changes nothing. `apply` raises on a damaged blob.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from milter.config import ModelSettings
from milter.labels.rules import Naming, Rule
from milter.message.extract import Extract
from milter.message.features import BATCH, FEATURE_VERSION, Features, features, has_gtube
from milter.scoring.calibration import Calibration, fit
from milter.scoring.classifier import MIN_EXAMPLES, Classifier, Floats, alpha_of
from milter.scoring.lesson import Lessons
from milter.scoring.rulebook import Rulebook, Ruling
from milter.scoring.threshold import Scale, threshold_score
from milter.scoring.verdict import THRESHOLD, Kind, Verdict
from nbcore.online import Samples, Totals

UNSURE = 0.25  # Mail below the threshold is "unsure" from this probability of spam.
SURE = 0.99  # The model is sure of a verdict from this probability.
# Mail that a rule allows gets at most CLEAR_HAM points, and mail that it blocks at least CLEAR_SPAM.
# Both stand off the threshold, to leave room for a near copy to differ a little.
CLEAR_HAM, CLEAR_SPAM = 0.0, THRESHOLD + 0.5
CORRESPONDENT_ODDS = -8.0  # added to the log-odds of mail from someone whom the user has written to
MAX_EXPONENT = 700  # `math.exp` overflows a little above this
GTUBE_VERDICT = Verdict("spam", score=1000.0, probability=1.0, reason="gtube")

Users = Sequence[str]  # a message's recipients, each named once as `Settings.user` names them


class _Dump(msgspec.Struct, array_like=True):
    ham: int
    spam: int
    calibration: Calibration
    totals: Totals
    counts: memoryview


def model_key(settings: ModelSettings) -> str:
    """Models with different keys cannot share counts."""
    return f"{FEATURE_VERSION}-{settings.variant}-{alpha_of(settings)}"


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.classifier = Classifier(settings)
        self.rulebook = Rulebook()
        self._use(Calibration())

    @property
    def counts(self) -> tuple[int, int]:
        """The spam and the ham that have been learnt."""
        return self.classifier.spam, self.classifier.ham

    @property
    def ready(self) -> bool:
        return self.classifier.ready

    @property
    def missing(self) -> str:
        """What it needs to be ready, in words."""
        counts = zip(("spam", "ham"), self.counts, strict=True)
        return " and ".join(f"{MIN_EXAMPLES - n} more {name}" for name, n in counts if n < MIN_EXAMPLES)

    def verdicts(
        self, extracts: Sequence[Extract], users: Sequence[Users] = (), naming: Naming | None = None
    ) -> list[Verdict]:
        """`users` has the recipients of each message, or is empty if none are known."""
        users, verdicts = users or [()] * len(extracts), []
        for at in range(0, len(extracts), BATCH):
            batch, theirs = extracts[at : at + BATCH], users[at : at + BATCH]
            verdicts += [verdict for verdict, _ in self.judge(batch, features(batch), theirs, naming)]
        return verdicts

    def judge(
        self,
        extracts: Sequence[Extract],
        found: Features,
        users: Sequence[Users],
        naming: Naming | None = None,
    ) -> list[tuple[Verdict, Ruling | None]]:
        """Each verdict, with the ruling that decided it if one did."""
        rulebook = self.rulebook.renamed(naming) if naming else self.rulebook
        similar = rulebook.similar(found.fingerprints)
        by_field = self.field_points(found.samples).tolist()
        return [
            self._judge(extract, tuple(points), rulebook, theirs, similar.get(at, ()))
            for at, (extract, points, theirs) in enumerate(zip(extracts, by_field, users, strict=True))
        ]

    def field_points(self, samples: Samples) -> Floats:
        """A row for each message. With `base_points` they add up to its points, before any rule."""
        return self.classifier.scores(samples).fields * self.points_per_score

    def points(self, samples: Samples) -> Floats:
        points: Floats = self.field_points(samples).sum(axis=1) + self.base_points
        return points

    def probability(self, points: float) -> float:
        return 1 / (1 + math.exp(min(-self.scale.odds(points), MAX_EXPONENT)))

    def verdict_for(self, points: float, reason: str = "model", by_field: tuple[float, ...] = ()) -> Verdict:
        probability = self.probability(points)
        kind: Kind = "spam" if points >= THRESHOLD else "unsure" if probability >= UNSURE else "ham"
        return Verdict(kind if self.ready else "untrained", points, probability, reason, by_field)

    def count_only(self, spam: int, ham: int) -> None:
        """Take this many messages as learnt, though they teach nothing."""
        self.classifier.spam, self.classifier.ham = spam, ham
        self._use(self.calibration)

    def calibrate(self, lessons: Lessons) -> None:
        """Fit probabilities and the threshold to all the lessons, in the order they were learnt."""
        self._use(fit(lessons))

    def dump(self, whole: bool) -> bytes:
        """All of the model but its rules, or what has changed since the last dump."""
        classifier = self.classifier
        counts = memoryview(classifier.bayes.dump(whole))
        dump = _Dump(
            ham=classifier.ham,
            spam=classifier.spam,
            calibration=self.calibration,
            totals=classifier.bayes.totals,
            counts=counts,
        )
        return msgspec.msgpack.encode(dump)

    def apply(self, blob: bytes) -> None:
        """A whole dump goes onto an empty model, and each later one on top of it."""
        dump = msgspec.msgpack.decode(blob, type=_Dump)
        self.classifier.bayes.apply(dump.totals, dump.counts)
        self.classifier.ham, self.classifier.spam = dump.ham, dump.spam
        self._use(dump.calibration)

    def _use(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.threshold = threshold_score(calibration, self.settings.ham_loss)
        self.scale = Scale(calibration.slope * self.threshold + calibration.intercept)
        # A class that has hardly been seen gets wild scores, so a young model leans on the two counts.
        spam, ham = self.counts
        maturity = min(min(ham, spam) / MIN_EXAMPLES, 1)
        base_odds = maturity * calibration.intercept + (1 - maturity) * math.log((spam + 1) / (ham + 1))
        self.base_points = self.scale.points(base_odds)
        odds_per_score = maturity * calibration.slope * np.array(calibration.weights)
        self.points_per_score: Floats = odds_per_score * self.scale.points_per_odds

    def _judge(
        self,
        extract: Extract,
        by_field: tuple[float, ...],
        rulebook: Rulebook,
        users: Users,
        similar: Sequence[Rule],
    ) -> tuple[Verdict, Ruling | None]:
        if has_gtube(extract):
            return GTUBE_VERDICT, None
        points, reason = self.base_points + sum(by_field), "model"
        if extract.notice and (of_notice := self._notice_points(extract)) > points:
            points, reason = of_notice, "notice"
        if rulebook.is_empty:
            return self.verdict_for(points, reason, by_field), None
        if rulebook.is_correspondent(extract.origin, users):
            points, reason = points + CORRESPONDENT_ODDS * self.scale.points_per_odds, "correspondent"
        if not (ruling := rulebook.ruling(extract.origin, users, similar, self._is_sure_spam(points))):
            return self.verdict_for(points, reason, by_field), None
        if not self.ready and not (ruling.rule and ruling.rule.typed):
            return self.verdict_for(points, reason, by_field), None
        points = max(points, CLEAR_SPAM) if ruling.spam else min(points, CLEAR_HAM)
        kind: Kind = "spam" if ruling.spam else "ham"
        return Verdict(kind, points, self.probability(points), ruling.reason, by_field), ruling

    def _notice_points(self, bounce: Extract) -> float:
        """A spammer can dress an offer as a harmless bounce. A real notice counts for nothing."""
        points = float(self.points(features([Extract(text=bounce.notice)]).samples)[0])
        return points if self._is_sure_spam(points) else -math.inf

    def _is_sure_spam(self, points: float) -> bool:
        return points >= THRESHOLD and self.probability(points) >= SURE
