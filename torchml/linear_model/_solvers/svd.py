"""Ridge at any rank, by the singular value decomposition."""

from torchml.linear_model._solvers.algebra import (
    EPSILON,
    Array,
    all_finite,
    column_norms,
    namespace,
    nonzero,
    take,
)
from torchml.linear_model._solvers.qr import with_penalty_rows
from torchml.linear_model._solvers.solution import Solution


def solve_svd(X: Array, y: Array, alpha: Array, scales: Array) -> Solution:
    """Minimise ‖Xw - y‖² + alpha ‖scales * w‖².

    If there are several minima, return the one with the smallest ‖scales * w‖.

    The rank is judged on columns of norm 1, so that a column in small units is not cut off.
    """
    solve = _solve_wide if X.shape[-2] < X.shape[-1] else _solve_tall
    return solve(X, y, alpha, scales)


def _solve_tall(X: Array, y: Array, alpha: Array, scales: Array) -> Solution:
    matrix, target, norms = with_penalty_rows(X, y, alpha, scales)
    xp = namespace(matrix)
    left, values, right = xp.linalg.svd(_in_range(matrix), full_matrices=False)
    kept = _significant(values, matrix)
    root = right.mT * (kept / nonzero(values[..., None, :])) / norms.mT
    if not kept.all():
        # Project out the null space in the units of scales * w, whose norm is to be smallest.
        null = right.mT * ~kept
        null = null * (abs(null) > _noise(matrix)) * (scales / norms).mT
        basis = xp.linalg.qr(xp.flip(null, (-1,)))[0] * xp.flip(~kept, (-1,))
        root = root - basis @ (basis.mT @ (root * scales.mT)) / scales.mT
    rotated = left.mT @ target
    return Solution(root @ rotated, scales, root, rotated, singular=not kept.all())


def _solve_wide(X: Array, y: Array, alpha: Array, scales: Array) -> Solution:
    """Solve within the span of the rows, building nothing of size d x d."""
    xp, matrix = namespace(X), X / scales
    norms = column_norms(_in_range(matrix))
    kept = _significant(xp.linalg.svdvals(matrix / nonzero(norms)), matrix)
    # With the largest columns first, the SVD's Householder reflections keep the small columns
    # precise.
    order = xp.argsort(-norms, -1)
    right, values, left = xp.linalg.svd(take(matrix, order, -1).mT, full_matrices=False)
    right, values = take(right, xp.argsort(order, -1).mT, -2), values[..., None, :] * kept
    lengths = xp.hypot(values, alpha**0.5)
    shrink = (lengths > 0) / nonzero(lengths)
    root, rotated = right * (shrink * kept) / scales.mT, (values * shrink).mT * (left @ y)
    kernel_root = left.mT * shrink
    return Solution(root @ rotated, scales, root, rotated, kernel_root, singular=not alpha.any())


def _in_range(matrix: Array) -> Array:
    if not all_finite(matrix):
        raise ValueError("The equations overflow. Rescale X or sample_weight.")
    return matrix


def _noise(matrix: Array) -> float:
    return 32 * EPSILON * max(matrix.shape[-2:]) ** 0.5


def _significant(values: Array, matrix: Array) -> Array:
    return (values > values[..., :1] * _noise(matrix))[..., None, :]
