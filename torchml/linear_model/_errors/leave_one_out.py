"""Leave-one-out errors of sampled rows, computed from the factorisation of the full fit.

Leaving out a row x of weight v and leverage h turns its residual r into e = r / (1 - h), and
subtracts v e (XᵀX + penalty)⁻¹ x from the coefficients. Rows with equal features can be left out
together, because they act as one row with their total weight and their mean target.
"""

import numpy as np

from torchml._torch.outputs import to_numpy
from torchml.linear_model._errors.held_out import ErrorSet, HeldOutErrors
from torchml.linear_model._errors.sampling import SampledRows
from torchml.linear_model._solvers.algebra import Array, namespace, nonzero, row_squares, take
from torchml.linear_model._solvers.kernel import to_coefficients
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._solvers.solution import Solution, join_outputs
from torchml.linear_model._solvers.summary import Summary

_INTERPOLATED = 1e-6  # The fit is taken to pass through a row if 1 - h is below this.
# A row is heavy if its weight is this many powers of ten above the geometric mean weight.
_HEAVY_DECADES = 3


def leave_one_out(
    sample: SampledRows,
    summary: Summary,
    solutions: list[Solution],
    alpha: Array,
    indicators: list[slice],
) -> HeldOutErrors:
    """Return the leave-one-out errors for each kind of row.

    `indicators` holds the slice of the design matrix for each categorical column.
    """
    rows = sample.rows
    fits = [_LeftOut(sample, summary, solution, alpha) for solution in solutions]

    def errors_without(left_out: Rows) -> np.ndarray:
        return to_numpy(join_outputs([fit.errors(left_out) for fit in fits], solutions))

    weights = None if rows.weights is None else to_numpy(rows.weights)
    any_row = ErrorSet(errors_without(rows), weights)
    errors, pooled = HeldOutErrors.of(any_row), rows
    if sample.repeats is not None and len(repeated := sample.repeats.repeated):
        pooled, is_repeated = sample.repeats.pooled(rows)
        new_features = ErrorSet(errors_without(pooled) + to_numpy(rows.y - pooled.y), weights)
        errors = errors.with_repeats(new_features, is_repeated, repeated)
    if not indicators:
        return errors
    effects = [fit.effects(pooled, indicators) for fit in fits]
    # A category's total weight is the weighted sum of its indicator. The indicator is 0 or 1, so
    # that is also its weighted sum of squares.
    totals = summary.total * summary.x_mean.value if summary.centred else summary.norms() ** 2
    own = pooled.all_weights() * (1 + 1e-9)
    is_alone = [(rows.X[:, c] * (totals[:, c] <= own)).any(axis=1) for c in indicators]
    is_known = ~np.any(is_alone, axis=0)[:, None]
    return errors.with_categories(indicators, join_outputs(effects, solutions), is_known)


class _LeftOut:
    """One solution, as it would be without each sampled row in turn."""

    def __init__(
        self, sample: SampledRows, summary: Summary, solution: Solution, alpha: Array
    ) -> None:
        self.rows, self.summary, self.solution, self.alpha = sample.rows, summary, solution, alpha
        # For each row, (XᵀX + penalty)⁻¹ x is `_basis() @ whitened`.
        if solution.root is not None:
            self.whitened = summary.x_mean.centre(self.rows.X) @ solution.root
        else:
            own_rows = take(solution.kernel_root, sample.positions, -2)
            self.whitened = own_rows / nonzero(self.rows.all_weights()) ** 0.5

    def errors(self, left_out: Rows) -> Array:
        """Return each sampled row's error when it is left out.

        `left_out` gives the weight and the mean target that are removed with each row. These are
        the row's own, or those of the row and its repeats together.
        """
        if self.solution.root is None:
            return self._errors_by_kernel(left_out)
        summary, solution, whitened = self.summary, self.solution, self.whitened
        weights = 1 if left_out.weights is None else left_out.weights
        slack = 1 - weights * (row_squares(whitened) + summary.centred / summary.total)
        residuals = summary.y_mean.centre(left_out.y) - whitened @ solution.rotated
        errors, is_interpolated = residuals[..., solution.outputs] / slack, slack < _INTERPOLATED
        if not is_interpolated.any():
            return errors
        # Where the fit passes through a row, r / (1 - h) is 0 / 0. Use its limit as alpha goes to
        # 0.
        influence = whitened @ solution.root.mT * solution.scales
        limit = influence @ (solution.coef * solution.scales.mT)
        limit = limit / (weights * row_squares(influence))
        # The limit does not apply if the fit passes through a row only because the row is very
        # heavy. The error of such a row is unknown.
        where = namespace(errors).where
        return where(is_interpolated, where(self._is_heavy(), np.nan, limit), errors)

    def _is_heavy(self) -> Array:
        weights = self.rows.all_weights()
        logs = namespace(weights).log10(nonzero(weights))
        usual = logs.sum(axis=-2, keepdims=True) / (weights > 0).sum(axis=-2, keepdims=True)
        return logs > usual + _HEAVY_DECADES

    def _errors_by_kernel(self, left_out: Rows) -> Array:
        """Divide r / alpha by (1 - h) / alpha. The kernel gives both without cancellation."""
        solution, own = self.solution, nonzero(self.rows.all_weights())
        alpha = nonzero(self.alpha[..., solution.outputs][..., :1])
        residuals = self.whitened @ (solution.kernel_root.mT @ self.summary.right)
        residuals = residuals - (self.rows.y - left_out.y) / alpha
        weights = left_out.all_weights()
        slack = weights * row_squares(self.whitened) - (weights / own - 1) / alpha
        return residuals[..., solution.outputs] / slack

    def effects(self, left_out: Rows, indicators: list[slice]) -> Array:
        """Return what each categorical column adds to each leave-one-out prediction.

        The result has shape (categorical columns, rows, outputs).
        """
        basis, steps = self._basis(), left_out.all_weights() * self.errors(left_out)
        effects = []
        for columns in indicators:
            X = self.rows.X[:, columns]
            influence = (X @ basis[columns] * self.whitened).sum(axis=-1, keepdims=True)
            effects.append(X @ self.solution.coef[columns] - influence * steps)
        return namespace(steps).stack(effects)

    def _basis(self) -> Array:
        solution = self.solution
        if solution.root is not None:
            return solution.root
        return to_coefficients(solution.kernel_root, self.summary.left, solution.scales)
