"""The parameters that the four counting models have in common: smoothing, and apart from it the priors."""

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks
from nbcore.checks import Floats
from nbcore.estimator import NaiveBayes, T, derived

# Stands for an alpha of zero, so that a sample that is impossible in every class gets the limit of its
# probabilities and not NaN.
_NO_SMOOTHING = 1e-300
_UNFORCED_ALPHA = 1e-10


class DiscreteNB(NaiveBayes[T]):
    """A model whose likelihoods are smoothed counts."""

    _PRIORS = "class_prior"

    def __init__(
        self,
        *,
        alpha: ArrayLike = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def _check_params(self, classes: int, width: int) -> None:
        self._check_alpha(width)
        checks.flag(self.force_alpha, "force_alpha")
        checks.flag(self.fit_prior, "fit_prior")
        if self.class_prior is not None:
            checks.priors(self.class_prior, classes, sum_to_one=False)

    def _check_alpha(self, width: int) -> Floats | float:
        return checks.at_least_zero(self.alpha, "alpha")

    @derived
    def _alpha(self) -> Floats:
        least = _NO_SMOOTHING if self.force_alpha else _UNFORCED_ALPHA
        return np.maximum(self._check_alpha(self.n_features_in_), least)

    def _priors(self) -> Floats:
        if self.class_prior is None and not self.fit_prior:
            return np.full(len(self.classes_), 1 / len(self.classes_))
        return super()._priors()
