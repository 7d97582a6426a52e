"""The score from which mail is spam, and the points that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from milter.scoring.calibration import THRESHOLDS, Calibration
from milter.scoring.verdict import THRESHOLD

USUAL_BUDGET = 0.001
# With the usual budget, the right threshold lies between these scores on all the mail that was tried.
_LOWEST, _HIGHEST = 0.005, 0.085
_PER_LOG_BUDGET = 0.012  # by how much they move for a budget that is e times as large
_HAM_TO_PROVE = 230  # with this much ham, the threshold may go half way from the highest to the lowest
_SAFETY = 0.009  # added at the end: new mail is always a little unlike the old
_FIRST_CAUTION, _HAM_TO_HALVE_IT = 0.08, 20  # added too, while few kinds of good mail have been seen
# People who leave missed spam also leave lost ham, which is then learnt as spam. So the threshold rises by
# this share for each share of the misses that they leave, up to the usual.
_UNTIDY_CAUTION, _USUAL_UNTIDINESS = 0.5, 0.3
_AIM = 0.7  # of the budget, as a threshold that is too low costs more than one too high
_FEW_RESCUES = 8  # so many are mended by learning them, and need not cost caught spam
_RESCUED_SHARE = 0.5  # of lost ham
_NO_POINTS = -2.5  # the log-odds that get 0 points


class Scale(NamedTuple):
    """Points: a straight line through 0 at fixed log-odds and THRESHOLD at the threshold's.

    A plain shift would move every score with the threshold, and rank early spam below later ham.
    """

    threshold: float  # log-odds

    @property
    def points_per_odds(self) -> float:
        return THRESHOLD / (self.threshold - _NO_POINTS)

    def points(self, odds: float) -> float:
        return (odds - _NO_POINTS) * self.points_per_odds

    def odds(self, points: float) -> float:
        return points / self.points_per_odds + _NO_POINTS


def threshold_score(calibration: Calibration, budget: float) -> float:
    """The lowest score that is expected to lose no more than `budget` of the ham, with caution.

    Labels that nobody acted for can move it only within a band, so wrong ones cannot drag it.
    Past that it rises only for mail that people have rescued or answered.
    """
    ham, allowed = calibration.ham, budget * calibration.ham
    shift = _PER_LOG_BUDGET * math.log(USUAL_BUDGET / budget)
    # Clean results prove little until there are enough of them.
    lowest = _LOWEST + shift + (_HIGHEST - _LOWEST) * _HAM_TO_PROVE / (_HAM_TO_PROVE + ham)
    expected = _lowest_within(calibration.ham_lost, allowed * _AIM)
    in_band = min(max(expected, lowest), _HIGHEST + shift)
    in_band += abs(in_band) * _UNTIDY_CAUTION * min(calibration.left_in_inbox, _USUAL_UNTIDINESS)
    shown = _lowest_within(calibration.ham_surely_lost, allowed * _RESCUED_SHARE + _FEW_RESCUES)
    cautious = max(in_band, shown) + _SAFETY + _FIRST_CAUTION * _HAM_TO_HALVE_IT / (_HAM_TO_HALVE_IT + ham)
    return max(cautious, -calibration.intercept / calibration.slope)  # never below even odds


def at_score(curve: tuple[float, ...], score: float) -> float:
    return float(np.interp(score, THRESHOLDS, curve))


def _lowest_within(lost: tuple[float, ...], allowed: float) -> float:
    too_low = np.flatnonzero(np.array(lost[:-1]) > allowed)
    return float(THRESHOLDS[too_low[-1] + 1 if len(too_low) else 0])
