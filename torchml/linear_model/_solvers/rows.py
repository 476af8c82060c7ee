"""The rows of a problem, read in cache-sized float64 chunks so that X is never copied whole."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from torchml.linear_model._solvers.algebra import Array, as_float64, full, namespace, take

CHUNK_VALUES = 2**17


class Rows(NamedTuple):
    """X (..., n, d), y (..., n, outputs) and weights (..., n, 1), or None if all are one.

    These are NumPy arrays for one task, where X may be a CSR array, or else tensors.
    """

    X: Array
    y: Array
    weights: Array | None = None

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.X)

    @property
    def is_wide(self) -> bool:
        return self.X.shape[-2] < self.X.shape[-1]

    def all_weights(self) -> Array:
        return full(self.y, (*self.y.shape[:-1], 1), 1.0) if self.weights is None else self.weights

    def part(self, span: slice) -> "Rows":
        """Return consecutive rows, dense and in float64."""
        X = self.X[span].toarray() if self.is_sparse else self.X[..., span, :]
        weights = None if self.weights is None else self.weights[..., span, :]
        return Rows(as_float64(X), as_float64(self.y[..., span, :]), weights)

    def chunks(self, views: bool = False) -> Iterator["Rows"]:
        """Yield chunks of consecutive rows.

        `views` says that the caller will not copy the chunks, so they can be longer.
        """
        count, width = self.X.shape[-2:]
        # A chunk is several times taller than wide, or the d x d work per chunk would dominate.
        step = max(CHUNK_VALUES // (width + self.y.shape[-1]), 4 * width)
        if views and self.X.itemsize == 8:
            step = max(step, min(50 * width, 2**25 // width))
        return (self.part(slice(start, start + step)) for start in range(0, count, step))

    def at(self, positions: Array) -> "Rows":
        """Return the rows at `positions` (..., m, 1), in float64. Sparse rows stay sparse."""
        if isinstance(self.y, np.ndarray):
            X = self.X[positions[:, 0]].astype(np.float64, copy=False)
        else:
            X = take(self.X, positions, -2).double()
        weights = None if self.weights is None else take(self.weights, positions, -2)
        return Rows(X, as_float64(take(self.y, positions, -2)), weights)


def require_finite(X: Array) -> None:
    """Raise NotFiniteError if X holds NaN or infinity.

    This scans all of X, so it is usually called only after a sum over X was not finite.
    """
    if sparse.issparse(X):
        bad = X.indices[~np.isfinite(X.data)]
    elif isinstance(X, torch.Tensor) and X.is_sparse:
        entries = X.detach().coalesce()
        bad = entries.indices()[-1, ~entries.values().isfinite()]
    else:
        bad = namespace(X).where(~namespace(X).isfinite(X))[-1]
    if len(bad):
        raise NotFiniteError(int(bad.min()))


class NotFiniteError(ValueError):
    """A column of X holds NaN or infinity."""

    def __init__(self, column: int | str) -> None:
        super().__init__(column)
        self.column = column

    def __str__(self) -> str:
        return (
            f"X has a missing value (NaN) or infinity in column {self.column!r}; "
            "a linear model needs a finite number in every cell."
        )
