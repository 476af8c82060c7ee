"""Ridge by conjugate gradients, which need only products with X."""

from collections.abc import Callable
from functools import partial

from torchml.linear_model._solvers.algebra import Array, namespace, nonzero
from torchml.linear_model._solvers.design import Design
from torchml.linear_model._solvers.solution import Solution

# Along a direction with less curvature than this, rounding errors decide the solution.
_FLATTEST = 1e-9


def solve_conjugate_gradients(
    X: Array,
    y: Array,
    alpha: Array,
    weights: Array,
    fit_intercept: bool,
    normalize: bool,
    tolerance: float = 1e-14,
) -> Solution:
    """Solve the normal equations without forming them, or raise a ValueError.

    Parameters
    ----------
    X, y : arrays (..., n, d) and (..., n, outputs)
        The rows as they were given. Sparse X is centred within each product, and stays sparse.
    alpha, weights : arrays (..., 1, 1 or outputs) and (..., n, 1)
        The penalty, and the weights of the rows.
    fit_intercept, normalize : bool
        As in `Ridge`.
    tolerance : float
        The residual of the equations at which to stop, relative to that of w = 0.
    """
    design = Design(X, weights, fit_intercept)
    y, y_mean = design.centre(y)
    squared_scales = nonzero(design.squares) if normalize else 1 + 0 * design.squares
    penalty = alpha * squared_scales
    diagonal = nonzero(design.squares + penalty)
    # Without a penalty, any other preconditioner would not lead to the solution of least norm.
    preconditioner = namespace(y).where(alpha > 0, diagonal, squared_scales)

    def multiply(coef: Array) -> Array:
        return design.adjoint(weights * design.forward(coef)) + penalty * coef

    iterate = partial(_iterate, multiply, diagonal, preconditioner, tolerance)
    coef = iterate(design.adjoint(weights * y))
    intercept = y_mean - design.mean @ coef
    return Solution(coef, squared_scales.mT**0.5, iterate=iterate, intercept=intercept)


def _iterate(
    multiply: Callable[[Array], Array],
    diagonal: Array,
    preconditioner: Array,
    tolerance: float,
    target: Array,
) -> Array:
    """Solve for every column of `target` at once.

    Convergence is measured with the equations scaled to a unit diagonal.
    """

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=-2, keepdims=True)

    solution, residual, direction = 0 * target, target, target / preconditioner
    goal, energy = tolerance**2 * dot(target, target / diagonal), dot(target, direction)
    for _ in range(1000 + 10 * target.shape[-2] if namespace(goal).isfinite(goal).all() else 0):
        active = ~(dot(residual, residual / diagonal) <= goal)
        if not active.any():
            return solution
        product = multiply(direction)
        curvature = dot(direction, product)
        if (active & ~(curvature > _FLATTEST * dot(direction, direction * diagonal))).any():
            break
        step = active * energy / nonzero(curvature)
        solution, residual = solution + step * direction, residual - step * product
        downhill = residual / preconditioner
        energy, previous = dot(residual, downhill), energy
        direction = downhill + active * energy / nonzero(previous) * direction
    raise ValueError(
        "Conjugate gradients (solver='cg') cannot reach the answer: X is too ill conditioned at "
        "this alpha. Use solver='svd' or a larger alpha."
    )
