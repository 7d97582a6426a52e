"""Categorical Naive Bayes: a model of features that each take one of a few values, numbered from 0."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks, products
from nbcore.checks import Floats
from nbcore.discrete import DiscreteNB
from nbcore.estimator import MAX_CELLS, derived
from nbcore.formulas import log_likelihood
from nbcore.inputs import Array, Codes, Matrix, Samples
from nbcore.tally import Tally, refuse_unlearning_if


def _starts(sizes: Codes) -> Codes:
    starts: Codes = sizes.cumsum() - sizes
    return starts


def _empty_table(classes: int, sizes: Array) -> Floats:
    if classes * sizes.sum(dtype=np.float64) > MAX_CELLS:
        raise ValueError(
            f"categories up to {sizes.max() - 1:,} would need over {MAX_CELLS:,} counts: number them from 0"
        )
    return np.zeros((classes, int(sizes.sum())))


def _categories(block: Array) -> Codes:
    if block.dtype.kind != "f" and 0 <= block.min() <= block.max() <= MAX_CELLS:
        return block.astype(np.intp, copy=False)
    values = checks.non_negative(block, "X")
    if values.max() > MAX_CELLS or ((whole := values.astype(np.intp)) != values).any():
        raise ValueError(f"X must hold categories: whole numbers from 0 to at most {MAX_CELLS:,}")
    return whole


@dataclass
class CategoryCounts(Tally):
    """`table[c]` has the weight of each of the first feature's `sizes[0]` categories, then the next's."""

    SHARED: ClassVar[tuple[str, ...]] = ("sizes",)

    table: Floats
    sizes: Codes

    def resized(self, sizes: Codes) -> Floats:
        """The table for these numbers of categories, each feature's cut short or padded with zeros."""
        if (sizes == self.sizes).all():
            return self.table
        table, kept = _empty_table(len(self.table), sizes), np.minimum(sizes, self.sizes)
        category = np.arange(kept.sum()) - _starts(kept).repeat(kept)
        source = _starts(self.sizes).repeat(kept) + category
        table[:, _starts(sizes).repeat(kept) + category] = self.table[:, source]
        return table

    def trim(self) -> None:
        """Drop each feature's highest categories, as far as no sample has them."""
        starts = _starts(self.sizes)
        needed = np.arange(self.table.shape[1]) - starts.repeat(self.sizes) + 1
        sizes = np.maximum.reduceat(np.where(self.table.any(axis=0), needed, 1), starts)
        self.table, self.sizes = self.resized(sizes), sizes

    def _add(self, other: Self) -> None:
        sizes = np.maximum(self.sizes, other.sizes)
        self.table, self.sizes = self.resized(sizes) + other.resized(sizes), sizes

    def _remove(self, other: Self, left: Floats, slack: Floats) -> None:
        sizes = np.maximum(self.sizes, other.sizes)
        removed = other.resized(sizes)
        table = self.resized(sizes) - removed
        refuse_unlearning_if(table < -slack[:, None])
        table[((table <= slack[:, None]) & (removed > 0)) | (left[:, None] == 0)] = 0
        self.table, self.sizes = table, sizes


class CategoricalNB(DiscreteNB[CategoryCounts]):
    """For features that are categories: `P(category | class)` is its smoothed share of the class.

    A feature has the categories from 0 to the highest learnt, and at least `min_categories` (one number,
    or one a feature). Predicting from any other raises ValueError.

    >>> CategoricalNB().fit([[0, 2], [1, 0]], ["spam", "ham"]).predict([[0, 1]]).tolist()
    ['spam']
    """

    _TALLY = CategoryCounts
    _INPUT: ClassVar[dict[str, bool]] = {"categorical": True, "positive_only": True}

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
        min_categories: ArrayLike | None = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.min_categories = min_categories

    @property
    @derived
    def n_categories_(self) -> Codes:
        return np.maximum(self._learnt.tally.sizes, self._least_sizes(self.n_features_in_))

    @property
    def category_count_(self) -> list[Floats]:
        return self._by_feature(self._learnt.tally.resized(self.n_categories_))

    @property
    def feature_log_prob_(self) -> list[Floats]:
        return self._by_feature(self._log_table().T)

    def unlearn(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        super().unlearn(X, y, sample_weight)
        self._learnt.tally.trim()
        return self

    def _check_params(self, classes: int, width: int) -> None:
        super()._check_params(classes, width)
        self._least_sizes(width)

    def _least_sizes(self, width: int) -> Codes:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), (width,)) or least.min() < 1:
            raise ValueError(
                f"min_categories must be a whole number above 0, or {width} of them, got {least}"
            )
        return least.astype(np.intp)

    def _count(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> CategoryCounts:
        sizes = np.max([_categories(X[rows]).max(axis=0) for rows in products.blocks(*X.shape)], axis=0) + 1
        table, starts = _empty_table(classes, sizes), _starts(sizes)
        for rows in products.blocks(*X.shape):
            cells = X[rows].astype(np.intp, order="C")
            cells += starts
            cells += codes[rows, None] * table.shape[1]
            np.add.at(table.ravel(), cells.ravel(), weight[rows].repeat(len(sizes)))
        return CategoryCounts(products.class_weights(codes, weight, classes), np.zeros(classes), table, sizes)

    @derived
    def _log_table(self) -> Floats:
        """`log P(category | class)`, with a row for each category of each feature."""
        sizes = self.n_categories_
        counts = self._learnt.tally.resized(sizes).T.copy()
        return log_likelihood(counts, self.class_count_, sizes.repeat(sizes)[:, None], self._alpha())

    def _by_feature(self, table: Floats) -> list[Floats]:
        return np.split(table, _starts(self.n_categories_)[1:], axis=1)

    def _places(self, block: Array) -> Codes:
        """Each value's row in the log table."""
        categories, sizes = _categories(block), self.n_categories_
        if (unseen := categories >= sizes).any():
            sample, feature = np.argwhere(unseen)[0]
            raise ValueError(
                f"unseen category {categories[sample, feature]} in feature {feature}, which has 0 to "
                f"{sizes[feature] - 1}: allow for it with min_categories"
            )
        return categories + _starts(sizes)

    def _joint(self, X: Matrix, relative: bool) -> Floats:
        prior, table = self.class_log_prior_, self._log_table()
        joint = np.empty((len(prior), len(X)))
        for rows in products.blocks(len(X), max(X.shape[1], 8 * len(prior))):
            places = self._places(X[rows]).T
            total = np.tile(prior, (places.shape[1], 1))
            for features in products.blocks(len(places), total.size, least=1):
                total += np.add.reduce(table.take(places[features], axis=0))
            joint[:, rows] = total.T
        return joint

    def _contributions(self, X: Array) -> Floats:
        return self._log_table()[self._places(X)].swapaxes(1, 2)
