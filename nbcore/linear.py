"""What Multinomial, Complement and Bernoulli have in common: a table of counts, and scores linear in X.

A sparse batch that touches few of the features is learnt and scored on those columns alone, so one
document costs the same in a vocabulary of a thousand words as in one of a million.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from nbcore import checks, inputs, products
from nbcore.checks import Floats
from nbcore.discrete import DiscreteNB
from nbcore.estimator import derived
from nbcore.inputs import Array, Codes, Matrix
from nbcore.tally import ROUNDING, Tally, refuse_unlearning_if

Columns: TypeAlias = slice | Codes
ALL = slice(None)


@dataclass
class Counts(Tally):
    """`table[c, f]` is the weighted sum of feature `f` over class `c`, and `totals` its sum over `f`."""

    table: Floats
    totals: Floats
    table_slack: Floats

    # The features that `table` has columns for: fewer than all only in a narrow update.
    columns = ALL  # type: Columns

    def at(self, columns: Columns) -> Floats:
        return self.table[:, columns] if isinstance(columns, slice) else self.table.take(columns, axis=1)

    def _store(self, columns: Columns, counts: Floats) -> None:
        if isinstance(columns, slice):
            self.table = counts
        else:
            self.table[:, columns] = counts

    def _add(self, other: Self) -> None:
        totals = self.totals + other.totals
        checks.no_overflow(totals)
        self._store(other.columns, self.at(other.columns) + other.table)
        self.totals, self.table_slack = totals, np.maximum(self.table_slack, other.table_slack)

    def _remove(self, other: Self, left: Floats, slack: Floats) -> None:
        table_slack = np.maximum(self.table_slack, ROUNDING * self.totals)
        counts, totals, emptied = self.at(other.columns) - other.table, self.totals - other.totals, left == 0
        lowest = counts.min(axis=1, initial=0)
        refuse_unlearning_if((lowest < -table_slack) | (emptied & (totals > table_slack)))
        self._store(other.columns, counts.clip(0) if lowest.any() else counts)
        self.table[emptied & (self.samples > 0)] = 0
        self.totals, self.table_slack = np.where(emptied, 0, np.maximum(totals, 0)), table_slack


C = TypeVar("C", bound=Counts)


def _is_narrow(X: Matrix) -> bool:
    return not isinstance(X, np.ndarray) and len(X.data) * 16 < X.shape[1]


class LinearNB(DiscreteNB[C]):
    """A model whose joint log probability is `weights @ x + bias`."""

    _INPUT: ClassVar[dict[str, bool]] = {"sparse": True, "positive_only": True}

    @property
    def feature_count_(self) -> Floats:
        return self._learnt.tally.table

    @abstractmethod
    def _weights(self, columns: Columns) -> Floats:
        """The weights of these features, by class and feature."""

    def _bias(self) -> Floats:
        return self.class_log_prior_

    def _read(self, block: Array) -> Floats:
        return inputs.counts(block)

    def _count(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> C:
        return self._tally(products.class_sums(X, self._read, codes, weight, classes), codes, weight)

    def _count_update(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> C:
        if not _is_narrow(X):
            return self._count(X, codes, weight, classes)
        columns, place = np.unique(X.indices, return_inverse=True)
        lengths = X.indptr[1:] - X.indptr[:-1]
        table = np.zeros((classes, len(columns)))
        cells = (codes * len(columns)).repeat(lengths) + place
        np.add.at(table.ravel(), cells, self._read(X.data) * weight.repeat(lengths))
        tally = self._tally(table, codes, weight)
        tally.columns = columns
        return tally

    def _tally(self, table: Floats, codes: Codes, weight: Floats) -> C:
        classes, totals = len(table), table.sum(axis=1)
        checks.no_overflow(totals)
        tally: C = self._TALLY(
            products.class_weights(codes, weight, classes),
            np.zeros(classes),
            table,
            totals,
            np.zeros(classes),
        )
        return tally

    @derived
    def _all_weights(self) -> Floats:
        return self._weights(ALL)

    @derived
    def _relative_weights(self) -> Floats:
        """Each later class's weights less the first's, which halves the work for two classes."""
        classes, width = self.feature_count_.shape
        relative = products.empty_weights(classes - 1, width)
        for columns in products.blocks(width, classes):
            weights = self._weights(columns)
            relative[:, columns] = np.subtract(weights[1:], weights[0], out=weights[1:])
        return relative

    def _joint(self, X: Matrix, relative: bool) -> Floats:
        bias = self._bias()
        joint = np.zeros((len(bias), X.shape[0]))
        if not _is_narrow(X):
            weights = self._relative_weights() if relative else self._all_weights()
            products.scores(X, self._read, weights, joint[1:] if relative else joint)
        elif X.shape[0] == 1:
            joint[:, 0] = self._weights(X.indices) @ self._read(X.data)
        else:
            entries = type(X)((X.data, np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz))
            products.scores(entries, self._read, self._weights(X.indices), joint)
        joint += bias[:, None]
        return joint

    def _contributions(self, X: Array) -> Floats:
        return self._read(X)[:, None] * self._all_weights()
