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
_CAUTION = 10.0  # log-odds added to the threshold, over the number of ham results
_NO_POINTS = -2.5  # the log-odds that get 0 points
_STEP, _STEPS = 0.1, 200  # the thresholds that are considered, in log-odds from 0


class Calibration(NamedTuple):
    """What the results say, whatever the budget. The shares are those expected at each threshold."""

    line: Platt
    ham_results: int = 0
    ham_lost: tuple[float, ...] = (0.0,) * _STEPS
    spam_caught: tuple[float, ...] = (0.0,) * _STEPS

    def expected(self, odds: float) -> tuple[float, float]:
        """The shares of ham lost and of spam caught by a threshold at these log-odds."""
        step = min(math.ceil(odds / _STEP), _STEPS - 1)
        return self.ham_lost[step], self.spam_caught[step]


class Scale(NamedTuple):
    """Points: a straight line through 0 at fixed log-odds and THRESHOLD at the threshold's.

    A threshold that moves therefore hardly reorders old and new mail, as a plain shift would.
    """

    threshold: float  # log-odds

    @property
    def points_per_odds(self) -> float:
        return THRESHOLD / (self.threshold - _NO_POINTS)

    def points(self, odds: float) -> float:
        return (odds - _NO_POINTS) * self.points_per_odds

    def odds(self, points: float) -> float:
        return points / self.points_per_odds + _NO_POINTS


def fit(scores: Sequence[float], labels: Sequence[bool], usual_slope: float) -> Calibration:
    score, spam = np.array(scores[-MAX_RESULTS:], float), np.array(labels[-MAX_RESULTS:], bool)
    line = Platt(usual_slope, 0.0)
    prior_odds = _PRIOR_ODDS * np.array([-1, -1, 1, 1])
    prior_spam = np.array([False, True, False, True])
    prior_weight = _likelihood(prior_odds, prior_spam) * _PRIOR_RESULTS / 2
    all_scores, all_spam = np.append(score, prior_odds / usual_slope), np.append(spam, prior_spam)
    mislabelled = _MISLABELLED[0]
    for _ in range(_ROUNDS):
        # Each label counts by the chance that it is right, so a few wrong ones cannot flatten the line.
        likelihood = _likelihood(line.log_odds(score), spam)
        trust = likelihood / (likelihood + mislabelled)
        mislabelled = np.clip(np.sum(1 - trust) / (len(trust) + _PRIOR_RESULTS), *_MISLABELLED)
        # The prior keeps the slope finite, so the weights are scaled until Platt's own guard is nothing.
        line = Platt.fit(all_scores, all_spam, np.append(trust, prior_weight) * 1e4)

    odds = line.log_odds(score)
    steps = np.clip(odds // _STEP + 1, 0, _STEPS).astype(np.intp)  # how many of the thresholds each reaches

    def share_flagged(weight: np.ndarray) -> tuple[float, ...]:
        reaching = np.bincount(steps, weight, _STEPS + 1)[:0:-1].cumsum()[::-1]
        return tuple((reaching / (weight.sum() + 1)).tolist())

    # Too little ham scores high to count it. Every message is counted, by its chance of being ham.
    ham_lost, spam_caught = share_flagged(trust * sigmoid(-odds)), share_flagged(trust * sigmoid(odds))
    return Calibration(line, int(np.sum(~spam)), ham_lost, spam_caught)


def scale_for(calibration: Calibration, budget: float) -> Scale:
    """The lowest threshold that is expected to lose no more than `budget` of the ham, with caution."""
    within = _STEP * sum(lost > budget for lost in calibration.ham_lost)
    # However clean the results, mail will come that is unlike them. For 0.1% this is odds of 2.7.
    least = max(math.log10(0.01 / budget), 0)
    return Scale(max(within, least) + _CAUTION / (calibration.ham_results + 3))


def _likelihood(odds: np.ndarray, spam: np.ndarray) -> np.ndarray:
    return sigmoid(np.where(spam, odds, -odds))
