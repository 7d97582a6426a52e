"""Gaussian Naive Bayes: a model of real-valued features, each normal within each class.

Every sum of squares is taken about a nearby point, so features far from zero keep their precision.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks, inputs, products
from nbcore.checks import Floats
from nbcore.estimator import NaiveBayes, derived
from nbcore.inputs import Array, Codes, Matrix
from nbcore.tally import ROUNDING, Tally, refuse_unlearning_if

# A shortcut that subtracts large numbers is taken only while it loses fewer than about four digits.
_CANCELLATION = 1e4


def _pool(groups: Floats) -> Floats:
    """The moments of groups of samples taken together. Moments are stacked as weight, mean and squares.

    The squares are `sum(w * (x - mean)**2)`, and combine by Chan, Golub and LeVeque's formula. A group
    with negative weight and squares is taken away.
    """
    weights, means, squares = groups.swapaxes(0, 1)
    total = weights.sum(axis=0)
    pivot = np.take_along_axis(means, weights.argmax(axis=0)[None], axis=0)[0]
    offsets = means - pivot
    shift = (weights * offsets).sum(axis=0) / np.where(total > 0, total, np.inf)
    return np.stack([total, pivot + shift, (squares + weights * np.square(offsets - shift)).sum(axis=0)])


def _sums_about(pivots: Floats, X: Array, codes: Codes, weight: Floats) -> Floats:
    """The weighted sums of `x - pivot` and of its square, by class and feature."""
    sums = np.zeros((2, *pivots.shape))
    for block, block_codes, span, membership in products.class_blocks(X, codes, weight, len(pivots)):
        offsets = pivots.take(block_codes, axis=0)
        np.subtract(block, offsets, out=offsets)
        sums[0, span] += membership @ offsets
        sums[1, span] += membership @ np.square(offsets, out=offsets)
    return sums


def _moments(X: Array, codes: Codes, weight: Floats, classes: int, origin: Floats) -> Floats:
    """The stacked moments of `X - origin` by class and feature, nearly always in one pass."""
    member = np.zeros(classes, np.intp)
    counted = np.flatnonzero(weight)
    member[codes[counted]] = counted
    pivots, samples = X[member].astype(np.float64), products.class_weights(codes, weight, classes)[:, None]
    for last_try in (False, True):
        with np.errstate(invalid="ignore", over="ignore"):
            sums, about_pivots = _sums_about(pivots, X, codes, weight)
        if not np.isfinite(about_pivots).all():
            inputs.reals(X)
            checks.no_overflow(about_pivots)
        shift = sums / np.where(samples > 0, samples, np.inf)
        squares = np.maximum(about_pivots - sums * shift, 0)
        if last_try or (about_pivots <= _CANCELLATION * squares).all():
            break
        # The member that stood for its class was an outlier.
        pivots += shift
    return np.stack([np.broadcast_to(samples, shift.shape), (pivots - origin) + shift, squares])


@dataclass
class Moments(Tally):
    """The mean, less `origin`, and the squares of each feature in each class.

    `overall` has the stacked moments of all samples without their weights, for the variance floor.
    """

    SHARED: ClassVar[tuple[str, ...]] = ("origin", "overall")

    mean: Floats
    squares: Floats
    squares_slack: Floats
    origin: Floats
    overall: Floats

    def _combined(self, other: Self, sign: int) -> tuple[Floats, Floats]:
        """The stacked moments by class and overall, with `other` added or taken away."""
        groups = np.empty((2, 3, len(self.samples) + 1, len(self.origin)))
        for group, tally in zip(groups, (self, other), strict=True):
            group[0, :-1], group[1, :-1], group[2, :-1] = tally.samples[:, None], tally.mean, tally.squares
            group[:, -1] = tally.overall
        groups[1, 1] += other.origin - self.origin
        groups[1, ::2] *= sign
        pooled = _pool(groups)
        checks.no_overflow(pooled)
        return pooled[:, :-1], pooled[:, -1]

    def _add(self, other: Self) -> None:
        (_, self.mean, self.squares), self.overall = self._combined(other, 1)
        self.squares_slack = np.maximum(self.squares_slack, other.squares_slack)

    def _remove(self, other: Self, left: Floats, slack: Floats) -> None:
        about_origin = self.squares + self.samples[:, None] * np.square(self.mean)
        squares_slack = np.maximum(self.squares_slack, ROUNDING * about_origin)
        (weights, mean, squares), overall = self._combined(other, -1)
        # A class that is emptied must have had just these samples' mean and squares.
        emptied = left[:, None] == 0
        gap = other.samples[:, None] * np.square(other.mean + (other.origin - self.origin) - self.mean)
        mismatch = np.abs(self.squares - other.squares) + gap
        refuse_unlearning_if(np.where(emptied, mismatch, -squares) > squares_slack)
        # A feature that no longer varies is left with a few units of the last place, not with zero.
        noise = squares_slack / _CANCELLATION
        squares[emptied | (squares <= noise)] = 0
        # Unlearning in other portions than were learnt leaves no count of samples: use their weights.
        if overall[0, 0] <= 0 or (overall[2] < -squares_slack.sum(axis=0)).any() or emptied.all():
            overall = _pool(np.stack([np.where(emptied, 0, weights), mean, squares], axis=1))
        overall[2, overall[2] <= noise.sum(axis=0)] = 0
        self.mean, self.squares, self.squares_slack, self.overall = mean, squares, squares_slack, overall


class GaussianNB(NaiveBayes[Moments]):
    """For measurements. Every variance is raised by `var_smoothing` times the widest feature's variance.

    >>> GaussianNB().fit([[1.3], [1.7], [3.8], [4.8]], ["small", "small", "big", "big"]).predict([[2.5]])
    array(['big'], dtype='<U5')
    """

    _TALLY = Moments
    _PRIORS = "priors"

    def __init__(self, *, priors: ArrayLike | None = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    @property
    def class_prior_(self) -> Floats:
        return self._priors()

    @property
    @derived
    def theta_(self) -> Floats:
        tally = self._learnt.tally
        return np.where(tally.samples[:, None] > 0, tally.origin + tally.mean, 0)

    @property
    @derived
    def var_(self) -> Floats:
        tally = self._learnt.tally
        return tally.squares / np.where(tally.samples > 0, tally.samples, 1)[:, None] + self.epsilon_

    @property
    def epsilon_(self) -> float:
        """The variance floor. If no feature varies at all, it is `var_smoothing` itself."""
        samples, _, squares = self._learnt.tally.overall
        widest = squares.max()
        return float(self.var_smoothing * (widest / samples[0] if widest > 0 else 1))

    def _check_params(self, classes: int, width: int) -> None:
        checks.at_least_zero(self.var_smoothing, "var_smoothing")
        if self.priors is not None:
            checks.priors(self.priors, classes)

    def _count(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> Moments:
        origin = np.median(inputs.reals(X[:3]), axis=0)
        moments = _moments(X, codes, weight, classes, origin)
        unweighted = moments
        if (weight != 1).any():
            unweighted = _moments(X, np.zeros_like(codes), np.ones(len(X)), 1, origin)
        overall = _pool(unweighted.swapaxes(0, 1))
        checks.no_overflow(overall)
        samples, mean, squares = moments[0, :, 0].copy(), moments[1], moments[2]
        return Moments(samples, np.zeros(classes), mean, squares, np.zeros_like(squares), origin, overall)

    @derived
    def _density(self) -> tuple[Floats, Floats]:
        """The log density of a feature is `height + curve * (x - theta_)**2`."""
        if not self.var_.all():
            raise ValueError("a feature has no variance within a class: set var_smoothing above zero")
        return -0.5 * np.log(2 * np.pi * self.var_), -0.5 / self.var_

    @derived
    def _expansion(self) -> tuple[Floats, Floats, Floats, Codes]:
        """The classes' log densities as polynomials in `x - centre`: centre, slopes and constants.

        Two matrix products then score all classes at once. Last come the classes that lie too many
        deviations from the centre for that, which are scored one by one.
        """
        height, curve = self._density()
        centre = np.average(self.theta_, axis=0, weights=curve * (self.class_count_[:, None] > 0))
        offsets = self.theta_ - centre
        constants = np.vecdot(curve, np.square(offsets))
        distant = constants < -_CANCELLATION
        constants = np.where(distant, 0, constants) + height.sum(axis=1)
        return centre, -2 * curve * offsets, constants, np.flatnonzero(distant)

    def _joint(self, X: Matrix, relative: bool) -> Floats:
        prior, curve = self.class_log_prior_, self._density()[1]
        centre, slopes, constants, distant = self._expansion()
        joint = np.empty((len(prior), len(X)))
        for rows in products.blocks(*X.shape):
            block = inputs.reals(X[rows])
            offsets = block - centre
            joint[:, rows] = slopes @ offsets.T
            joint[:, rows] += curve @ np.square(offsets, out=offsets).T
            for code in distant:
                np.subtract(block, self.theta_[code], out=offsets)
                joint[code, rows] = np.square(offsets, out=offsets) @ curve[code]
        joint += (prior + constants)[:, None]
        return joint

    def _contributions(self, X: Array) -> Floats:
        height, curve = self._density()
        return height + curve * np.square(inputs.reals(X)[:, None] - self.theta_)
