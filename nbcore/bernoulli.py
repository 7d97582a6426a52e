"""Bernoulli Naive Bayes: a model of which words occur and which do not."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks, inputs, products
from nbcore.checks import Floats
from nbcore.estimator import derived
from nbcore.formulas import log_likelihood
from nbcore.inputs import Array, Matrix, Samples
from nbcore.linear import ALL, Columns, Counts, LinearNB
from nbcore.tally import refuse_unlearning_if


class Census:
    """For each class, how many features (`features[c, k]`) have each count (`counts[c, k]`).

    One more sample changes the probability that any feature is absent, for every feature. But features
    of equal count change alike, and a million of them have only some thousands of distinct counts.
    """

    counts: Floats
    features: Floats
    _limit: int

    def __init__(self, table: Floats) -> None:
        self._condense([np.unique(row, return_counts=True) for row in table])

    def change(self, old: Floats, new: Floats) -> None:
        """Some features' counts went from `old` to `new`: book them out, and in again."""
        ones = np.ones(old.shape)
        self.counts = np.concatenate((self.counts, old, new), axis=1)
        self.features = np.concatenate((self.features, -ones, ones), axis=1)
        if self.counts.shape[1] > self._limit:
            rows = []
            for counts, features in zip(self.counts, self.features, strict=True):
                distinct, place = np.unique(counts, return_inverse=True)
                net = np.bincount(place, features)
                rows.append((distinct[net > 0], net[net > 0]))
            self._condense(rows)

    def _condense(self, rows: list[tuple[Array, Array]]) -> None:
        longest = max(len(counts) for counts, _ in rows)
        self.counts, self.features = np.zeros((2, len(rows), longest))
        for code, (counts, features) in enumerate(rows):
            self.counts[code, : len(counts)], self.features[code, : len(counts)] = counts, features
        self._limit = 2 * longest + 2048


@dataclass
class Presences(Counts):
    """Counts of the samples in which each feature is present."""

    # Taken when first needed, and then kept up through narrow updates.
    _census = None  # type: Census | None

    def census(self) -> Census:
        if self._census is None:
            self._census = Census(self.table)
        return self._census

    def __getstate__(self) -> dict[str, Array]:
        return self.arrays()

    def _store(self, columns: Columns, counts: Floats) -> None:
        if isinstance(columns, slice):
            self._census = None
        elif self._census:
            self._census.change(self.at(columns), counts)
        super()._store(columns, counts)

    def _remove(self, other: Self, left: Floats, slack: Floats) -> None:
        # Nor can a feature be present in more samples than are left.
        for code in np.flatnonzero(other.samples):
            present = self.table[code].copy()
            present[other.columns] -= other.table[code]
            refuse_unlearning_if(present.max() > left[code] + slack[code])
        super()._remove(other, left, slack)
        if not left[other.samples > 0].all():
            self._census = None


class BernoulliNB(LinearNB[Presences]):
    """For yes-or-no features, where an absent one is evidence too.

    A value above `binarize` is present. With `binarize=None` the values must be from 0 to 1 already.

    >>> BernoulliNB().fit([[3, 0], [0, 2]], ["spam", "ham"]).predict([[1, 0]]).tolist()
    ['spam']

    McCallum and Nigam (1998), A Comparison of Event Models for Naive Bayes Text Classification.
    """

    _TALLY = Presences
    _INPUT: ClassVar[dict[str, bool]] = {"sparse": True}

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.binarize = binarize

    @property
    @derived
    def feature_log_prob_(self) -> Floats:
        return self._log_likelihood(self.feature_count_)

    def merge(self, other: Self) -> Self:
        if isinstance(other, BernoulliNB) and other.binarize != self.binarize:
            raise ValueError(f"cannot merge counts made with binarize={other.binarize} and {self.binarize}")
        return super().merge(other)

    def _check_params(self, classes: int, width: int) -> None:
        super()._check_params(classes, width)
        if self.binarize is not None:
            checks.at_least_zero(self.binarize, "binarize")

    def _any_matrix(self, X: Samples) -> Matrix:
        rows = super()._any_matrix(X)
        return rows if isinstance(rows, np.ndarray) else products.without_repeats(rows)

    def _read(self, block: Array) -> Floats:
        if self.binarize is None:
            values = inputs.counts(block)
            if values.max(initial=0) > 1:
                raise ValueError("X contains values above 1, and binarize is None")
            return values
        if block.dtype.kind == "f":
            checks.all_finite(block, "X")
        return np.greater(block, self.binarize, out=np.empty_like(block, dtype=np.float64))

    def _log_likelihood(self, counts: Floats) -> Floats:
        return log_likelihood(counts, self.class_count_[:, None], 2, self._alpha())

    def _log_absent(self, counts: Floats) -> Floats:
        absent = self.class_count_[:, None] - counts
        # Rounding can leave a count above its class's, and the census keeps counts that it has booked out.
        absent[absent < 0] = 0
        return self._log_likelihood(absent)

    def _weights(self, columns: Columns) -> Floats:
        counts = self._learnt.tally.at(columns)
        return self._log_likelihood(counts) - self._log_absent(counts)

    @derived
    def _bias(self) -> Floats:
        """The joint log probability of a sample with every feature absent."""
        census = self._learnt.tally.census()
        all_absent: Floats = np.vecdot(census.features, self._log_absent(census.counts))
        return self.class_log_prior_ + all_absent

    def _contributions(self, X: Array) -> Floats:
        return super()._contributions(X) + self._log_absent(self._learnt.tally.at(ALL))
