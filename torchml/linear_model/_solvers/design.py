"""The centred design matrix as an operator. It is differentiable, and sparse X stays sparse."""

from functools import cached_property

import torch
from scipy import sparse

from torchml.linear_model._solvers.algebra import Array, as_float64, nonzero, take


class Design:
    """X minus its weighted column means, or X itself if there is no intercept."""

    def __init__(self, X: Array, weights: Array, centred: bool) -> None:
        self.weights, self.centred = weights, centred
        self._shares = weights / nonzero(weights.sum(axis=-2, keepdims=True))
        self._sparse = sparse.issparse(X) or (isinstance(X, torch.Tensor) and X.is_sparse)
        if self._sparse:
            self._X, self._transposed = X, X.t() if isinstance(X, torch.Tensor) else X.T
            self.mean = (self._transposed @ self._shares).mT * centred
        else:
            self._X, self.mean = self.centre(as_float64(X))
            self._transposed = self._X.mT

    def detach(self) -> "Design":
        return Design(self._X.detach(), self.weights.detach(), self.centred)

    def centre(self, matrix: Array) -> tuple[Array, Array]:
        """Return a dense matrix minus its weighted column means, and those means."""
        if not self.centred:
            return matrix, 0 * matrix[..., :1, :]
        origin = take(matrix, self.weights.argmax(-2)[..., None], -2)
        moved = matrix - origin
        offset = self._shares.mT @ moved
        return moved - offset, origin + offset

    def forward(self, coef: Array) -> Array:
        product = self._X @ coef
        return product - self.mean @ coef if self._sparse else product

    def adjoint(self, values: Array) -> Array:
        product = self._transposed @ values
        if self._sparse:
            return product - self.mean.mT * values.sum(axis=-2, keepdims=True)
        return product

    @cached_property
    def squares(self) -> Array:
        """Each column's weighted sum of squares, shape (..., d, 1)."""
        raw = (self._transposed * self._transposed) @ self.weights
        if not self._sparse:
            return raw
        squares = raw - self.weights.sum() * self.mean.mT**2
        # A constant column leaves only rounding error here, which is set to zero.
        return squares * (squares > 1e-14 * raw)
