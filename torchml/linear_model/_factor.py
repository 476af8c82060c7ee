"""Factorise the penalised normal equations of a summary, by Cholesky, QR or SVD."""

from typing import NamedTuple

from torchml.linear_model._algebra import (
    EPSILON,
    Array,
    cholesky,
    column_norms,
    diagonal,
    diagonal_matrix,
    full,
    invert_triangle,
    namespace,
    nonzero,
    plus_diagonal,
    row_squares,
    take,
    triangle,
)
from torchml.linear_model._summary import Summary

_SMALLEST_SQUARE = 1e-280  # Sums below this have lost terms to underflow.
_QR_LIMIT = 1e24


class Penalty(NamedTuple):
    """The term alpha * ‖units * w‖², with alpha (..., 1, 1) and units (..., 1, d)."""

    alpha: Array
    units: Array

    @classmethod
    def of(cls, summary: Summary, alpha: Array, normalize: bool) -> "Penalty":
        shape = summary.x_mean.origin.shape
        return cls(alpha, nonzero(summary.norms()) if normalize else full(alpha, shape, 1.0))

    @property
    def roots(self) -> Array:
        return self.alpha**0.5 * self.units


class Factor(NamedTuple):
    """`root @ root.T` inverts the equations' matrix, and `root @ rotated` solves them.

    `condition` is the largest variance inflation: the factor by which rounding errors in the
    matrix grow in the solution. `dual_root` does for the rows' equations what `root` does.
    If the matrix is `singular`, the inverse is its pseudo-inverse.
    """

    root: Array
    rotated: Array
    condition: float = float("inf")
    dual_root: Array | None = None
    singular: bool = False

    @property
    def solution(self) -> Array:
        return self.root @ self.rotated


def inverse_root(upper: Array | None, squares: Array, limit: float) -> tuple[Array, float] | None:
    """Invert a triangular factor, if its condition is within `limit`; `squares` is its scale."""
    if upper is None or not (abs(diagonal(upper)) > _SMALLEST_SQUARE**0.5).all():
        return None
    root = invert_triangle(upper)
    condition = float((row_squares(root).mT * squares).max())
    return (root, condition) if condition <= limit else None


def by_cholesky(summary: Summary, penalty: Penalty, limit: float) -> Factor | None:
    """Factorise, or return None if the squares are too ill conditioned, or not finite."""
    # Centring after squaring cancels digits too, so the condition counts the uncentred squares.
    cancelled = summary.total * summary.x_mean.offset**2 if summary.squared else 0.0
    summary = summary.as_squares()
    matrix = plus_diagonal(summary.left, penalty.roots**2)
    found = inverse_root(cholesky(matrix), diagonal(matrix) + cancelled, limit)
    if found is None or not namespace(matrix).isfinite(summary.right).all():
        return None
    root, condition = found
    return Factor(root, root.mT @ summary.right, condition)


def by_qr(summary: Summary, penalty: Penalty) -> Factor | None:
    """Factorise, or return None if the columns are dependent."""
    matrix, target, scale = _penalised_rows(summary, penalty)
    width = matrix.shape[-1]
    both = triangle(namespace(matrix).concatenate([matrix, target], axis=-1))[..., :width, :]
    found = inverse_root(both[..., :width], 1.0, _QR_LIMIT)
    if found is None:
        return None
    return Factor(found[0] / scale.mT, both[..., width:], found[1])


def by_svd(summary: Summary, penalty: Penalty) -> Factor:
    """Factorise at any rank; the solution is the one of smallest penalty."""
    if summary.left.shape[-2] < summary.left.shape[-1]:
        return by_thin_svd(summary, penalty)
    matrix, target, scale = _penalised_rows(summary, penalty)
    xp = namespace(matrix)
    left, values, right = xp.linalg.svd(_in_range(matrix), full_matrices=False)
    kept = _significant(values, matrix)
    root = right.mT * (kept / nonzero(values[..., None, :])) / scale.mT
    if not kept.all():
        # The rank was judged on scaled columns, but the norm to minimise is in the user's units.
        null = right.mT * ~kept
        null = null * (abs(null) > _noise(matrix)) * (penalty.units / scale).mT
        basis = xp.linalg.qr(xp.flip(null, (-1,)))[0] * xp.flip(~kept, (-1,))
        root = root - basis @ (basis.mT @ (root * penalty.units.mT)) / penalty.units.mT
    return Factor(root, left.mT @ target, singular=not kept.all())


def by_thin_svd(summary: Summary, penalty: Penalty) -> Factor:
    """Factorise within the span of the rows, building nothing of size d x d."""
    xp, matrix = namespace(summary.left), summary.left / penalty.units
    norms = column_norms(_in_range(matrix))
    kept = _significant(xp.linalg.svdvals(matrix / nonzero(norms)), matrix)
    # With the largest columns first, the reflections spare the digits of the small ones.
    order = xp.argsort(-norms, -1)
    right, values, left = xp.linalg.svd(take(matrix, order, -1).mT, full_matrices=False)
    right, values = take(right, xp.argsort(order, -1).mT, -2), values[..., None, :] * kept
    lengths = xp.hypot(values, penalty.alpha**0.5)
    shrink = (lengths > 0) / nonzero(lengths)
    root = right * (shrink * kept) / penalty.units.mT
    rotated = (values * shrink).mT * (left @ summary.right)
    return Factor(root, rotated, dual_root=left.mT * shrink, singular=not penalty.alpha.any())


def _penalised_rows(summary: Summary, penalty: Penalty) -> tuple[Array, Array, Array]:
    """Write the penalty as d more rows, and scale each column to unit length."""
    xp, summary = namespace(summary.left), summary.as_root()
    matrix = xp.concatenate([summary.left, diagonal_matrix(penalty.roots)], axis=-2)
    zeros = full(matrix, (*matrix.shape[:-2], matrix.shape[-1], summary.right.shape[-1]), 0.0)
    scale = nonzero(column_norms(matrix))
    return matrix / scale, xp.concatenate([summary.right, zeros], axis=-2), scale


def _in_range(matrix: Array) -> Array:
    if not namespace(matrix).isfinite(matrix).all():
        raise ValueError("The equations overflow. Rescale X or sample_weight.")
    return matrix


def _noise(matrix: Array) -> float:
    return 32 * EPSILON * max(matrix.shape[-2:]) ** 0.5


def _significant(values: Array, matrix: Array) -> Array:
    return (values > values[..., :1] * _noise(matrix))[..., None, :]
