"""The formulas that the estimators and the online model share. They check nothing."""

import numpy as np
from numpy.typing import ArrayLike

from nbcore.checks import Floats


def log_likelihood(count: ArrayLike, total: ArrayLike, outcomes: ArrayLike, alpha: ArrayLike) -> Floats:
    """Lidstone's estimate, `log((count + alpha) / (total + alpha * outcomes))`.

    Multinomial: `total` is the class's tokens and `outcomes` the vocabulary. Bernoulli: `total` is
    the class's samples and `outcomes` is 2. Categorical: `outcomes` is the feature's categories.
    """
    result: Floats = np.log(np.add(count, alpha)) - np.log(np.add(total, np.multiply(alpha, outcomes)))
    return result


def posterior(lead: Floats) -> Floats:
    """Bayes' rule, in place, on log scores with a row for each class and 0 the highest of each column."""
    np.exp(lead, out=lead)
    lead /= np.add.reduce(lead)
    return lead


def log_posterior(lead: Floats) -> Floats:
    """The logarithm of `posterior`, which holds where that underflows."""
    lead -= np.log(np.add.reduce(np.exp(lead)))
    return lead
