"""Ridge by the Cholesky factor of the normal equations."""

from torchml.linear_model._solvers.algebra import (
    Array,
    all_finite,
    cholesky,
    diagonal,
    plus_diagonal,
)
from torchml.linear_model._solvers.solution import Solution, inverse_root


def solve_cholesky(
    xx: Array, xy: Array, alpha: Array, scales: Array, max_condition: float, cancelled: Array = 0.0
) -> Solution | None:
    """Solve (XᵀX + alpha scales²) w = Xᵀy.

    The relative error is about 1e-16 times the condition number.

    Parameters
    ----------
    xx, xy : arrays (..., d, d) and (..., d, outputs)
        XᵀX and Xᵀy.
    alpha, scales : arrays (..., 1, 1) and (..., 1, d)
        The penalty is alpha ‖scales * w‖².
    max_condition : float
        The result is None if the condition number exceeds this, or if the sums are not finite.
    cancelled : array (..., 1, d)
        The amount that centring subtracted from the diagonal of XᵀX after it was summed. The
        subtraction loses precision, so it counts towards the condition number.
    """
    matrix = plus_diagonal(xx, (alpha**0.5 * scales) ** 2)
    found = inverse_root(cholesky(matrix), diagonal(matrix) + cancelled, max_condition)
    if found is None or not all_finite(xy):
        return None
    root, condition = found
    rotated = root.mT @ xy
    return Solution(root @ rotated, scales, root, rotated, condition=condition)
