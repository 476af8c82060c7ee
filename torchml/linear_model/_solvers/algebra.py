"""Linear algebra that reads the same on NumPy arrays and on tensors, with any leading axes.

A single task on the CPU is solved in NumPy alone. NumPy has a symmetric matrix product and little
overhead, and the thread pools of NumPy, SciPy and torch slow each other down when their calls
alternate. Batches, and tensors on other devices, are solved in torch.
"""

from typing import Any, TypeAlias

import numpy as np
import torch

from torchml._torch.outputs import to_numpy

Array: TypeAlias = Any  # np.ndarray or torch.Tensor

EPSILON = float(np.finfo(np.float64).eps)
_SMALL_TRIANGLE = 48


def namespace(array: Array) -> Any:
    return torch if isinstance(array, torch.Tensor) else np


def as_float64(array: Array) -> Array:
    if isinstance(array, torch.Tensor):
        return array.double()
    return np.asarray(array, dtype=np.float64)


def convert(array: Array, like: Array) -> Array:
    """Return `array` in the library and on the device of `like`."""
    if isinstance(like, torch.Tensor):
        if isinstance(array, np.ndarray):
            array = np.require(array, requirements="W")  # torch cannot view read-only arrays.
        return torch.as_tensor(array, device=like.device)
    return to_numpy(array)


def all_finite(array: Array) -> bool:
    if isinstance(array, np.ndarray):  # Counting has less overhead than `all`.
        return np.count_nonzero(np.isfinite(array)) == array.size
    return bool(array.isfinite().all())


def full(like: Array, shape: tuple[int, ...], value: float) -> Array:
    xp = namespace(like)
    return xp.full(shape, value, dtype=xp.float64, device=like.device)


def diagonal(matrix: Array) -> Array:
    """Return the diagonal as a row, shape (..., 1, d)."""
    return matrix.diagonal(0, -2, -1)[..., None, :]


def diagonal_matrix(row: Array) -> Array:
    xp = namespace(row)
    return row * xp.eye(row.shape[-1], dtype=xp.float64, device=row.device)


def plus_diagonal(matrix: Array, row: Array) -> Array:
    if isinstance(matrix, torch.Tensor):
        return matrix + diagonal_matrix(row)
    total = matrix.copy()
    total.flat[:: len(total) + 1] += row[0]
    return total


def row_squares(matrix: Array) -> Array:
    """Return each row's sum of squares, shape (..., n, 1)."""
    return namespace(matrix).einsum("...ij,...ij->...i", matrix, matrix)[..., None]


def column_peaks(matrix: Array) -> Array:
    return namespace(matrix).amax(abs(matrix), axis=-2, keepdims=True)


def column_norms(matrix: Array) -> Array:
    """Return each column's L2 norm, even where its square would overflow or underflow."""
    peaks = column_peaks(matrix)
    return peaks * row_squares((matrix / nonzero(peaks)).mT).mT ** 0.5


def nonzero(divisor: Array) -> Array:
    """Replace zeros by ones, so that dividing leaves empty rows and columns at zero."""
    return divisor + (divisor == 0)


def take(array: Array, positions: Array, axis: int) -> Array:
    if isinstance(array, torch.Tensor):
        return torch.take_along_dim(array, positions, axis)
    return array.take(positions.ravel(), axis)


def triangle(matrix: Array) -> Array:
    """Return R of the QR decomposition."""
    if isinstance(matrix, torch.Tensor):
        return torch.linalg.qr(matrix, mode="r").R
    return np.linalg.qr(matrix, mode="r")


def cholesky(matrix: Array) -> Array | None:
    """Return the upper Cholesky factor, or None if the matrix is not positive definite."""
    try:
        return namespace(matrix).linalg.cholesky(matrix).mT
    except (np.linalg.LinAlgError, torch.linalg.LinAlgError):
        return None


def invert_triangle(upper: Array) -> Array:
    """Invert an upper triangular matrix that has no zero on its diagonal."""
    size = upper.shape[-1]
    if isinstance(upper, torch.Tensor):
        identity = torch.eye(size, dtype=upper.dtype, device=upper.device)
        return torch.linalg.solve_triangular(upper, identity, upper=True)
    if size <= _SMALL_TRIANGLE:
        return np.linalg.inv(upper)
    # NumPy has no triangular solver. Inverting the two halves recursively turns nearly all the work
    # into matrix products.
    top, bottom = slice(size // 2), slice(size // 2, size)
    inverse = np.zeros((size, size))
    inverse[top, top] = invert_triangle(upper[top, top])
    inverse[bottom, bottom] = invert_triangle(upper[bottom, bottom])
    inverse[top, bottom] = -inverse[top, top] @ upper[top, bottom] @ inverse[bottom, bottom]
    return inverse
