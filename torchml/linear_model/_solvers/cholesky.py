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
    """Solve (XᵀX + alpha scales²) w = Xᵀy. It is off by about its condition times 1e-16.

    Parameters
    ----------
    xx, xy : arrays (..., d, d) and (..., d, outputs)
        XᵀX and Xᵀy.
    alpha, scales : arrays (..., 1, 1) and (..., 1, d)
        The penalty is alpha ‖scales * w‖².
    max_condition : float
        Beyond this condition, or if the sums are not finite, the result is None.
    cancelled : array (..., 1, d)
        What centring took off the diagonal of XᵀX after it was summed. That cost digits too.
    """
    matrix = plus_diagonal(xx, (alpha**0.5 * scales) ** 2)
    found = inverse_root(cholesky(matrix), diagonal(matrix) + cancelled, max_condition)
    if found is None or not all_finite(xy):
        return None
    root, condition = found
    rotated = root.mT @ xy
    return Solution(root @ rotated, scales, root, rotated, condition=condition)
