"""Checks of the input that calibration, the metrics and the estimators have in common.

Each returns arrays in one known form, or raises ValueError naming the argument and its fault.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]


def all_finite(array: NDArray[Any], name: str) -> None:
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")


def finite(values: ArrayLike, name: str) -> Floats:
    """`values` as float64, with no NaN or infinity."""
    array = np.asarray(values, dtype=np.float64)
    all_finite(array, name)
    return array


def non_negative(values: ArrayLike, name: str) -> Floats:
    array = finite(values, name)
    if (array < 0).any():
        raise ValueError(f"Negative values in data: {name} must not be negative")
    return array


def no_overflow(result: Floats) -> None:
    if not np.isfinite(result).all():
        raise ValueError("X has values too large to compute with")


def flag(value: object, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")


def at_least_one(value: object, name: str) -> None:
    if not (isinstance(value, int | np.integer) and value >= 1):
        raise ValueError(f"{name} must be a whole number above 0, got {value!r}")


def at_least_zero(value: object, name: str) -> float:
    if not (isinstance(value, int | float | np.integer | np.floating) and 0 <= value < np.inf):
        raise ValueError(f"{name} must be a finite number and not negative, got {value!r}")
    return float(value)


def priors(values: ArrayLike, classes: int, sum_to_one: bool = True) -> Floats:
    prior = non_negative(values, "priors")
    if prior.shape != (classes,):
        raise ValueError(f"there are {prior.size} priors for {classes} classes")
    if not prior.any() or (sum_to_one and abs(prior.sum() - 1) > 1e-5):
        raise ValueError(f"priors must sum to 1, not {prior.sum()}")
    return prior


def weights(sample_weight: ArrayLike | None, samples: int) -> Floats:
    """One weight a sample, from none (all ones), one for all, or one each."""
    if sample_weight is None:
        return np.ones(samples)
    weight = non_negative(sample_weight, "sample_weight")
    if weight.shape not in ((), (samples,)):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {samples} samples")
    if not weight.any():
        raise ValueError("every sample_weight is zero")
    return np.broadcast_to(weight, samples)


def scored(
    y_true: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[Floats, Floats, Floats]:
    """Two-class labels as 0 and 1, their scores and their weights, less the samples of no weight."""
    truth, score = np.asarray(y_true), finite(scores, "scores")
    if truth.ndim != 1 or truth.shape != score.shape or not truth.size:
        raise ValueError(
            f"need one score for each of at least one label, got shapes {score.shape} and {truth.shape}"
        )
    if not ((truth == 0) | (truth == 1)).all():
        raise ValueError("labels must be booleans, or 0 and 1: pass `y == positive_label`")
    weight = weights(sample_weight, len(truth))
    counted = weight > 0
    return truth[counted].astype(np.float64), score[counted], weight[counted]
