"""Checks of the input that calibration, the metrics and the estimators have in common.

Each returns arrays in one known form, or raises ValueError naming the argument and its fault.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = "NDArray[np.float64]"


def finite(values: ArrayLike, name: str) -> Floats:
    """`values` as float64, with no NaN or infinity."""
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def non_negative(values: ArrayLike, name: str) -> Floats:
    array = finite(values, name)
    if (array < 0).any():
        raise ValueError(f"{name} contains negative values")
    return array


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
