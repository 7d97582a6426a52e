"""Turn two-class scores into probabilities that mean what they say.

Fit on scores that the model gave to samples it had not learnt. Labels are booleans, or 0 and 1.
NaN, infinity and an empty fit raise ValueError. One class, or one distinct score, gives a flat map.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks
from nbcore.checks import Floats


def sigmoid(log_odds: ArrayLike) -> Floats:
    """`1 / (1 + exp(-log_odds))`, without overflow."""
    probability: Floats = np.exp(-np.logaddexp(0.0, np.negative(log_odds)))
    return probability


class Platt(NamedTuple):
    """Platt scaling: the calibrated log-odds are `slope * score + intercept`."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, scores: ArrayLike, y_true: ArrayLike, sample_weight: ArrayLike | None = None) -> Platt:
        """Maximise the likelihood of Platt's targets, `(n + 1) / (n + 2)` for each of n positives.

        Targets short of 0 and 1 keep the slope finite on separable scores. A weight of two counts
        as two samples.
        """
        truth, score, weight = checks.scored(y_true, scores, sample_weight)
        positives, negatives = weight @ truth, weight @ (1 - truth)
        target = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        share = weight / weight.sum()
        flat = float(np.log(share @ target) - np.log(share @ (1 - target)))
        centre, spread = np.median(score), np.ptp(score)
        if not (positives and negatives and spread):
            return cls(0.0, flat)
        design = np.stack([(score - centre) / spread, np.ones_like(score)])
        slope, intercept = _logistic_regression(design, target, share, np.array([0.0, flat]))
        return cls(float(slope / spread), float(intercept - slope * centre / spread))

    def log_odds(self, scores: ArrayLike) -> Floats:
        return self.slope * checks.finite(scores, "scores") + self.intercept

    def probability(self, scores: ArrayLike) -> Floats:
        return sigmoid(self.log_odds(scores))


def _logistic_regression(design: Floats, target: Floats, share: Floats, line: Floats) -> Floats:
    """Newton's method from `line`, halving any step that does not lower the cross-entropy."""

    def loss(line: Floats) -> float:
        log_odds = line @ design
        return float(share @ (np.logaddexp(0.0, log_odds) - target * log_odds))

    current = loss(line)
    for _ in range(100):
        fitted = sigmoid(line @ design)
        gradient = design @ (share * (fitted - target))
        hessian = (design * (share * fitted * (1 - fitted))) @ design.T
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-30)[0]
        while (trial := loss(line - step)) >= current:
            step /= 2
            if not gradient @ step > 1e-16:
                return line
        line, current = line - step, trial
    return line


class Isotonic(NamedTuple):
    """Isotonic regression: the best non-decreasing map, linear between its knots and flat beyond."""

    scores: Floats
    probabilities: Floats

    @classmethod
    def fit(cls, scores: ArrayLike, y_true: ArrayLike, sample_weight: ArrayLike | None = None) -> Isotonic:
        """Pool adjacent violators: join neighbouring scores until their rates of positives rise."""
        truth, score, weight = checks.scored(y_true, scores, sample_weight)
        distinct, place = np.unique(score, return_inverse=True)
        hits, totals = np.bincount(place, weight * truth), np.bincount(place, weight)
        pools: list[tuple[float, float, float, float]] = []
        for highest, hit, total in zip(distinct.tolist(), hits.tolist(), totals.tolist(), strict=True):
            lowest = highest
            while pools and pools[-1][2] * total >= hit * pools[-1][3]:
                lowest, _, pooled_hit, pooled_total = pools.pop()
                hit, total = hit + pooled_hit, total + pooled_total
            pools.append((lowest, highest, hit, total))
        table = np.array(pools)
        knots, first = np.unique(table[:, :2], return_index=True)
        return cls(knots, (table[:, 2] / table[:, 3])[first // 2])

    def probability(self, scores: ArrayLike) -> Floats:
        return np.interp(checks.finite(scores, "scores"), self.scores, self.probabilities)
