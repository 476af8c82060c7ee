"""Errors on rows that a fit has not seen, and their quantiles."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from torchml._core.distributions import Errors
from torchml._core.memo import Memo
from torchml._core.validation.ranks import RankedScores, effective_count
from torchml.linear_model._algebra import Array, namespace, nonzero, row_squares, take
from torchml.linear_model._factor import Factor, Penalty
from torchml.linear_model._sample import Sample
from torchml.linear_model._summary import Summary

_INTERPOLATED = 1e-6


def leave_one_out(sample: Sample, summary: Summary, penalty: Penalty, factor: Factor) -> Array:
    """Return each sampled row's error had it and its duplicates been left out; NaN if unknown."""
    copies = sample.copies()
    whitened = summary.x_mean.centre(sample.rows.X) @ factor.root
    slack = 1 - copies * (row_squares(whitened) + summary.centred / summary.total)
    errors = (summary.y_mean.centre(sample.rows.y) - whitened @ factor.rotated) / slack
    if not (slack < _INTERPOLATED).any():
        return errors
    # Where the fit passes through a row, that is 0 / 0. This is its limit as alpha goes to 0.
    pull = whitened @ factor.root.mT * penalty.units
    limit = pull @ (factor.solution * penalty.units.mT) / (copies * row_squares(pull))
    return namespace(errors).where(slack < _INTERPOLATED, limit, errors)


def leave_one_out_dual(sample: Sample, penalty: Penalty, factor: Factor) -> Array:
    """Do the same from a factor of the rows' equations, without touching X."""
    weights = nonzero(sample.rows.all_weights())
    multiple = sample.copies() / weights
    c, slack = (take(a, sample.positions, -2) for a in (factor.solution, row_squares(factor.root)))
    return c / weights**0.5 / (multiple * slack - (multiple - 1) / nonzero(penalty.alpha))


@dataclass(frozen=True, eq=False)
class Residuals:
    """Errors (..., m, outputs), and the weights (..., m, 1) of their rows."""

    values: np.ndarray
    weights: np.ndarray
    _bounds: Memo = field(default_factory=Memo, init=False)

    @cached_property
    def distribution(self) -> Errors:
        return Errors(self.values, self.weights)

    def bounds(self, below: float, above: float) -> np.ndarray:
        """Return errors (3, ..., 1, outputs): those that leave out these shares, and the median."""

        def find() -> np.ndarray:
            values, weights = self.distribution.values.mT, self.distribution.weights.mT
            count = effective_count(weights)
            low = -RankedScores.of(-values, weights, count).bounds(below)[..., None, :]
            high = RankedScores.of(values, weights, count).bounds(above)[..., None, :]
            return np.stack([low, self.distribution.quantiles(np.array([0.5]))[..., 0], high])

        return self._bounds.recall((below, above), find)
