"""Measures of a classifier. The true labels come first; bad input raises ValueError.

The measures of scores and probabilities take two-class labels as booleans, or as 0 and 1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbcore import checks, inputs
from nbcore.checks import Floats


class RocCurve(NamedTuple):
    """The rates when every score at or above a threshold is called positive, from (0, 0) to (1, 1)."""

    false_positive_rate: Floats
    true_positive_rate: Floats
    thresholds: Floats


class CalibrationCurve(NamedTuple):
    """For each bin that is not empty: its share of positives, mean probability and samples."""

    observed: Floats
    predicted: Floats
    counts: NDArray[np.intp]


def accuracy(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    truth, predicted = _paired(y_true, y_pred)
    return float(np.average(truth == predicted, weights=checks.weights(sample_weight, len(truth))))


def precision(y_true: ArrayLike, y_pred: ArrayLike, positive: object = None) -> float:
    """The share of predicted positives that are right; zero if there are none.

    Without `positive`, labels that are booleans or 0 and 1 take true as positive, and any others give
    the unweighted mean over the classes. `recall` and `f1` do likewise.
    """
    hits, _, called = _tallies(y_true, y_pred, positive)
    return _mean_ratio(hits, called)


def recall(y_true: ArrayLike, y_pred: ArrayLike, positive: object = None) -> float:
    hits, actual, _ = _tallies(y_true, y_pred, positive)
    return _mean_ratio(hits, actual)


def f1(y_true: ArrayLike, y_pred: ArrayLike, positive: object = None) -> float:
    hits, actual, called = _tallies(y_true, y_pred, positive)
    return _mean_ratio(2 * hits, actual + called)


def roc_curve(y_true: ArrayLike, scores: ArrayLike) -> RocCurve:
    false, true, thresholds = _ranked(y_true, scores)
    return RocCurve(np.r_[0, false / false[-1]], np.r_[0, true / true[-1]], np.r_[np.inf, thresholds])


def roc_auc(y_true: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive outscores a negative, a tie counting half."""
    curve = roc_curve(y_true, scores)
    return float(np.trapezoid(curve.true_positive_rate, curve.false_positive_rate))


def pr_auc(y_true: ArrayLike, scores: ArrayLike) -> float:
    """The area under the precision-recall curve in steps, also called average precision."""
    false, true, _ = _ranked(y_true, scores)
    return float(np.diff(true, prepend=0) @ (true / (true + false)) / true[-1])


def log_loss(y_true: ArrayLike, probabilities: ArrayLike, classes: ArrayLike | None = None) -> float:
    """The mean of `-log P(true label)`, with P kept at least one rounding error above zero.

    `probabilities` is P(positive), or has a column for each of `classes` (default: the sorted labels).
    """
    truth, probability = _by_class(y_true, probabilities, classes)
    return float(-np.log(np.maximum(probability[truth], np.finfo(np.float64).eps)).mean())


def brier_score(y_true: ArrayLike, probabilities: ArrayLike, classes: ArrayLike | None = None) -> float:
    """The mean squared error of P(positive) or, beyond two classes, its sum over the classes."""
    truth, probability = _by_class(y_true, probabilities, classes)
    squares = np.square(probability - truth).sum(axis=1).mean()
    return float(squares / 2 if truth.shape[1] == 2 else squares)


def calibration_curve(y_true: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> CalibrationCurve:
    """Observed against predicted probability, in `bins` equal parts of 0 to 1."""
    truth, probability, _ = checks.scored(y_true, _probabilities(probabilities))
    checks.at_least_one(bins, "bins")
    place = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], probability)
    counts = np.bincount(place)
    used = counts > 0
    observed, predicted = (np.bincount(place, values)[used] / counts[used] for values in (truth, probability))
    return CalibrationCurve(observed, predicted, counts[used])


def expected_calibration_error(y_true: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> float:
    """The calibration curve's mean distance from the diagonal, each bin weighted by its samples."""
    curve = calibration_curve(y_true, probabilities, bins)
    return float(np.average(np.abs(curve.observed - curve.predicted), weights=curve.counts))


def _paired(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    truth, predicted = np.asarray(y_true), np.asarray(y_pred)
    if truth.ndim != 1 or truth.shape != predicted.shape or not truth.size:
        raise ValueError(
            f"need one prediction for each of at least one label, got {predicted.shape} and {truth.shape}"
        )
    # Probabilities in place of labels, or "1" beside 1, would otherwise be measured without complaint.
    kinds = {truth.dtype.kind, predicted.dtype.kind}
    if not (kinds <= set("biu") or kinds == {"U"}):
        inputs.sorted_labels({*truth.tolist(), *predicted.tolist()})
    return truth, predicted


def _tallies(y_true: ArrayLike, y_pred: ArrayLike, positive: object) -> NDArray[np.intp]:
    """Rows of right, true and predicted counts, with a column for each class that is measured."""
    labels, codes = np.unique(np.stack(_paired(y_true, y_pred)), return_inverse=True)
    truth, predicted = codes.reshape(2, -1)
    tallies = np.array(
        [np.bincount(part, minlength=len(labels)) for part in (truth[truth == predicted], truth, predicted)]
    )
    if positive is None and set(labels.tolist()) <= {0, 1}:
        positive = 1
    if positive is not None and len(labels) > 1 and positive not in labels.tolist():
        raise ValueError(f"the positive label {positive!r} is not among {labels.tolist()}")
    return tallies if positive is None else tallies[:, labels == positive]


def _mean_ratio(parts: NDArray[np.intp], wholes: NDArray[np.intp]) -> float:
    return float((parts / np.maximum(wholes, 1)).sum() / max(len(parts), 1))


def _ranked(y_true: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The negatives and the positives at or above each distinct score, and those scores, falling."""
    truth, score, _ = checks.scored(y_true, scores)
    if truth.all() or not truth.any():
        raise ValueError("ranking needs samples of both classes")
    thresholds, place = np.unique(score, return_inverse=True)
    false, true = (np.bincount(place, part)[::-1].cumsum(dtype=np.float64) for part in (1 - truth, truth))
    return false, true, thresholds[::-1]


def _probabilities(values: ArrayLike) -> Floats:
    probability = checks.non_negative(values, "probabilities")
    if (probability > 1).any():
        raise ValueError("probabilities contains values above 1")
    return probability


def _by_class(
    y_true: ArrayLike, probabilities: ArrayLike, classes: ArrayLike | None
) -> tuple[NDArray[np.bool_], Floats]:
    """One-hot labels and probabilities, both with a column for each class."""
    labels, probability = np.asarray(y_true), _probabilities(probabilities)
    if probability.ndim == 1:
        probability = np.stack([1 - probability, probability], axis=1)
        classes = [0, 1] if classes is None else classes
    names = np.unique(labels) if classes is None else np.asarray(classes)
    truth = labels[..., None] == names
    if truth.shape != probability.shape or not truth.size:
        raise ValueError(f"probabilities has shape {probability.shape}; the labels need {truth.shape}")
    if not truth.any(axis=1).all():
        raise ValueError(f"y_true has labels that are not among the classes {names.tolist()}")
    if (np.abs(probability.sum(axis=1) - 1) > 1e-3).any():  # room for rounded figures
        raise ValueError("each row of probabilities must sum to 1")
    return truth, probability
