"""The likelihood formulas that the estimators and the online model share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def log_likelihood(
    count: ArrayLike, total: ArrayLike, outcomes: ArrayLike, alpha: ArrayLike
) -> NDArray[np.floating]:
    """Lidstone's estimate, `log((count + alpha) / (total + alpha * outcomes))`.

    Multinomial: `total` is the class's tokens and `outcomes` the vocabulary. Bernoulli: `total` is
    the class's samples and `outcomes` is 2. Categorical: `outcomes` is the feature's categories.
    """
    result: NDArray[np.floating] = np.log(np.add(count, alpha)) - np.log(
        np.add(total, np.multiply(alpha, outcomes))
    )
    return result
