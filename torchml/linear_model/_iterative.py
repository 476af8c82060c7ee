"""Conjugate gradients, which need only products with X."""

from collections.abc import Callable
from functools import partial

import numpy as np

from torchml.linear_model._algebra import (
    Array,
    as_float64,
    beside,
    namespace,
    nonzero,
    take,
    to_numpy,
)
from torchml.linear_model._design import Design
from torchml.linear_model._residuals import Residuals
from torchml.linear_model._rows import Rows, require_finite
from torchml.linear_model._sample import draw_positions, fingerprints, sample_size
from torchml.linear_model._solve import Inverse, Settings, Solution

_TOLERANCE = 1e-14
_ROUGH_TOLERANCE = 1e-8  # Enough for the fits that only measure errors.
_FLATTEST = 1e-9  # Along a direction of less curvature, rounding errors decide the solution.
_FOLDS = 10


@np.errstate(all="ignore")
def solve_iteratively(rows: Rows, alpha: Array, settings: Settings) -> Solution:
    require_finite(rows.X)
    coef, intercept, solve = _fit(rows, alpha, settings, _TOLERANCE)
    return Solution(coef, intercept, _held_out_errors(rows, alpha, settings), [Inverse(solve)])


def _fit(
    rows: Rows, alpha: Array, settings: Settings, tolerance: float
) -> tuple[Array, Array, Callable[[Array], Array]]:
    weights = rows.all_weights()
    design = Design(rows.X, weights, settings.fit_intercept)
    y, y_mean = design.centre(as_float64(rows.y))
    units = nonzero(design.squares) if settings.normalize else 1.0
    diagonal = nonzero(design.squares + alpha * units)
    # Without a penalty, any other preconditioner would lead away from the smallest solution.
    preconditioner = namespace(y).where(alpha > 0, diagonal, units)

    def multiply(coef: Array) -> Array:
        return design.adjoint(weights * design.forward(coef)) + alpha * units * coef

    solve = partial(_conjugate_gradients, multiply, diagonal, preconditioner, tolerance)
    coef = solve(design.adjoint(weights * y))
    return coef, y_mean - design.mean @ coef, solve


def _conjugate_gradients(
    multiply: Callable[[Array], Array],
    diagonal: Array,
    preconditioner: Array,
    tolerance: float,
    target: Array,
) -> Array:
    """Solve for every column of `target` at once; progress is judged on a unit diagonal."""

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


def _held_out_errors(rows: Rows, alpha: Array, settings: Settings) -> Residuals:
    """With no factorisation to leave one row out, refit without a tenth of them at a time."""
    weights, (count, width) = rows.all_weights(), rows.X.shape[-2:]
    folds = beside(rows.y, (fingerprints(rows) * _FOLDS).astype(int)[..., None])
    n_folds = min(_FOLDS, -(-_FOLDS * sample_size(width) // (2 * count)))
    held_out = rows._replace(weights=weights * (folds < n_folds))
    positions = draw_positions(held_out)[0]
    sample, sample_folds = held_out.at(positions), take(folds, positions, -2)
    errors = sample.y * np.nan
    for fold in range(n_folds):
        rest = rows._replace(weights=weights * (folds != fold))
        coef, intercept, _ = _fit(rest, alpha, settings, _ROUGH_TOLERANCE)
        missed = sample.y - sample.X @ coef - intercept
        errors = namespace(errors).where(sample_folds == fold, missed, errors)
    return Residuals(to_numpy(errors), to_numpy(sample.weights))
