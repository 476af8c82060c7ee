"""Ridge as plain least squares, by QR."""

from torchml.linear_model._solvers.algebra import (
    Array,
    column_norms,
    diagonal_matrix,
    full,
    namespace,
    nonzero,
    triangle,
)
from torchml.linear_model._solvers.solution import Solution, inverse_root

_MAX_CONDITION = 1e24


def solve_qr(X: Array, y: Array, alpha: Array, scales: Array) -> Solution | None:
    """Minimise ‖Xw - y‖² + alpha ‖scales * w‖², or return None if the columns are dependent.

    XᵀX is not formed, so this loses half as many digits as Cholesky does. Q is not formed either,
    because the triangular factor of [X, y] holds both R and Qᵀy.
    """
    matrix, target, norms = with_penalty_rows(X, y, alpha, scales)
    width = matrix.shape[-1]
    both = triangle(namespace(matrix).concatenate([matrix, target], axis=-1))[..., :width, :]
    found = inverse_root(both[..., :width], 1.0, _MAX_CONDITION)
    if found is None:
        return None
    root, rotated = found[0] / norms.mT, both[..., width:]
    return Solution(root @ rotated, scales, root, rotated, condition=found[1])


def with_penalty_rows(
    X: Array, y: Array, alpha: Array, scales: Array
) -> tuple[Array, Array, Array]:
    """Write the penalty as d more rows. Return X with columns of norm 1, y, and the old norms."""
    xp = namespace(X)
    matrix = xp.concatenate([X, diagonal_matrix(alpha**0.5 * scales)], axis=-2)
    zeros = full(matrix, (*matrix.shape[:-2], matrix.shape[-1], y.shape[-1]), 0.0)
    norms = nonzero(column_norms(matrix))
    return matrix / norms, xp.concatenate([y, zeros], axis=-2), norms
