"""Errors on rows that a fit has not seen, and their quantiles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchml.linear_model._algebra import Array, namespace, nonzero, row_squares, take
from torchml.linear_model._factor import Factor, Penalty
from torchml.linear_model._sample import Sample
from torchml.linear_model._summary import Summary

_INTERPOLATED = 1e-6
_RANK_TOLERANCE = 1e-12  # 0.55 * 100 must meet 55.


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

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return (..., 1, outputs, levels); between two steps, their midpoint."""
        shares = self._distribution[1]
        first = self._at(_count_below(shares, levels * (1 - _RANK_TOLERANCE)))
        last = self._at(_count_below(shares, np.minimum(levels * (1 + _RANK_TOLERANCE), 1)))
        return (first / 2 + last / 2)[..., None, :, :]

    def lower_bound(self, share: float) -> np.ndarray:
        """Return (..., 1, outputs): at most this share of new errors lies below it."""
        return -self._mirrored.upper_bound(share)

    def upper_bound(self, share: float) -> np.ndarray:
        """Return (..., 1, outputs): at most this share of new errors lies above it."""
        _, shares, count = self._distribution
        # The new row is one more among the `count`, and may be the largest.
        level = (1 - share) * (1 + 1 / nonzero(count)) * (1 - _RANK_TOLERANCE)
        bound = self._at((shares < level).sum(-1, keepdims=True))
        return np.where((level <= 1) & (count > 0), bound, np.inf).mT

    def _at(self, ranks: np.ndarray) -> np.ndarray:
        values = self._distribution[0]
        return np.take_along_axis(values, np.minimum(ranks, values.shape[-1] - 1), -1)

    @cached_property
    def _mirrored(self) -> "Residuals":
        return Residuals(-self.values, self.weights)

    @cached_property
    def _distribution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each output's sorted errors, their cumulative shares, and their effective number."""
        known = np.isfinite(self.values.mT)
        values, weights = np.where(known, self.values.mT, 0.0), self.weights.mT * known
        order = np.argsort(values)
        weights = np.take_along_axis(weights / nonzero(weights.max(-1, keepdims=True)), order, -1)
        sums = np.cumsum(weights, -1)
        count = sums[..., -1:] ** 2 / nonzero((weights**2).sum(-1, keepdims=True))
        return np.take_along_axis(values, order, -1), sums / nonzero(sums[..., -1:]), count


def _count_below(shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    counts = [np.searchsorted(row, levels) for row in shares.reshape(-1, shares.shape[-1])]
    return np.reshape(counts, (*shares.shape[:-1], len(levels)))
