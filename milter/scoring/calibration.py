"""From the scores that the site's own mail got before it was learnt, to probabilities and error rates.

Some labels are wrong, and not at random: people leave part of the missed spam in their inbox, and part
of the lost ham in Junk. So each label is replaced by the chance that its message is spam, given its
score and how often labels of its kind, from that user, are wrong. Those rates, the fields' weights and
the line from score to log-odds are fitted in turn (expectation-maximisation).

Any lessons give a usable fit: none, one class only, or all with the wrong label.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from milter.labels.label import Strength
from milter.scoring.classifier import USUAL_WEIGHTS, Floats
from milter.scoring.lesson import FLAGGED, PASSED, UNJUDGED, Lessons
from nbcore.calibration import sigmoid

MAX_LESSONS = 20_000  # the last to be learnt; earlier ones were scored by a much smaller model
THRESHOLDS = np.arange(-0.1, 0.4, 0.002)  # the scores that are considered

_ROUNDS = 8
_USUAL_SLOPE = 55.0  # log-odds for a unit of score
_SLOPE_SPREAD, _INTERCEPT_SPREAD = 12.0, 1.5  # how far sites differ
_FIELD_SPREAD = 3.0  # likewise for one field's part of the slope

_SURE = 3  # beside UNJUDGED, PASSED and FLAGGED: an act that is no correction
# By kind of label: the usual share of spam that is called ham, and how many messages that belief is worth.
_SPAM_AS_HAM = {UNJUDGED: (0.005, 100), PASSED: (0.3, 5), FLAGGED: (0.002, 200), _SURE: (0.002, 200)}
# Too little ham is lost for a site to show how much of it people rescue, so half is assumed.
_HAM_AS_SPAM = {UNJUDGED: (0.005, 100), PASSED: (0.003, 200), FLAGGED: (0.5, 1e9), _SURE: (0.002, 200)}
_SITE_MISSES = 3  # a user's habit with missed spam starts as the site's, which is worth this many misses
_PREDICTED_SHARE = 0.5  # little ham scores near the threshold, so a count of it is too rough to go by alone
_SLIPS_MARGIN = 1.5  # the rate of slips rests on a few of them, and may well be this much higher

_FEW_LESSONS = 200  # of so few, all count as the later ones
_RECENT_SPAM = 1000  # messages, of which the catch rate is told
_SETTLED = 14 * 86400  # seconds after which caught spam has its label too, and not only the missed


class Share(NamedTuple):
    missed: float = 0.0
    spam: float = 0.0


class Calibration(NamedTuple):
    """What the lessons say, whatever the budget. The curves have a value for each of THRESHOLDS."""

    weights: tuple[float, ...] = tuple(USUAL_WEIGHTS.tolist())
    slope: float = _USUAL_SLOPE
    intercept: float = 0.0
    ham: float = 0.0
    spam: float = 0.0  # among the later lessons, whose scores are more like those of the finished model
    ham_lost: tuple[float, ...] = (0.0,) * len(THRESHOLDS)  # messages, as expected
    ham_surely_lost: tuple[float, ...] = (0.0,) * len(THRESHOLDS)  # as people's own acts show
    spam_caught: tuple[float, ...] = (0.0,) * len(THRESHOLDS)
    left_in_inbox: float = 0.0  # the share of missed spam that people do not junk
    recent: Share = Share()  # of the latest spam that we judged as it came
    earlier: Share = Share()  # and of that before it


def fit(lessons: Lessons) -> Calibration:
    lessons = lessons[lessons["tested"]][-MAX_LESSONS:]
    if not len(lessons):
        return Calibration()
    called_spam, acted = lessons["spam"], lessons["strength"] >= Strength.BULK
    agrees = lessons["verdict"] == np.where(called_spam, FLAGGED, PASSED)
    kinds = np.where(acted & agrees, _SURE, lessons["verdict"])
    wanted = ~called_spam & ((kinds >= FLAGGED) | (lessons["strength"] == Strength.ACT))
    design = np.column_stack([lessons["scores"], np.ones(len(lessons))])

    line = _PRIOR_LINE
    rates = _ErrorRates(kinds, lessons["user"])
    for _ in range(_ROUNDS):
        spam = rates.chance_of_spam(sigmoid(design @ line), called_spam)
        rates.refit(spam, called_spam)
        line = _better_line(line, design, spam)

    parts = np.maximum(line[:-1], _USUAL_SLOPE * USUAL_WEIGHTS / 10)  # no field may speak against itself
    weights, slope, intercept = parts / parts.sum(), float(parts.sum()), float(line[-1])
    scores = lessons["scores"] @ weights
    predicted = sigmoid(slope * scores + intercept)
    spam = rates.chance_of_spam(predicted, called_spam)
    ham = (1 - _PREDICTED_SHARE) * (1 - spam) + _PREDICTED_SHARE * (1 - predicted)
    recent, earlier = _as_delivered(lessons, spam)
    later_spam = spam * (np.arange(len(spam)) >= (len(spam) - _FEW_LESSONS) / 2)
    return Calibration(
        weights=tuple(weights.tolist()),
        slope=slope,
        intercept=intercept,
        ham=float((1 - spam).sum()),
        spam=float(later_spam.sum()),
        ham_lost=_at_or_above(scores, ham),
        ham_surely_lost=_at_or_above(scores, _less_slips(wanted, scores, spam)),
        spam_caught=_at_or_above(scores, later_spam),
        left_in_inbox=float(rates.spam_as_ham[PASSED]) if (kinds == PASSED).any() else 0.0,
        recent=recent,
        earlier=earlier,
    )


class _ErrorRates:
    """How often each lesson's kind of label is wrong."""

    def __init__(self, kinds: np.ndarray, users: np.ndarray) -> None:
        self._kinds, self._passed = kinds, kinds == PASSED
        self._users = np.unique(users[self._passed], return_inverse=True)[1]
        self.spam_as_ham = np.array([rate for rate, _ in _SPAM_AS_HAM.values()])
        self._each_spam_as_ham = self.spam_as_ham[kinds]
        self._each_ham_as_spam = np.array([rate for rate, _ in _HAM_AS_SPAM.values()])[kinds]

    def chance_of_spam(self, by_score: Floats, called_spam: np.ndarray) -> Floats:
        if_spam = by_score * np.where(called_spam, 1 - self._each_spam_as_ham, self._each_spam_as_ham)
        if_ham = (1 - by_score) * np.where(called_spam, self._each_ham_as_spam, 1 - self._each_ham_as_spam)
        chance: Floats = if_spam / (if_spam + if_ham)
        return chance

    def refit(self, spam: Floats, called_spam: np.ndarray) -> None:
        self.spam_as_ham = self._rates(spam, ~called_spam, _SPAM_AS_HAM)
        self._each_spam_as_ham = self.spam_as_ham[self._kinds]
        self._each_ham_as_spam = self._rates(1 - spam, called_spam, _HAM_AS_SPAM)[self._kinds]
        # Someone who never tidies says little by leaving mail alone.
        missed = spam[self._passed]
        left = np.bincount(self._users, missed * ~called_spam[self._passed])
        habits = (left + _SITE_MISSES * self.spam_as_ham[PASSED]) / (
            np.bincount(self._users, missed) + _SITE_MISSES
        )
        self._each_spam_as_ham[self._passed] = habits[self._users]

    def _rates(self, amounts: Floats, wrong: np.ndarray, priors: Mapping[int, tuple[float, float]]) -> Floats:
        usual, worth = np.array(list(priors.values())).T
        errors = np.bincount(self._kinds, amounts * wrong, len(priors))
        rates: Floats = (errors + usual * worth) / (np.bincount(self._kinds, amounts, len(priors)) + worth)
        return rates


# A coefficient for each field and the intercept, and how firmly they are held before any mail is seen.
_PRIOR_LINE = np.append(_USUAL_SLOPE * USUAL_WEIGHTS, 0)
_PRIOR_PRECISION = np.linalg.inv(
    np.outer(_PRIOR_LINE, _PRIOR_LINE) * (_SLOPE_SPREAD / _USUAL_SLOPE) ** 2
    + np.diag([_FIELD_SPREAD**2] * len(USUAL_WEIGHTS) + [_INTERCEPT_SPREAD**2])
)


def _better_line(line: Floats, design: Floats, spam: Floats) -> Floats:
    """Two steps of Newton's method for logistic regression, each too short to overshoot."""
    for _ in range(2):
        predicted = sigmoid(design @ line)
        gradient = (spam - predicted) @ design - _PRIOR_PRECISION @ (line - _PRIOR_LINE)
        curvature = (design.T * (predicted * (1 - predicted))) @ design + _PRIOR_PRECISION
        step = np.linalg.solve(curvature, gradient)
        line = line + step / max(np.sqrt(step @ _PRIOR_PRECISION @ step), 1)
    return line


def _less_slips(wanted: np.ndarray, scores: Floats, spam: Floats) -> Floats:
    """1 for each message that someone rescued or answered, less the spam that they did that to by mistake.

    Lost ham crowds near the threshold, so what was wanted among the plainer half of spam shows the rate.
    """
    plain = scores > np.median(scores[spam > 0.5] if (spam > 0.5).any() else 0)
    slip_rate = np.count_nonzero(wanted & plain) / max(spam[plain].sum(), 1)
    amounts: Floats = wanted - _SLIPS_MARGIN * slip_rate * spam
    return amounts


def _at_or_above(scores: Floats, amounts: Floats) -> tuple[float, ...]:
    thresholds_reached = THRESHOLDS.searchsorted(scores, "right")
    reaching_exactly = np.bincount(thresholds_reached, amounts, len(THRESHOLDS) + 1)[1:]
    return tuple(reaching_exactly[::-1].cumsum()[::-1].tolist())


def _as_delivered(lessons: Lessons, spam: Floats) -> tuple[Share, Share]:
    """How much of the latest spam got past us, and of that before it: at most half of all, each."""
    judged = lessons["verdict"] != UNJUDGED
    if not (judged & lessons["spam"] & (lessons["strength"] == Strength.LEFT)).any():  # only misses are seen
        return Share(), Share()
    latest = np.quantile(lessons["received"][judged], 0.99)  # not the very latest, whose date may be false
    judged &= lessons["received"] <= latest - _SETTLED
    newest_first = np.flatnonzero(judged)[np.argsort(-lessons["received"][judged])]
    spam, passed = spam[newest_first], lessons["verdict"][newest_first] == PASSED
    period = spam.cumsum() // max(min(_RECENT_SPAM, spam.sum() / 2), 1)
    recent, earlier = (
        Share(float(spam[passed & at].sum()), float(spam[at].sum())) for at in (period == 0, period == 1)
    )
    return recent, earlier
