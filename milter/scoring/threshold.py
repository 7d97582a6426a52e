"""From the scores that the site's own mail got before it was learnt, to probabilities and a threshold.

Any results give a usable fit: none, one class only, or some with the wrong label.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milter.scoring.verdict import THRESHOLD
from nbcore.calibration import Platt, sigmoid

MAX_RESULTS = 20_000  # the latest; earlier ones are those of a much smaller model
_PRIOR_RESULTS = 25  # the usual slope counts for this many results
_PRIOR_ODDS = 2.3  # and they stand this far either side of even odds
_MISLABELLED = 0.003, 0.02  # the least and the greatest share of labels that is taken to be wrong
_ROUNDS = 4
_POOLS = 1000  # to a unit of score
_UNSEEN = 0.5  # of the ham loss that the probabilities predict, added to that which was counted
_NO_POINTS = -2.5  # the log-odds that get 0 points
_STEP, _STEPS = 0.1, 200  # the thresholds that are considered, in log-odds from 0


class Calibration(NamedTuple):
    """What the results say, whatever the budget. The shares are those expected at each threshold."""

    line: Platt
    ham_results: int = 0
    spam_results: int = 0
    ham_lost: tuple[float, ...] = (0.0,) * _STEPS
    spam_caught: tuple[float, ...] = (0.0,) * _STEPS

    def expected(self, odds: float) -> tuple[float, float]:
        """The shares of ham lost and of spam caught by a threshold at these log-odds."""
        step = min(math.ceil(odds / _STEP), _STEPS - 1)
        return self.ham_lost[step], self.spam_caught[step]


class Scale(NamedTuple):
    """Points: a straight line through 0 at fixed log-odds and THRESHOLD at the threshold's.

    A plain shift would move every score with the threshold, and rank early spam below later ham.
    """

    threshold: float  # log-odds

    def points(self, odds: float) -> float:
        return THRESHOLD * (odds - _NO_POINTS) / (self.threshold - _NO_POINTS)

    def odds(self, points: float) -> float:
        return points / THRESHOLD * (self.threshold - _NO_POINTS) + _NO_POINTS


def fit(scores: Sequence[float], labels: Sequence[bool], usual_slope: float) -> Calibration:
    # Results that are nearly equal are pooled, so that a fit takes milliseconds however many there are.
    pools = 2 * np.round(np.multiply(scores[-MAX_RESULTS:], _POOLS)) + labels[-MAX_RESULTS:]
    pools, count = np.unique(pools, return_counts=True)
    score, spam = pools // 2 / _POOLS, pools % 2 == 1
    line, trust = _robust_line(score, spam, count, usual_slope)
    odds = line.log_odds(score)
    # Little ham scores near the threshold, so a count of it is too rough to go by alone.
    lost = _share_flagged(odds, trust * ~spam) + _UNSEEN * _share_flagged(odds, trust * sigmoid(-odds))
    caught = _share_flagged(odds, trust * spam)
    ham_results, spam_results = int(count[~spam].sum()), int(count[spam].sum())
    return Calibration(line, ham_results, spam_results, tuple(lost.tolist()), tuple(caught.tolist()))


def scale_for(calibration: Calibration, budget: float) -> Scale:
    """The lowest threshold that is expected to lose no more than `budget` of the ham, with caution."""
    within, ham = _STEP * sum(lost > budget for lost in calibration.ham_lost), calibration.ham_results
    # Clean results prove little until there are enough for the budget to have allowed a loss or two.
    least = max(math.log10(0.01 / budget), 0) + 3 / (1 + ham * budget)
    error = 5 / math.sqrt(ham + 1)  # of the estimate
    # The odds of all mail rise with the share of spam, so the same odds let more ham be flagged.
    outnumbered = math.log(max(calibration.spam_results / (2 * ham + 1), 1)) / 2
    return Scale(max(within, least) + error + outnumbered)


def _robust_line(
    score: np.ndarray, spam: np.ndarray, count: np.ndarray, usual_slope: float
) -> tuple[Platt, np.ndarray]:
    """Platt's line, with each label weighted by the chance that it is right; and those weights."""
    prior_odds, prior_spam = _PRIOR_ODDS * np.array([-1, -1, 1, 1]), np.array([False, True, False, True])
    prior_weight = _likelihood(prior_odds, prior_spam) * _PRIOR_RESULTS / 2
    all_scores, all_spam = np.append(score, prior_odds / usual_slope), np.append(spam, prior_spam)
    line, mislabelled = Platt(usual_slope, 0.0), _MISLABELLED[0]
    for _ in range(_ROUNDS):
        likelihood = _likelihood(line.log_odds(score), spam)
        trust = count * likelihood / (likelihood + mislabelled)
        mislabelled = np.clip(np.sum(count - trust) / (count.sum() + _PRIOR_RESULTS), *_MISLABELLED)
        # The prior keeps the slope finite. Platt's own softened labels would flatten it further,
        # so the weights are scaled up until that softening is nothing.
        line = Platt.fit(all_scores, all_spam, np.append(trust, prior_weight) * 1e4)
    return line, trust


def _likelihood(odds: np.ndarray, spam: np.ndarray) -> np.ndarray:
    return sigmoid(np.where(spam, odds, -odds))


def _share_flagged(odds: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share of the weight that is at or above each of the thresholds."""
    reached = np.clip(odds // _STEP + 1, 0, _STEPS).astype(np.intp)
    share: np.ndarray = np.bincount(reached, weight, _STEPS + 1)[:0:-1].cumsum()[::-1] / (weight.sum() + 1)
    return share
