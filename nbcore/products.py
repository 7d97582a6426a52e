"""The two matrix products behind every model: sums by class for learning, scores for predicting.

Dense samples are read in blocks that fit the processor's cache, so that checking, converting and
multiplying cost one trip to memory and no copy of the whole. Sparse samples never become dense, and
only they make SciPy load.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from nbcore.checks import Floats
from nbcore.inputs import Array, Codes, Matrix

# Checks a block of values, raising ValueError, and returns what the model makes of them.
Reader: TypeAlias = Callable[[Array], Floats]

_BLOCK_CELLS = 1 << 15
# Fewer rows than this make a matrix product no quicker than a loop over the rows.
_BLOCK_ROWS = 32
# Beyond this, sorting the samples by class costs less than multiplying by a wide one-hot matrix.
_FEW_CLASSES = 8
# Rows are dear to gather from an array stored by column, as data frames are.
_FEW_CLASSES_BY_COLUMN = 128
# SciPy's product with one vector is about five times as quick as its product with two.
_FEW_VECTORS = 4


def blocks(rows: int, width: int, least: int = _BLOCK_ROWS) -> Iterator[slice]:
    step = max(least, _BLOCK_CELLS // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def class_blocks(
    X: Array, codes: Codes, weight: Floats, classes: int
) -> Iterator[tuple[Array, Codes, slice, Floats]]:
    """Blocks of dense samples: each with its codes, the span of classes in it, and its membership.

    `membership @ block` is the weighted sum of the block's samples for each class in the span.
    """
    order = None
    if classes > (_FEW_CLASSES_BY_COLUMN if X.flags.fnc else _FEW_CLASSES):
        # NumPy sorts small integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(classes)), kind="stable")
    for part in blocks(len(X), max(X.shape[1], min(classes, 64))):
        rows = part if order is None else order[part]
        block_codes = codes[rows]
        span = slice(0, classes) if order is None else slice(block_codes[0], block_codes[-1] + 1)
        membership = (np.arange(span.start, span.stop)[:, None] == block_codes) * weight[rows]
        yield X[rows], block_codes, span, membership


def class_weights(codes: Codes, weight: Floats, classes: int) -> Floats:
    return np.asarray(np.bincount(codes, weight, classes), dtype=np.float64)


def class_sums(X: Matrix, read: Reader, codes: Codes, weight: Floats, classes: int) -> Floats:
    """`sums[c, f]`: the sum of `weight[i] * read(X)[i, f]` over the samples `i` of class `c`."""
    samples, width = X.shape
    if isinstance(X, np.ndarray):
        sums = np.zeros((classes, width))
        for block, _, span, membership in class_blocks(X, codes, weight, classes):
            sums[span] += membership @ read(block)
        return sums
    from scipy import sparse

    # With a range of columns for each class, a single vector product serves any number of classes.
    index = np.int32 if max(classes * width, X.nnz) < 2**31 else np.int64
    cells = np.repeat((codes * width).astype(index), np.diff(X.indptr))
    cells += X.indices
    spread = sparse.csc_array((read(X.data), cells, X.indptr.astype(index)), (classes * width, samples))
    flat: Floats = spread @ weight
    return flat.reshape(classes, width)


def scores(X: Matrix, read: Reader, weights: Floats, out: Floats) -> None:
    """Set `out[c, i]` to `weights[c] @ read(X)[i]`."""
    if isinstance(X, np.ndarray):
        # BLAS repacks the weights for each block, so a block should be several times their size.
        for rows in blocks(len(X), X.shape[1], max(_BLOCK_ROWS, 8 * len(weights))):
            np.matmul(weights, read(X[rows]).T, out=out[:, rows])
        return
    values = read(X.data)
    if values is not X.data:
        X = type(X)((values, X.indices, X.indptr), X.shape)
    if len(weights) > _FEW_VECTORS:
        out[:] = (X @ weights.T).T
    else:
        for row, vector in zip(out, weights, strict=True):
            row[:] = X @ vector


def empty_weights(vectors: int, width: int) -> Floats:
    """Room for weights, in the memory order that spares `scores` a copy of them."""
    return np.empty((vectors, width), order="F" if vectors > _FEW_VECTORS else "C")


def without_repeats(X: Matrix) -> Matrix:
    """CSR matrix `X` with at most one stored entry a cell. SciPy allows several, meaning their sum."""
    if X.has_canonical_format:
        return X
    # Most such matrices are merely unsorted, and NumPy proves it ten times as fast as SciPy sorts them.
    samples, width = X.shape
    for rows in blocks(samples, X.nnz // samples + 1):
        ends = X.indptr[rows.start : rows.stop + 1]
        limit = len(ends) * width
        starts = np.arange(0, limit - width, width, dtype=np.int32 if limit < 2**31 else np.int64)
        cells = np.repeat(starts, np.diff(ends)) + X.indices[ends[0] : ends[-1]]
        cells.sort()
        if (cells[1:] == cells[:-1]).any():
            X = X.copy()
            X.sum_duplicates()
            break
    return X
