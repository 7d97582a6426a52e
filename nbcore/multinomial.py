"""Multinomial Naive Bayes and its complement: models of how often each word occurs."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks
from nbcore.checks import Floats
from nbcore.estimator import derived
from nbcore.formulas import log_likelihood
from nbcore.linear import ALL, Columns, Counts, LinearNB


class _TokenNB(LinearNB[Counts]):
    """Here `alpha` may also have a value for each feature."""

    _TALLY = Counts

    @property
    def feature_log_prob_(self) -> Floats:
        return self._all_weights()

    def _check_alpha(self, width: int) -> Floats | float:
        if np.isscalar(self.alpha) or self.alpha is None:
            return super()._check_alpha(width)
        alpha = checks.non_negative(self.alpha, "alpha")
        if alpha.shape not in ((), (width,)):
            raise ValueError(f"alpha has {alpha.size} values for {width} features")
        return alpha

    def _log_likelihood(self, counts: Floats, totals: Floats, columns: Columns) -> Floats:
        alpha = self._alpha()
        if alpha.ndim:
            return log_likelihood(counts + alpha[columns], totals[:, None] + alpha.sum(), 0, 0)
        return log_likelihood(counts, totals[:, None], self.n_features_in_, alpha)


class MultinomialNB(_TokenNB):
    """For counts, whole or fractional: `P(word | class)` is the word's smoothed share of the class's words.

    >>> MultinomialNB().fit([[3, 0], [0, 2]], ["spam", "ham"]).predict([[2, 1]]).tolist()
    ['spam']

    Manning, Raghavan and Schütze (2008), Introduction to Information Retrieval, section 13.2.
    """

    def _weights(self, columns: Columns) -> Floats:
        tally = self._learnt.tally
        return self._log_likelihood(tally.at(columns), tally.totals, columns)


class ComplementNB(_TokenNB):
    """For counts in classes of unequal size: a class scores by how badly all the others fit the sample.

    The priors play no part. `norm` scales each class's weights to sum to one.

    >>> ComplementNB().fit([[3, 0], [0, 2]], ["spam", "ham"]).predict([[2, 1]]).tolist()
    ['spam']

    Rennie, Shih, Teevan and Karger (2003), Tackling the Poor Assumptions of Naive Bayes Text Classifiers.
    """

    def __init__(
        self,
        *,
        alpha: ArrayLike = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
        norm: bool = False,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.norm = norm

    @property
    def feature_all_(self) -> Floats:
        every_class: Floats = self.feature_count_.sum(axis=0)
        return every_class

    def set_priors(self, priors: object) -> Self:
        raise ValueError("ComplementNB makes no use of priors")

    def _check_params(self, classes: int, width: int) -> None:
        super()._check_params(classes, width)
        checks.flag(self.norm, "norm")

    @derived
    def _bias(self) -> Floats:
        prior = self.class_log_prior_
        return prior if len(prior) == 1 else np.zeros_like(prior)

    def _weights(self, columns: Columns) -> Floats:
        weights = self._among_the_others(columns)
        weights /= self._norms() if self.norm else -1
        return weights

    def _among_the_others(self, columns: Columns) -> Floats:
        counts = self._learnt.tally.at(columns)
        return self._log_likelihood(np.add.reduce(counts) - counts, self._other_totals(), columns)

    @derived
    def _other_totals(self) -> Floats:
        others: Floats = self._learnt.tally.totals.sum() - self._learnt.tally.totals
        return others

    @derived
    def _norms(self) -> Floats:
        norms: Floats = self._among_the_others(ALL).sum(axis=1, keepdims=True)
        # A lone feature has probability one, and so a weight of zero.
        return norms if self.n_features_in_ > 1 else np.full_like(norms, np.inf)
