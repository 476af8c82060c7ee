"""Ridge for wide X, by the n x n dual equations, which have one unknown for each row."""

from torchml.linear_model._solvers.algebra import (
    Array,
    cholesky,
    diagonal,
    diagonal_matrix,
    namespace,
    nonzero,
    triangle,
)
from torchml.linear_model._solvers.single import MAX_CONDITION, kernel_in_single, product_in_single
from torchml.linear_model._solvers.solution import Solution, inverse_root

_MAX_CONDITION = {"auto": 1e6, "cholesky": 1e8, "qr": 1e12}


def solve_kernel(
    X: Array, y: Array, alpha: Array, scales: Array, null: Array, solver: str
) -> Solution | None:
    """Solve (AAᵀ + alpha I) c = y with A = X / scales. Then w = Aᵀc / scales.

    Parameters
    ----------
    X, y : arrays (..., n, d) and (..., n, outputs)
        If there is an intercept, y must be centred, but X need only be roughly centred.
    alpha : array (..., 1, 1 or n)
        The penalty. A padding row, which is all zeros, may have any positive alpha of its own.
    scales : array (..., 1, d)
        The penalty is alpha ‖scales * w‖².
    null : array (..., n, 1)
        The unit vector along which centring makes AAᵀ singular, or zeros without an intercept. y is
        orthogonal to it, so adding a multiple of null nullᵀ makes the matrix invertible without
        changing c.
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
        kernel = kernel_in_single(A) if A.itemsize == 4 else A @ A.mT
        squares = diagonal(kernel)
        filler = _filler(null, squares)
        # Projecting `null` out of the kernel centres the rows, if they were not quite centred yet.
        along = kernel @ null
        along = along - null * (null.mT @ along + filler.mT @ filler) / 2
        penalty = diagonal_matrix(alpha + 0 * squares)
        upper = cholesky(kernel - along * null.mT - null * along.mT + penalty)
    limit = MAX_CONDITION if A.itemsize == 4 else _MAX_CONDITION[solver]
    found = inverse_root(upper, squares + filler.mT**2 + alpha, limit)
    if found is None:
        return None
    root = project_out(null, found[0])
    return Solution(to_coefficients(root @ (root.mT @ y), X, scales), scales, kernel_root=root)


def to_coefficients(c: Array, X: Array, scales: Array) -> Array:
    """Turn dual coefficients (..., n, k) of the rows into coefficients (..., d, k) of X."""
    return (product_in_single(X.mT, c) if X.itemsize == 4 else X.mT @ c) / scales.mT / scales.mT


def null_vector(weights: Array, centred: bool) -> Array:
    """Return the unit vector orthogonal to all centred, weighted columns; zeros if not centred."""
    return (weights / nonzero(weights.sum(axis=-2, keepdims=True))) ** 0.5 * centred


def project_out(null: Array, matrix: Array) -> Array:
    return matrix - null * (null.mT @ matrix)


def _filler(null: Array, squares: Array) -> Array:
    """Return a multiple of `null` whose norm is about that of a typical row."""
    return null * nonzero(squares.mean(axis=-1, keepdims=True)) ** 0.5
