"""Naive Bayes as it is tuned for mail: how evidence becomes a score, and how much of a label is learnt.

docs/model.md gives the formulas and the reason for each constant. Scores run from about -0.3, for
mail that is plainly good, to 0.3.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from milter.config import ModelSettings
from milter.labels.label import Strength
from milter.message.features import FIELD_SIZES, STAGE_ENDS, WORDS
from milter.scoring.lesson import FLAGGED, PASSED, Lessons
from nbcore.calibration import sigmoid
from nbcore.online import UNIT, OnlineBernoulli, OnlineMultinomial, Samples

Floats = NDArray[np.float64]

MIN_EXAMPLES = 10  # of each class, before a score means anything
USUAL_WEIGHTS = np.array([0.27, 0.32, 0.27, 0.14])  # of the fields, until the site's own mail says otherwise
ALPHAS = {"multinomial": 0.09, "bernoulli": 0.2}
_COUNTERS = {"multinomial": OnlineMultinomial, "bernoulli": OnlineBernoulli}

# Features overlap, so twice as many are little more than the same evidence.
_USUAL_LENGTHS, _LENGTH_POWER = np.array([[1000], [1000], [1000], [100]]), 0.83
_PRIOR_FEATURES = 20  # with a log ratio of 1, which steady the typical ratio of a short field
# A short opening scores high by chance more often than a long one, so it has more to prove.
_OPENING_HANDICAPS = np.append(0.4 / np.sqrt(STAGE_ENDS[:-1]), 0)
# So has one after which the text does not turn plainly good: newsletters often start like spam.
_PLAINLY_GOOD, _NOT_PADDED_HANDICAP = -0.23, 0.15
_PRIOR_REST = 50  # neutral features, which steady the score of a short rest
_SPAM_OPENING = 0.02  # from this score, after those handicaps, an opening speaks for the whole message

_MARGIN, _SOFTNESS = 0.09, 0.045  # a field that is right by the margin learns a message at half weight
_OTHER_FIELDS_SHARE = 0.4  # of the score by which a field's need of a message is judged
# The model leans towards a class that outnumbers the other by more than this. So for each further factor
# of e, the rarer class is learnt as if it scored that much worse.
_USUAL_IMBALANCE, _PER_LOG_IMBALANCE = 2.5, 0.065
_LEAST_WEIGHT = 0.06

# How far the rest of the mail may score against a label before it is doubtful, by the label's strength.
# Ham that was left in the inbox must even score a little as ham: that is where missed spam lies.
_LEEWAY = np.zeros((len(Strength), 2))  # for ham, for spam
_LEEWAY[Strength.LEFT] = -0.02, 0.1
_LEEWAY[Strength.FOUND] = _LEEWAY[Strength.BULK] = 0.08, 0.05
_LEEWAY[Strength.ACT] = 0.1, 0.18
# A rescue is never doubtful: wanted mail that looks like spam can be learnt in no other way.
_LEAST_BELIEF_IN_A_RESCUE = 0.55
_DOUBT_SOFTNESS = 1 / 60
# A young model doubts less, by these over the root of the messages that it has. Good mail is the more
# varied, and is easily taken for spam where most mail is.
_EARLY_LEEWAY, _EARLY_HAM_LEEWAY = 0.3, 1.6


class Scores(NamedTuple):
    """Each has a row for each message."""

    fields: Floats  # the score of each field, on the stages that decide
    whole: Floats  # the same, on all of the message
    last_stage: NDArray[np.intp]  # of those that decide
    divisors: Floats  # by which each field's log-likelihood ratio was divided


def alpha_of(settings: ModelSettings) -> float:
    return settings.alpha or ALPHAS[settings.variant]


class Classifier:
    def __init__(self, settings: ModelSettings) -> None:
        self.bayes = _COUNTERS[settings.variant](FIELD_SIZES, alpha_of(settings))
        self.ham = self.spam = 0  # messages, the doubtful ones included

    @property
    def ready(self) -> bool:
        return min(self.ham, self.spam) >= MIN_EXAMPLES

    def scores(self, samples: Samples) -> Scores:
        """Good text after spam must not dilute it, so an opening that is spam by itself decides."""
        evidence = self.bayes.evidence(samples)
        lengths = _USUAL_LENGTHS * (samples.lengths.cumsum(axis=2) / _USUAL_LENGTHS) ** _LENGTH_POWER
        typical_ratios = np.sqrt((evidence.squares + _PRIOR_FEATURES) / (evidence.known + _PRIOR_FEATURES))
        divisors = lengths * typical_ratios
        by_stage = evidence.total / divisors
        handicaps = _OPENING_HANDICAPS + _not_padded(samples, evidence.total, typical_ratios)
        openings = (by_stage * USUAL_WEIGHTS[:, None]).sum(axis=1) - handicaps
        last = np.where(openings.max(axis=1) > _SPAM_OPENING, openings.argmax(axis=1), len(STAGE_ENDS) - 1)
        each = np.arange(len(samples))
        return Scores(by_stage[each, :, last], by_stage[:, :, -1], last, divisors[each, :, last])

    def learn(self, samples: Samples, lessons: Lessons) -> None:
        """Score each message, count it as far as it is needed and believed, and note that in its lesson."""
        scores, spam = self.scores(samples), lessons["spam"]
        towards_label = np.where(spam, 1.0, -1.0)
        blended = scores.whole + _OTHER_FIELDS_SHARE * (
            (scores.whole @ USUAL_WEIGHTS)[:, None] - scores.whole
        )
        needed = sigmoid((_MARGIN - (blended + self._lean()) * towards_label[:, None]) / _SOFTNESS)
        belief = self._belief(lessons, margins=scores.fields @ USUAL_WEIGHTS * towards_label)
        shares = needed * np.where(belief < 0.5, 0, belief)[:, None]
        lessons["scores"], lessons["tested"], lessons["doubtful"] = scores.fields, self.ready, belief < 0.5
        lessons["weights"] = np.where(shares < _LEAST_WEIGHT, 0, np.rint(shares * UNIT))
        self._count(samples, lessons, 1)

    def unlearn(self, samples: Samples, lessons: Lessons) -> None:
        """Subtract exactly what was added. Raises ValueError for a lesson that this model has not had."""
        self._count(samples, lessons, -1)

    def _count(self, samples: Samples, lessons: Lessons, sign: int) -> None:
        self.bayes.add(samples, lessons["spam"], sign * lessons["weights"])
        spam = int(np.count_nonzero(lessons["spam"]))
        self.spam += sign * spam
        self.ham += sign * (len(lessons) - spam)

    def _lean(self) -> float:
        if isinstance(self.bayes, OnlineBernoulli):  # its estimates are shares of each class already
            return 0.0
        imbalance = math.log((self.spam + MIN_EXAMPLES) / (self.ham + MIN_EXAMPLES))
        beyond_usual = max(abs(imbalance) - math.log(_USUAL_IMBALANCE), 0)
        return math.copysign(_PER_LOG_IMBALANCE * beyond_usual, imbalance)

    def _belief(self, lessons: Lessons, margins: Floats) -> Floats:
        """From 0 to 1. A wrong label surprises the model most, so without this it would count most."""
        if not self.ready:
            return np.ones(len(lessons))
        spam, strength = lessons["spam"], lessons["strength"]
        # Someone back from a holiday corrects many messages at once, and means each of them.
        corrects = (strength == Strength.BULK) & (lessons["verdict"] == np.where(spam, PASSED, FLAGGED))
        strength = np.where(corrects, Strength.ACT, strength)
        early = np.full(len(lessons), _EARLY_LEEWAY / math.sqrt(min(self.ham, self.spam)))
        spam_share = self.spam / (self.spam + self.ham)
        early[~spam & (strength > Strength.LEFT)] = _EARLY_HAM_LEEWAY * spam_share / math.sqrt(self.ham)
        belief = sigmoid((margins + _LEEWAY[strength, spam.astype(np.intp)] + early) / _DOUBT_SOFTNESS)
        least = np.where(
            lessons["forced"], 1, (~spam & (strength == Strength.ACT)) * _LEAST_BELIEF_IN_A_RESCUE
        )
        return np.maximum(belief, least)


def _not_padded(samples: Samples, totals: Floats, typical_ratios: Floats) -> Floats:
    """For each opening, a handicap that shrinks to nothing as the words after it turn plainly good."""
    total, length = totals[:, WORDS], samples.lengths[:, WORDS].cumsum(axis=1)
    rest = (total[:, -1:] - total) / (length[:, -1:] - length + _PRIOR_REST) / typical_ratios[:, WORDS, -1:]
    handicaps: Floats = _NOT_PADDED_HANDICAP * np.minimum(np.maximum(1 - rest / _PLAINLY_GOOD, 0), 1)
    handicaps[:, -1] = 0  # that opening is the whole message
    return handicaps
