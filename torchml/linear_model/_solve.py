"""From rows, or from a mergeable digest of them, to a solution."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from torchml.linear_model._algebra import Array, namespace, to_numpy
from torchml.linear_model._dual import dual_coef, factor_dual
from torchml.linear_model._factor import Factor, Penalty, by_cholesky, by_qr, by_svd
from torchml.linear_model._refine import refine
from torchml.linear_model._residuals import Residuals, leave_one_out, leave_one_out_dual
from torchml.linear_model._rows import Rows
from torchml.linear_model._sample import Sample, draw_sample
from torchml.linear_model._summary import Summary, borrow_rows, summarise_roots, summarise_squares

# A Cholesky solution is off by about its condition times 1e-16. These are the conditions up to
# which it stands as it is, and up to which it is worth refining rather than starting again by QR.
_TRUSTED = 1e6
_REFINABLE = {"auto": 1e8, "cholesky": 1e12}
# Where another pass costs next to nothing, or squares must serve any alpha, the bar is higher.
_EXACT = 1e3
_FEW_VALUES = 2**14
_WORTH_BORROWING = 2**18


class Settings(NamedTuple):
    fit_intercept: bool
    normalize: bool
    solver: str


class Inverse(NamedTuple):
    """The inverse of the equations that some outputs solve, which their gradients need."""

    apply: Callable[[Array], Array]
    equations: Literal["normal", "singular", "dual"] = "normal"
    columns: Array = slice(None)


class Solution(NamedTuple):
    """coef (..., d, outputs), intercept (..., 1, outputs), and what ranges and gradients need."""

    coef: Array
    intercept: Array
    residuals: Residuals
    inverses: list[Inverse]


class Digest(NamedTuple):
    """All that a fit needs of some rows, in a size that does not grow with their number."""

    summary: Summary
    sample: Sample

    @np.errstate(all="ignore")
    def merge(self, other: "Digest") -> "Digest":
        return Digest(self.summary.merge(other.summary), self.sample.merge(other.sample))


class Factorised(NamedTuple):
    summary: Summary
    penalty: Penalty
    factor: Factor
    dual: bool = False


@np.errstate(all="ignore")
def digest_rows(rows: Rows, fit_intercept: bool, seed: int) -> Digest:
    """Digest one part of the data, for any alpha and solver. Give each part its own seed."""
    summary = None
    if not rows.is_wide:
        squares = summarise_squares(rows, fit_intercept)
        if by_cholesky(squares, Penalty.of(squares, 0 * squares.total, False), _EXACT):
            summary = squares
    return Digest(summary or summarise_roots(rows, fit_intercept), draw_sample(rows, seed))


@np.errstate(all="ignore")
def can_bear(summary: Summary, alpha: Array, settings: Settings) -> bool:
    """Whether a summary has the digits for alpha: squares may have been judged at a larger one."""
    if not summary.squared:
        return True
    least = namespace(alpha).amin(alpha, axis=-1, keepdims=True)
    penalty = Penalty.of(summary, least, settings.normalize)
    return by_cholesky(summary, penalty, _REFINABLE["auto"]) is not None


@np.errstate(all="ignore")
def summarise(rows: Rows, settings: Settings) -> Summary:
    """Return the quickest summary that may do; `factorise` replaces it if it does not."""
    if settings.solver in _REFINABLE:
        if not rows.is_wide:
            squares = summarise_squares(rows, settings.fit_intercept)
            # To normalize, a norm of zero must not be one whose square underflowed.
            if not (settings.normalize and (squares.norms() < 1e-140).any()):
                return squares
        elif not settings.normalize and math.prod(rows.X.shape) > _WORTH_BORROWING:
            return borrow_rows(rows.part(slice(None)), settings.fit_intercept)
    return summarise_roots(rows, settings.fit_intercept)


@np.errstate(all="ignore")
def solve_digest(
    digest: Digest, alpha: Array, settings: Settings, rows: Rows | None = None
) -> tuple[Solution, Digest]:
    """Solve for alpha (..., 1, 1 or outputs). Also return the digest, which may have improved.

    With the `rows` at hand, ill-conditioned solutions are refined and wide ones come quicker.
    """
    summary, sample = digest
    parts = []
    for columns in _outputs_by_alpha(alpha):
        found = factorise(summary, alpha[..., columns][..., :1], settings, rows)
        summary = found.summary
        parts.append(_solve_outputs(found, columns, sample, rows))
    solution = parts[0] if len(parts) == 1 else _join(parts)
    return solution, Digest(summary, sample)


def factorise(summary: Summary, alpha: Array, settings: Settings, rows: Rows | None) -> Factorised:
    """Take the quickest factorisation that the solver allows and the data can bear."""
    solver, penalty = settings.solver, Penalty.of(summary, alpha, settings.normalize)
    wide = summary.left.shape[-2] < summary.left.shape[-1]
    if solver in _REFINABLE and (not wide or (rows is None and solver == "cholesky")):
        limit = _TRUSTED if rows is None else _REFINABLE[solver]
        if factor := by_cholesky(summary, penalty, limit):
            return Factorised(summary, penalty, factor)
    elif (
        wide
        and rows
        and solver != "svd"
        and (factor := factor_dual(rows, summary, penalty, solver))
    ):
        return Factorised(summary, penalty, factor, dual=True)
    if rows is not None and (summary.squared or summary.borrowed):
        summary = summarise_roots(rows, summary.centred)
        penalty = Penalty.of(summary, alpha, settings.normalize)
    square_allowed = not wide or (rows is None and solver == "qr")
    if solver in ("auto", "qr") and square_allowed and (factor := by_qr(summary, penalty)):
        return Factorised(summary, penalty, factor)
    if solver in ("auto", "svd"):
        return Factorised(summary, penalty, by_svd(summary, penalty))
    raise ValueError(
        f"solver={solver!r} cannot reach the answer: X is singular or too ill conditioned at "
        "this alpha. Use solver='auto' or 'svd', or a larger alpha."
    )


def _solve_outputs(
    found: Factorised, columns: Array, sample: Sample, rows: Rows | None
) -> Solution:
    summary, penalty = found.summary.outputs(columns), found.penalty
    factor = found.factor._replace(rotated=found.factor.rotated[..., columns])
    sample = sample._replace(rows=sample.rows._replace(y=sample.rows.y[..., columns]))
    if found.dual:
        coef = dual_coef(summary, penalty, factor)
        errors = leave_one_out_dual(sample, penalty, factor)
    else:
        coef, errors = factor.solution, leave_one_out(sample, summary, penalty, factor)
    if rows is not None and not found.dual and factor.condition > _unrefined_limit(rows):
        coef, intercept = refine(rows._replace(y=rows.y[..., columns]), summary, penalty, factor)
    else:
        intercept = summary.intercept(coef)
    residuals = Residuals(to_numpy(errors), to_numpy(sample.rows.all_weights()))
    return Solution(coef, intercept, residuals, [_inverse(found)._replace(columns=columns)])


def _inverse(found: Factorised) -> Inverse:
    def inverse(root: Array) -> Callable[[Array], Array]:
        return lambda values: root @ (root.mT @ values)

    factor = found.factor
    if factor.singular:
        return Inverse(inverse(factor.root), "singular")
    if factor.dual_root is not None:
        return Inverse(inverse(factor.dual_root), "dual")
    return Inverse(inverse(factor.root), "dual" if found.dual else "normal")


def _unrefined_limit(rows: Rows) -> float:
    return _EXACT if math.prod(rows.X.shape) <= _FEW_VALUES else _TRUSTED


def _outputs_by_alpha(alpha: Array) -> list[Array]:
    """Group the outputs that share their alpha, and so a factorisation."""
    if (alpha == alpha[..., :1]).all():
        return [slice(None)]
    labels = np.unique(to_numpy(alpha).reshape(-1, alpha.shape[-1]), axis=1, return_inverse=True)[1]
    return [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]


def _join(parts: list[Solution]) -> Solution:
    inverses = [part.inverses[0] for part in parts]
    errors = join_outputs([part.residuals.values for part in parts], inverses)
    return Solution(
        join_outputs([part.coef for part in parts], inverses),
        join_outputs([part.intercept for part in parts], inverses),
        Residuals(errors, parts[0].residuals.weights),
        inverses,
    )


def join_outputs(arrays: list[Array], inverses: list[Inverse]) -> Array:
    """Put the columns of each group of outputs back in their places."""
    if len(arrays) == 1:
        return arrays[0]
    order = np.argsort(np.concatenate([inverse.columns for inverse in inverses])).tolist()
    return namespace(arrays[0]).concatenate(arrays, axis=-1)[..., order]
