"""What every solver returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchml.linear_model._solvers.algebra import (
    Array,
    diagonal,
    invert_triangle,
    namespace,
    row_squares,
)

# A smaller pivot comes from a sum of squares that has lost terms to underflow.
_SMALLEST_PIVOT = 1e-140


class Solution(NamedTuple):
    """The coefficients, with the inverse matrix that held-out errors and gradients also need.

    `root @ root.T` inverts XᵀX + alpha scales², and `coef` is `root @ rotated`.
    `kernel_root` does the same for the n x n matrix (X / scales)(X / scales)ᵀ + alpha I.
    """

    coef: Array  # (..., d, outputs)
    scales: Array
    root: Array = None
    rotated: Array = None
    kernel_root: Array = None
    # The largest variance inflation factor. Rounding errors grow by about this factor in the
    # solution.
    condition: float = float("inf")
    singular: bool = False  # If so, the inverse is a pseudo-inverse.
    iterate: Callable[[Array], Array] | None = None  # applies the inverse where there is no root
    intercept: Array = None  # (..., 1, outputs)
    outputs: slice | list[int] = slice(None)  # the columns of y that this solution covers

    @property
    def inverts_kernel(self) -> bool:
        """Whether `apply_inverse` inverts the n x n kernel matrix rather than the d x d matrix."""
        return self.kernel_root is not None and not self.singular

    def apply_inverse(self, values: Array) -> Array:
        if self.iterate is not None:
            return self.iterate(values)
        root = self.kernel_root if self.inverts_kernel else self.root
        return root @ (root.mT @ values)


def inverse_root(upper: Array, squares: Array, max_condition: float) -> tuple[Array, float] | None:
    """Return the inverse of a triangular factor and its condition, or None if ill conditioned.

    `squares` is the diagonal of the matrix that was factorised.
    """
    if upper is None or not (abs(diagonal(upper)) > _SMALLEST_PIVOT).all():
        return None
    root = invert_triangle(upper)
    condition = float((row_squares(root).mT * squares).max())
    return (root, condition) if condition <= max_condition else None


def join_outputs(arrays: list[Array], solutions: list[Solution]) -> Array:
    """Join one array (..., outputs) for each solution, with the outputs in the order of y."""
    if len(arrays) == 1:
        return arrays[0]
    order = np.argsort(np.concatenate([np.array(each.outputs) for each in solutions])).tolist()
    return namespace(arrays[0]).concatenate(arrays, axis=-1)[..., order]
