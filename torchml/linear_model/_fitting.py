"""Fit rows that are all in memory: solve, measure errors, and add gradients where wanted."""

from functools import partial
from typing import Any

import numpy as np

from torchml.linear_model._data import Data, differentiable_rows, indicator_columns, tied
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._errors.leave_one_out import leave_one_out
from torchml.linear_model._errors.refitting import Refit, errors_of_clusters, errors_of_rows
from torchml.linear_model._errors.sampling import SampledRows
from torchml.linear_model._gradient import with_gradients
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.conjugate_gradients import solve_conjugate_gradients
from torchml.linear_model._solvers.direct import Settings, solve_directly, summarise_quickly
from torchml.linear_model._solvers.rows import Rows, require_finite
from torchml.linear_model._solvers.solution import Solution, join_outputs
from torchml.linear_model._solvers.summary import Summary
from torchml.linear_model._stream import Stream

_WIDEST_SPARSE_SUMMARY = 2048
_ROUGH_TOLERANCE = 1e-8  # Enough for the fits that only measure errors.


@np.errstate(all="ignore")
def fit_rows(
    data: Data, alpha: np.ndarray, settings: Settings, summary: Summary | None = None
) -> tuple[list[Solution], HeldOutErrors, Stream | None]:
    """Return the solutions, their held-out errors, and a stream for `partial_fit` to continue.

    The stream is None if this fit leaves no summary that could be continued.
    """
    rows, indicators = data.rows, indicator_columns(data.schema)
    alpha = convert(alpha, rows.y)
    if summary is None and _should_iterate(rows, settings.solver):
        settings = settings._replace(solver="cg")
    solutions, summary = _solve(rows, alpha, settings, summary)
    if summary is not None and data.clusters is None:
        sample = SampledRows.draw(rows, borrow=summary.borrowed)
        errors = leave_one_out(sample, summary, solutions, alpha, indicators)
        stream = None if summary.borrowed else Stream(summary, sample.n_rows, sample)
        return solutions, errors, stream
    refit = refit_for(rows, alpha, settings)
    if data.clusters is None:
        return solutions, errors_of_rows(rows, refit, indicators), None
    return solutions, errors_of_clusters(rows, data.clusters, refit, indicators), None


def refit_for(rows: Rows, alpha: Array, settings: Settings) -> Refit:
    """Return a function that fits a subset of `rows`, with a solver chosen for the whole table."""
    solver = "cg" if _should_iterate(rows, settings.solver) else settings.solver
    return partial(_refit, alpha=alpha, settings=settings._replace(solver=solver))


def coefficients(solutions: list[Solution]) -> tuple[Array, Array]:
    """Return the coefficients and the intercept of all outputs."""
    coef = join_outputs([solution.coef for solution in solutions], solutions)
    return coef, join_outputs([solution.intercept for solution in solutions], solutions)


def tie_to_inputs(
    solutions: list[Solution], rows: Rows, alpha: np.ndarray, settings: Settings, given: Any
) -> list[Solution]:
    """Make the solutions differentiable with respect to `given`: X, y, sample_weight and alpha."""
    if settings.solver == "cg" and not rows.is_sparse:
        # The backward pass solves for directions in which X may be singular. Conjugate gradients
        # can fail there, but a factorisation cannot.
        with np.errstate(all="ignore"):
            solutions = _solve(rows, convert(alpha, rows.y), settings._replace(solver="auto"))[0]
    tensors = differentiable_rows(rows, *given[:3])
    return with_gradients(solutions, tensors, tied(given[3], alpha, tensors.X), settings)


def _should_iterate(rows: Rows, solver: str) -> bool:
    is_large = rows.is_sparse and (rows.is_wide or rows.X.shape[1] > _WIDEST_SPARSE_SUMMARY)
    return solver == "auto" and is_large


def _solve(
    rows: Rows, alpha: Array, settings: Settings, summary: Summary | None = None
) -> tuple[list[Solution], Summary | None]:
    if settings.solver == "cg":
        require_finite(rows.X)
        return [_iterate(rows, alpha, settings)], None
    if rows.is_sparse and rows.is_wide:
        raise ValueError(
            f"solver={settings.solver!r} would make this wide sparse X dense. "
            "Use solver='auto' or 'cg'."
        )
    return solve_directly(summary or summarise_quickly(rows, settings), alpha, settings, rows)


def _refit(rows: Rows, alpha: Array, settings: Settings) -> tuple[Array, Array]:
    # A fold may be wide where the whole table is not.
    if settings.solver == "cg" or (rows.is_sparse and rows.is_wide):
        return coefficients([_iterate(rows, alpha, settings, tolerance=_ROUGH_TOLERANCE)])
    # A fold may be singular where the whole table is not.
    return coefficients(_solve(rows, alpha, settings._replace(solver="auto"))[0])


def _iterate(rows: Rows, alpha: Array, settings: Settings, **options: float) -> Solution:
    centred, normalize, _ = settings
    weights = rows.all_weights()
    return solve_conjugate_gradients(rows.X, rows.y, alpha, weights, centred, normalize, **options)
