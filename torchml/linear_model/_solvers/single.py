"""Multiply large float32 data in float32, which is twice as fast, and add up in float64.

Products are off by about 1e-7, so a solution is kept only if it is well conditioned. Otherwise
the caller starts again in float64.
"""

import numpy as np

from torchml._core.threads import even_slices
from torchml.linear_model._solvers.algebra import column_peaks, diagonal, nonzero
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.summary import (
    Mean,
    Summary,
    centre_rows,
    cross_products,
    from_sums,
)

MAX_CONDITION = 1e3
_FEWEST_VALUES = 2**19
# A nearly square X is seldom well conditioned, and most of its time goes into the factorisation.
_LEAST_ASPECT = 2
# A long float32 sum loses digits, so it is cut into at least so many, of at most so many terms.
_FEWEST_CHUNKS, _LONGEST_CHUNK = 4, 8000
_ORIGIN_VALUES, _FEWEST_ORIGIN_ROWS = 2**15, 128
_NARROW = 128
_SMALLEST_SUM = 1e-20  # A smaller sum may have lost terms to underflow.


def summarise_in_single(rows: Rows, centred: bool) -> Summary | None:
    """Return a summary with the precision of float32, or None if that does not suit the rows."""
    X = rows.X
    if not (isinstance(X, np.ndarray) and X.dtype == np.float32 and X.size >= _FEWEST_VALUES):
        return None
    if max(X.shape) < _LEAST_ASPECT * min(X.shape):
        return None
    return (_borrow_rows if rows.is_wide else _sum_squares)(rows, centred)


def _sum_squares(rows: Rows, centred: bool) -> Summary | None:
    origins = [_origin(matrix, rows.weights) * centred for matrix in rows[:2]]
    (count, width), n_outputs = rows.X.shape, rows.y.shape[1]
    shapes = (width, width), (width, n_outputs), (1, width), (1, n_outputs), (1, 1)
    sums, spans = [np.zeros(shape) for shape in shapes], _chunks(count)
    ones = np.ones((spans[0].stop + 1, 1), np.float32)
    # NumPy subtracts a whole block of narrow rows much faster than it repeats one row.
    x_block = np.tile(origins[0], (len(ones) if width < _NARROW else 1, 1))
    for span in spans:
        X, y = rows.X[span], _moved(rows.y[span], origins[1])
        X = X - x_block[: len(X)] if origins[0].any() else X
        roots = ones[: len(y)]
        if rows.weights is not None:
            roots = (rows.weights[span] ** 0.5).astype(np.float32)
            X, y = X * roots, y * roots
        for running, product in zip(sums, cross_products(X, y, roots), strict=True):
            running += product
    if not (_is_in_range(diagonal(sums[0])) and (column_peaks(sums[1]) > _SMALLEST_SUM).all()):
        return None
    x_origin, y_origin = (origin.astype(np.float64) for origin in origins)
    return from_sums(sums, x_origin, y_origin, centred)._replace(single=True)


def _borrow_rows(rows: Rows, centred: bool) -> Summary | None:
    """Do as `borrow_rows` does, but leave X in float32."""
    weights, targets = rows.all_weights(), centre_rows(rows._replace(X=rows.y), centred)
    shares = (weights / targets.total).T.astype(np.float32)
    origin = _origin(rows.X, rows.weights) * centred
    left = _moved(rows.X, origin)
    mean = Mean(origin.astype(np.float64), (shares @ left).astype(np.float64) * centred)
    left = left if rows.weights is None else left * (weights**0.5).astype(np.float32)
    return targets._replace(left=left, x_mean=mean, borrowed=True, single=True)


def kernel_in_single(X: np.ndarray) -> np.ndarray:
    """Return XXᵀ. It is NaN where rows are too small or too large for float32."""
    kernel = np.zeros((len(X), len(X)))
    for span in _chunks(X.shape[1]):
        kernel += X[:, span] @ X[:, span].T
    return kernel if kernel.any() and _is_in_range(diagonal(kernel)) else kernel * np.nan


def product_in_single(X: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return X @ factors, whose columns may have any size."""
    peaks = nonzero(column_peaks(factors))
    factors = (factors / peaks).astype(np.float32)
    return sum((X[:, span] @ factors[span] * peaks for span in _chunks(len(factors))), 0 * peaks)


def _chunks(count: int) -> list[slice]:
    return even_slices(count, min(count // _FEWEST_CHUNKS + 1, _LONGEST_CHUNK), 1)


def _is_in_range(squares: np.ndarray) -> bool:
    return bool((np.isfinite(squares) & ((squares == 0) | (squares > _SMALLEST_SUM))).all())


def _origin(matrix: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Estimate the column means from a few rows. If all are small, zeros do and save a copy."""
    n_rows = max(_ORIGIN_VALUES // matrix.shape[1], _FEWEST_ORIGIN_ROWS)
    step = max(len(matrix) // n_rows, 1)
    some = matrix[::step]
    shares = np.ones((1, len(some))) if weights is None else weights[::step].T
    shares = (shares / nonzero(shares.sum())).astype(matrix.dtype)
    mean = shares @ some
    # The share of each column's mean square that is due to its mean. By chance it is Σ shares².
    due = mean**2 / nonzero(np.einsum("i,ij,ij->j", shares[0], some, some))
    is_centred = due.max() < 0.3 and due.mean() < 3 * np.square(shares).sum()
    return 0 * mean if is_centred else some[:1] + shares @ (some - some[:1])


def _moved(matrix: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return (matrix - origin if origin.any() else matrix).astype(np.float32, copy=False)
