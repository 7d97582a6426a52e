"""Samples and labels, from whatever the caller has to the few forms that the estimators compute on.

`matrix` checks the shape alone. The values are checked by `counts` and `reals` a block at a time, while
the block is in the processor's cache anyway. Input is never changed. Faults raise ValueError.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbcore import checks
from nbcore.checks import Floats


class Sparse(Protocol):
    """A SciPy sparse array or matrix of any format."""

    def tocsr(self) -> Any: ...


Samples: TypeAlias = ArrayLike | Sparse
Array: TypeAlias = NDArray[Any]
Codes: TypeAlias = NDArray[np.intp]
# A two-dimensional NumPy array or SciPy CSR matrix; SciPy ships no types.
Matrix: TypeAlias = Any

_INFINITY_BITS = 0x7FF0_0000_0000_0000


def matrix(X: Samples) -> Matrix:
    """`X` as a real array or CSR matrix with at least one row and column, copied only if need be."""
    rows: Matrix = X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    if rows.dtype.kind == "O":
        rows = rows.astype(np.float64)
    if rows.dtype.kind not in "biuf":
        advice = ": turn text into counts with TextVectorizer" if rows.dtype.kind in "US" else ""
        raise ValueError(f"X must hold real numbers, not {rows.dtype}{advice}")
    if len(rows.shape) != 2 or 0 in rows.shape:
        raise ValueError(
            f"X has shape {rows.shape}. Reshape your data to a row for each sample and a column for each "
            "feature, with at least one of each"
        )
    return rows


def feature_names(X: Samples) -> Array | None:
    """The column names of a data frame, if they are all strings."""
    columns = getattr(X, "columns", None)
    if columns is None or not all(isinstance(name, str) for name in columns):
        return None
    return np.array(list(columns), dtype=object)


def reals(block: Array) -> Floats:
    return checks.finite(block, "X")


def counts(block: Array) -> Floats:
    """`block` as float64, if it is finite and not negative."""
    values = np.asarray(block, dtype=np.float64)
    # Read as integers, NaN and all that has the sign bit lie above infinity, so one pass finds every
    # fault. The slow check names it, and lets -0.0 through.
    if np.maximum.reduce(values.view(np.uint64), axis=None, initial=0) >= _INFINITY_BITS:
        checks.non_negative(values, "X")
    return values


def encode(y: ArrayLike) -> tuple[Array, Codes]:
    """The distinct labels in order, and each sample's place among them."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or not len(labels):
        raise ValueError(f"y should be a 1d array of at least one label, got shape {labels.shape}")
    if labels.dtype.kind in "biu" and len(labels) > 100:
        lowest = int(labels.min())
        if -(2**62) < lowest <= int(labels.max()) < min(lowest + len(labels), 2**62):
            offsets = np.subtract(labels, lowest, dtype=np.intp)
            present = np.bincount(offsets) > 0
            return (np.flatnonzero(present) + lowest).astype(labels.dtype), (present.cumsum() - 1)[offsets]
    values = labels.tolist()
    distinct = sorted_labels(set(values))
    place = {label: code for code, label in enumerate(distinct)}
    return np.array(distinct, labels.dtype), np.fromiter(map(place.get, values), np.intp, len(values))


def coded(y: ArrayLike, samples: int, classes: Array | None) -> tuple[Array, Codes]:
    """`classes`, or failing that the distinct labels, and each sample's place among them."""
    labels, codes = encode(y)
    if len(codes) != samples:
        raise ValueError(f"X has {samples} samples, but y has {len(codes)} labels")
    return (labels, codes) if classes is None else (classes, positions(labels, classes)[codes])


def positions(labels: Array, classes: Array) -> Codes:
    """Where each of `labels` stands in `classes`."""
    place = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([place[label] for label in labels.tolist()])
    except KeyError as error:
        raise ValueError(f"unseen label {error}: the model's classes are {list(place)}") from None


def union(first: Array, second: Array) -> Array:
    """The labels of both, in order. NumPy alone would join numbers and strings by making strings of all."""
    return np.array(sorted_labels({*first.tolist(), *second.tolist()}), np.result_type(first, second))


def sorted_labels(labels: set[Any]) -> list[Any]:
    """In order, if they can be the classes of one model."""
    for label in labels:
        if label is None or (isinstance(label, float) and not label.is_integer()):
            raise ValueError(f"labels must be classes, not continuous, NaN or missing values: got {label}")
    try:
        return sorted(labels)
    except TypeError as error:
        raise ValueError(f"labels must all be of one type: {error}") from None
