"""Compress rows into a summary of at most d x d numbers that has the same ridge solutions."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from torchml._core.rounding import two_sum
from torchml.linear_model._solvers.algebra import (
    EPSILON,
    Array,
    all_finite,
    column_norms,
    diagonal,
    full,
    namespace,
    nonzero,
    take,
    triangle,
)
from torchml.linear_model._solvers.rows import Rows, require_finite

_ORIGIN_ROWS = 32


class Mean(NamedTuple):
    """Column means stored as origin + offset, so that differences of large means stay precise."""

    origin: Array
    offset: Array

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def rounded(self) -> "Mean":
        """Return the same means, with the nearest float as origin and the remainder as offset."""
        return Mean(*two_sum(self.origin, self.offset))

    def centre(self, matrix: Array) -> Array:
        centred = matrix - self.origin
        centred -= self.offset
        return centred

    def gap_to(self, other: "Mean") -> Array:
        return (other.origin - self.origin) + (other.offset - self.offset)


class Summary(NamedTuple):
    """A small problem ‖Aw - b‖² that equals the loss of the centred, weighted rows plus a constant.

    `left` and `right` are A and b. If `squared`, they are AᵀA and Aᵀb instead, which are faster to
    compute but keep only half the digits. `total` is the sum of the weights. Without an intercept,
    the means are zero. If `borrowed`, A may be the user's own X, and is only roughly centred.
    """

    left: Array
    right: Array
    squared: bool
    centred: bool
    total: Array
    x_mean: Mean
    y_mean: Mean
    borrowed: bool = False
    single: bool = False  # whether products are only as precise as float32

    @property
    def is_wide(self) -> bool:
        return self.left.shape[-2] < self.left.shape[-1]

    def norms(self) -> Array:
        return diagonal(self.left).clip(0) ** 0.5 if self.squared else column_norms(self.left)

    def scales(self, normalize: bool) -> Array:
        """Return the factor (..., 1, d) by which the penalty multiplies each coefficient."""
        if normalize:
            return nonzero(self.norms())
        return full(self.total, self.x_mean.origin.shape, 1.0)

    def intercept(self, coef: Array) -> Array:
        x, y = self.x_mean, self.y_mean
        return (y.origin - x.origin @ coef) + (y.offset - x.offset @ coef)

    def outputs(self, columns: Array) -> "Summary":
        y_mean = Mean(*(part[..., columns] for part in self.y_mean))
        return self._replace(right=self.right[..., columns], y_mean=y_mean)

    def as_squares(self) -> "Summary":
        if self.squared:
            return self
        A = self.left
        return self._replace(left=A.mT @ A, right=A.mT @ self.right, squared=True)

    def as_root(self) -> "Summary":
        if not self.squared:
            return self
        xp, norms = namespace(self.left), self.norms()
        scale = nonzero(norms)
        values, vectors = xp.linalg.eigh(self.left / scale / scale.mT)
        kept = values > values[..., -1:] * values.shape[-1] * EPSILON
        roots = (values * kept)[..., None] ** 0.5
        right = vectors.mT @ (self.right / scale.mT) * kept[..., None] / nonzero(roots)
        return self._replace(left=roots * vectors.mT * norms, right=right, squared=False)

    def merge(self, other: "Summary") -> "Summary":
        """Merge two summaries, using orthogonal transformations so that no precision is lost."""
        xp = namespace(self.left)
        first, second = self.as_root(), other.as_root()
        total = first.total + second.total
        share = second.total / nonzero(total)
        x_gap, y_gap = first.x_mean.gap_to(second.x_mean), first.y_mean.gap_to(second.y_mean)
        # One more row carries the scatter between the two means.
        between = (first.total * share) ** 0.5
        return first._replace(
            left=xp.concatenate([first.left, second.left, between * x_gap], axis=-2),
            right=xp.concatenate([first.right, second.right, between * y_gap], axis=-2),
            total=total,
            x_mean=_merged_mean(first.x_mean, second.x_mean, share),
            y_mean=_merged_mean(first.y_mean, second.y_mean, share),
        ).compressed()

    def compressed(self) -> "Summary":
        height, width = self.left.shape[-2:]
        if height <= width:
            return self
        both = triangle(namespace(self.left).concatenate([self.left, self.right], axis=-1))
        return self._replace(left=both[..., :width, :width], right=both[..., :width, width:])

    def without_rows(self) -> "Summary":
        """Return an equivalent summary that reveals nothing about X beyond its means and XᵀX.

        Otherwise a saved summary could expose training rows. A wide A consists of the rows
        themselves, QR can leave a row unchanged, and the origin of a mean may be a row.
        """
        summary = self._replace(x_mean=self.x_mean.rounded(), y_mean=self.y_mean.rounded())
        if self.squared:
            return summary
        scaled = self.left / nonzero(self.norms())
        axes = namespace(scaled).linalg.eigh(scaled @ scaled.mT)[1].mT
        return summary._replace(left=axes @ self.left, right=axes @ self.right)


def _merged_mean(first: Mean, second: Mean, share: Array) -> Mean:
    """Merge two means, keeping the origin of the heavier one, as the other may have no weight."""
    where, gap, heavier = namespace(share).where, first.gap_to(second), share > 0.5
    return Mean(
        where(heavier, second.origin, first.origin),
        where(heavier, second.offset - (1 - share) * gap, first.offset + share * gap),
    )


def summarise_roots(rows: Rows, centred: bool) -> Summary:
    """Summarise by QR, chunk by chunk. Wide rows are their own summary."""
    return reduce(
        Summary.merge, (centre_rows(chunk, centred).compressed() for chunk in rows.chunks())
    )


def centre_rows(rows: Rows, centred: bool) -> Summary:
    weights = rows.all_weights()
    total = weights.sum(axis=-2, keepdims=True)
    heaviest = weights.argmax(-2)[..., None]

    def centre(matrix: Array) -> tuple[Array, Mean]:
        # Starting from an actual row makes constant columns exactly zero.
        origin = take(matrix, heaviest, -2) * centred
        moved = matrix - origin
        offset = (weights / nonzero(total)).mT @ moved
        if not all_finite(offset):
            require_finite(rows.X)
        if centred:
            moved -= offset
        if rows.weights is not None:
            moved *= weights**0.5
        return moved, Mean(origin, offset * centred)

    (left, x_mean), (right, y_mean) = centre(rows.X), centre(rows.y)
    return Summary(left, right, False, centred, total, x_mean, y_mean)


def borrow_rows(rows: Rows, centred: bool) -> Summary:
    """Use the rows of a wide X as their own summary, without a copy where possible.

    The rows are only roughly centred here. The kernel solver completes the centring.
    """
    origin, weights = _origins(rows, centred)[0], rows.all_weights()
    targets = centre_rows(rows._replace(X=rows.y), centred)
    left = rows.X - origin if origin.any() else rows.X
    offset = (weights / targets.total).mT @ left
    left = left if rows.weights is None else left * weights**0.5
    return targets._replace(left=left, x_mean=Mean(origin, offset * centred), borrowed=True)


def summarise_squares(rows: Rows, centred: bool) -> Summary:
    """Compute XᵀX and Xᵀy in one pass. NaN and overflow are left in the result, not raised."""
    x_origin, y_origin = _origins(rows, centred)
    if rows.is_sparse:
        x_origin = np.zeros_like(x_origin)
        parts = iter([_sparse_sums(rows, y_origin)])
    else:
        chunks = rows.chunks(views=rows.weights is None and not x_origin.any())
        parts = (_dense_sums(chunk, x_origin, y_origin) for chunk in chunks)
    sums = next(parts)
    for part in parts:
        for running, term in zip(sums, part, strict=True):
            running += term
    return from_sums(sums, x_origin, y_origin, centred)


def from_sums(sums: list[Array], x_origin: Array, y_origin: Array, centred: bool) -> Summary:
    """Centre XᵀX and Xᵀy, given also the sums of X, y and the weights, all from the origins."""
    xx, xy, x_sum, y_sum, total = sums
    x_offset, y_offset = (centred * column_sum / nonzero(total) for column_sum in (x_sum, y_sum))
    xx -= x_sum.mT * x_offset
    xy -= x_sum.mT * y_offset
    return Summary(xx, xy, True, centred, total, Mean(x_origin, x_offset), Mean(y_origin, y_offset))


def _origins(rows: Rows, centred: bool) -> list[Array]:
    """Estimate the means of X and y from a few rows, to subtract before summing.

    A mean that is small compared with its column's spread is left at zero, which can save a copy.
    """
    count = rows.X.shape[-2]
    some = rows.part(slice(0, count, max(count // _ORIGIN_ROWS, 6)))
    if not centred:
        return [full(some.y, matrix[..., :1, :].shape, 0.0) for matrix in some[:2]]
    weights = some.all_weights()
    shares = (weights / nonzero(weights.sum(axis=-2, keepdims=True))).mT
    origins = []
    for matrix in (some.X, some.y):
        first = matrix[..., :1, :]
        moved = matrix - first
        step = shares @ moved
        mean = first + step
        far = abs(mean) > 6 * (shares @ abs(moved - step))
        origins.append(mean * far)
    return origins


def _dense_sums(rows: Rows, x_origin: Array, y_origin: Array) -> list[Array]:
    X = rows.X - x_origin if x_origin.any() else rows.X
    y = rows.y - y_origin if y_origin.any() else rows.y
    roots = rows.all_weights()
    if rows.weights is not None:
        roots = roots**0.5
        X, y = X * roots, y * roots
    return cross_products(X, y, roots)


def cross_products(X: Array, y: Array, roots: Array) -> list[Array]:
    """Return the sums that `from_sums` takes, for rows already scaled by these roots of weights."""
    return [X.mT @ X, X.mT @ y, roots.mT @ X, roots.mT @ y, roots.mT @ roots]


def _sparse_sums(rows: Rows, y_origin: Array) -> list[Array]:
    weights, y = rows.all_weights(), rows.y - y_origin
    weighted = rows.X.multiply(weights).T.tocsr()
    x_sum = weighted.sum(axis=1)[None]
    total = weights.sum(axis=0, keepdims=True)
    return [(weighted @ rows.X).toarray(), weighted @ y, x_sum, weights.T @ y, total]
