"""Ridge for wide X, through the n x n equations of its rows."""

from torchml.linear_model._solvers.algebra import (
    Array,
    cholesky,
    diagonal,
    diagonal_matrix,
    namespace,
    nonzero,
    triangle,
)
from torchml.linear_model._solvers.solution import Solution, inverse_root

_MAX_CONDITION = {"auto": 1e6, "cholesky": 1e8, "qr": 1e12}


def solve_kernel(
    X: Array, y: Array, alpha: Array, scales: Array, null: Array, solver: str
) -> Solution | None:
    """Solve (AAᵀ + alpha I) c = y with A = X / scales. Then w = Aᵀc / scales.

    Parameters
    ----------
    X, y : arrays (..., n, d) and (..., n, outputs)
        y is centred if there is an intercept. X need only be roughly so.
    alpha : array (..., 1, 1 or n)
        A row of zeros, which is padding, may have any positive alpha of its own.
    scales : array (..., 1, d)
        The penalty is alpha ‖scales * w‖².
    null : array (..., n, 1)
        The unit vector that centring takes out of the rows, or zeros. y has no part along it, so
        the matrix can be filled in there, which makes it regular and leaves c as it is.
    solver : {"auto", "cholesky", "qr"}
        QR factorises without forming AAᵀ. If the equations are too ill conditioned for the
        solver, the result is None.
    """
    A = X if (scales == 1).all() else X / scales
    if solver == "qr":
        squares = (A * A).sum(axis=-1)[..., None, :]
        filler = _filler(null, squares)
        penalty = diagonal_matrix(alpha**0.5 + 0 * squares)
        upper = triangle(namespace(A).concatenate([A, filler, penalty], axis=-1).mT)
    else:
        kernel = A @ A.mT
        squares = diagonal(kernel)
        filler = _filler(null, squares)
        # Projecting `null` out of the kernel centres the rows, if they were not quite centred yet.
        along = kernel @ null
        along = along - null * (null.mT @ along + filler.mT @ filler) / 2
        penalty = diagonal_matrix(alpha + 0 * squares)
        upper = cholesky(kernel - along * null.mT - null * along.mT + penalty)
    found = inverse_root(upper, squares + filler.mT**2 + alpha, _MAX_CONDITION[solver])
    if found is None:
        return None
    root = project_out(null, found[0])
    return Solution(to_coefficients(root @ (root.mT @ y), X, scales), scales, kernel_root=root)


def to_coefficients(c: Array, X: Array, scales: Array) -> Array:
    """Turn weights (..., n, k) of the rows into weights (..., d, k) of the columns."""
    return X.mT @ c / scales.mT / scales.mT


def null_vector(weights: Array, centred: bool) -> Array:
    """Return the unit vector that centring takes out of rows with these weights, or zeros."""
    return (weights / nonzero(weights.sum(axis=-2, keepdims=True))) ** 0.5 * centred


def project_out(null: Array, matrix: Array) -> Array:
    return matrix - null * (null.mT @ matrix)


def _filler(null: Array, squares: Array) -> Array:
    """Return a column along `null` that is about as long as a row."""
    return null * nonzero(squares.mean(axis=-1, keepdims=True)) ** 0.5
