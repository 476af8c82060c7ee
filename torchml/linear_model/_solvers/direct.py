"""Choose among the direct solvers: take the quickest that is accurate on this data."""

import math
from typing import NamedTuple

import numpy as np

from torchml._torch.outputs import to_numpy
from torchml.linear_model._solvers.algebra import Array, namespace
from torchml.linear_model._solvers.cholesky import solve_cholesky
from torchml.linear_model._solvers.kernel import null_vector, solve_kernel
from torchml.linear_model._solvers.qr import solve_qr
from torchml.linear_model._solvers.refinement import refine
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.single import MAX_CONDITION, summarise_in_single
from torchml.linear_model._solvers.solution import Solution
from torchml.linear_model._solvers.summary import (
    Summary,
    borrow_rows,
    summarise_roots,
    summarise_squares,
)
from torchml.linear_model._solvers.svd import solve_svd

# A Cholesky solution is accepted as it is up to the condition number _TRUSTED. Up to _REFINABLE, it
# is refined. Beyond that, "auto" starts again with QR.
_TRUSTED = 1e6
_REFINABLE = {"auto": 1e8, "cholesky": 1e12}
# A stricter limit applies if the data are so small that refining costs almost nothing, or if a
# summary of XᵀX must be accurate for every alpha.
_EXACT = 1e3
_FEW_VALUES = 2**14
_WORTH_BORROWING = 2**18


class Settings(NamedTuple):
    fit_intercept: bool
    normalize: bool
    solver: str


def summarise(rows: Rows, settings: Settings) -> Summary:
    """Return the cheapest summary that may be accurate enough. If not, `factorise` replaces it."""
    if settings.solver in _REFINABLE:
        if not rows.is_wide:
            squares = summarise_squares(rows, settings.fit_intercept)
            # Normalising divides by the column norms, and the square of a tiny norm may have
            # underflowed to zero.
            if not (settings.normalize and (squares.norms() < 1e-140).any()):
                return squares
        elif not settings.normalize and math.prod(rows.X.shape) > _WORTH_BORROWING:
            return borrow_rows(rows.part(slice(None)), settings.fit_intercept)
    return summarise_roots(rows, settings.fit_intercept)


def summarise_quickly(rows: Rows, settings: Settings) -> Summary:
    """The same, but in float32 if the rows are and the solver is left to choose."""
    may_round = settings.solver == "auto" and not (settings.normalize and rows.is_wide)
    single = summarise_in_single(rows, settings.fit_intercept) if may_round else None
    if single is None or (settings.normalize and not single.norms().all()):
        return summarise(rows, settings)
    return single


def summarise_for_any_alpha(rows: Rows, fit_intercept: bool) -> Summary:
    """Summarise rows that cannot be read again, precisely enough for every alpha and solver."""
    if not rows.is_wide:
        squares = summarise_squares(rows, fit_intercept)
        if _by_cholesky(squares, 0 * squares.total, squares.scales(False), _EXACT):
            return squares
    return summarise_roots(rows, fit_intercept)


def has_digits_for(summary: Summary, alpha: Array, normalize: bool) -> bool:
    """Whether the summary is precise enough for this alpha.

    A summary that holds XᵀX may have been accepted at a larger alpha, which needs less precision.
    """
    if not summary.squared:
        return True
    least = namespace(alpha).amin(alpha, axis=-1, keepdims=True)
    return _by_cholesky(summary, least, summary.scales(normalize), _REFINABLE["auto"]) is not None


def solve_directly(
    summary: Summary, alpha: Array, settings: Settings, rows: Rows | None = None
) -> tuple[list[Solution], Summary]:
    """Return a solution for each set of outputs that share an alpha, and the summary used.

    `alpha` is (..., 1, 1 or outputs). If `rows` is given, ill-conditioned solutions are refined,
    and wide problems can use the faster kernel solver.
    """
    solutions = []
    for outputs in _outputs_by_alpha(alpha):
        shared = alpha[..., outputs][..., :1]
        solution, summary = factorise(summary, shared, settings, rows)
        own, coef = summary.outputs(outputs), solution.coef[..., outputs]
        if rows is not None and _needs_refining(solution, rows):
            own_rows = rows._replace(y=rows.y[..., outputs])
            coef, intercept = refine(own_rows, own, solution._replace(coef=coef), shared)
        else:
            intercept = own.intercept(coef)
        solutions.append(solution._replace(coef=coef, intercept=intercept, outputs=outputs))
    return solutions, summary


def factorise(
    summary: Summary, alpha: Array, settings: Settings, rows: Rows | None
) -> tuple[Solution, Summary]:
    """Solve all outputs at one alpha. Also return the summary, which may have been rebuilt."""
    solver, scales, is_wide = settings.solver, summary.scales(settings.normalize), summary.is_wide
    solution = None
    if solver in _REFINABLE and (not is_wide or (rows is None and solver == "cholesky")):
        limit = _TRUSTED if rows is None else _REFINABLE[solver]
        solution = _by_cholesky(summary, alpha, scales, limit)
    elif is_wide and rows is not None and solver != "svd":
        weights = rows.all_weights()
        null, by_row = null_vector(weights, summary.centred), alpha + (weights == 0).mT
        solution = solve_kernel(summary.left, summary.right, by_row, scales, null, solver)
    if solution is not None:
        return solution, summary
    if rows is not None and summary.single:
        return factorise(summarise(rows, settings), alpha, settings, rows)
    if rows is not None and (summary.squared or summary.borrowed):
        summary = summarise_roots(rows, summary.centred)
        scales = summary.scales(settings.normalize)
    X, y, *_ = summary.as_root()
    if solver in ("auto", "qr") and (not is_wide or (rows is None and solver == "qr")):
        solution = solve_qr(X, y, alpha, scales)
    if solution is None and solver in ("auto", "svd"):
        solution = solve_svd(X, y, alpha, scales)
    if solution is None:
        raise ValueError(
            f"solver={solver!r} cannot reach the answer: X is singular or too ill conditioned at "
            "this alpha. Use solver='auto' or 'svd', or a larger alpha."
        )
    return solution, summary


def _by_cholesky(summary: Summary, alpha: Array, scales: Array, limit: float) -> Solution | None:
    cancelled = summary.total * summary.x_mean.offset**2 if summary.squared else 0.0
    limit = min(limit, MAX_CONDITION) if summary.single else limit
    xx, xy, *_ = summary.as_squares()
    return solve_cholesky(xx, xy, alpha, scales, limit, cancelled)


def _needs_refining(solution: Solution, rows: Rows) -> bool:
    limit = _EXACT if math.prod(rows.X.shape) <= _FEW_VALUES else _TRUSTED
    return solution.root is not None and solution.condition > limit


def _outputs_by_alpha(alpha: Array) -> list[Array]:
    """Group the outputs that share their alpha, and so a factorisation."""
    if alpha.shape[-1] == 1 or (alpha == alpha[..., :1]).all():
        return [slice(None)]
    labels = np.unique(to_numpy(alpha).reshape(-1, alpha.shape[-1]), axis=1, return_inverse=True)[1]
    return [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]
