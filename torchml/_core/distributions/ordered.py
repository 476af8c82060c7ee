"""Distributions whose quantiles all increase with one number per row, called its index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from torchml._core.distributions.base import Distribution, level_grid
from torchml._core.distributions.calibrated import LARGEST
from torchml._core.distributions.empirical import Empirical, SortedSets
from torchml._core.distributions.mixture import Mixture
from torchml._core.robust import clip_wild
from torchml._core.saved import HUGE, fetch_within

LEVELS = level_grid(256)  # A rank is a position in these.
N_LINES, MOST_INTERVALS = 2048, 32
# Near a knot, each level's slope is one of these multiples of the mean's.
SLOPES = np.array([1, 0, 0.5, 0.75, 1.25, 1.5, 2])
STEADY_LEVEL = 0.05  # More extreme levels have too few rows, so they use this level's slope.


@dataclass(frozen=True, eq=False)
class QuantileCurves:
    """The target's quantiles at `LEVELS`, as rising piecewise linear curves of the index."""

    knots: np.ndarray
    values: np.ndarray  # (knots, LEVELS)

    @classmethod
    def fit(cls, index: np.ndarray, y: np.ndarray, weights: np.ndarray) -> "QuantileCurves":
        """Fit local linear quantiles, and make them isotonic. No sum of y may overflow."""
        order = np.argsort(index, kind="stable")
        index, y, weights = index[order], y[order], weights[order]
        n_intervals = min(max(round(0.7 * len(y) ** (1 / 3)), 1), MOST_INTERVALS)
        knots = np.unique(index[np.linspace(0, len(y) - 1, n_intervals + 1).round().astype(int)])
        starts = index.searchsorted(np.append(knots[0], knots[:-1]))
        stops = index.searchsorted(np.append(knots[1:], knots[-1]), "right")
        local = [
            _local_quantiles(index[near] - knot, y[near], weights[near])
            for knot, near in zip(knots, map(slice, starts, stops), strict=True)
        ]
        curves = [isotonic_regression(c, weights=stops - starts).x for c in np.transpose(local)]
        return cls(knots, _rising(np.transpose(curves)).clip(y.min(), y.max()))

    @cached_property
    def _positions(self) -> np.ndarray:
        """The position of each line of `table`, in units of knots."""
        n_intervals = len(self.knots) - 1
        return np.linspace(0, n_intervals, N_LINES // max(n_intervals, 1) * n_intervals + 1)

    @cached_property
    def edges(self) -> np.ndarray:
        """The values of the index at which one line of the table gives way to the next."""
        middles = (self._positions[:-1] + self._positions[1:]) / 2
        return np.interp(middles, np.arange(len(self.knots)), self.knots)

    @cached_property
    def table(self) -> np.ndarray:
        """The curves (lines, LEVELS). Unlike interpolation, a lookup is exactly monotonic."""
        share, knot = np.modf(self._positions[:, None])
        low, high = (self.values.take(knot[:, 0].astype(int) + i, 0, mode="clip") for i in (0, 1))
        with np.errstate(over="ignore"):
            return _rising(((1 - share) * low + share * high).clip(low, high))

    def ranks(self, lines: np.ndarray, y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Return the position of each y in its line. A uniform draw picks among tied positions."""
        first, stop = (self._count(lines, y, passes) for passes in (np.less, np.less_equal))
        below, above = (first - 1).clip(0), first.clip(max=len(LEVELS) - 1)
        is_nearer_below = y / 2 < self.table[lines, below] / 4 + self.table[lines, above] / 4
        low, high = LEVELS[above], LEVELS[(stop - 1).clip(0)]
        tied = ((LEVELS[:-1] + LEVELS[1:]) / 2).searchsorted(low + uniform * (high - low))
        return np.where(first < stop, tied, np.where(is_nearer_below, below, above))

    def _count(self, lines: np.ndarray, y: np.ndarray, passes: np.ufunc) -> np.ndarray:
        """Count by bisection the values in each row's line that its y passes."""
        counts = np.zeros(len(y), np.intp)
        for step in 2 ** np.arange(len(LEVELS).bit_length())[::-1]:
            further = (counts + step).clip(max=len(LEVELS))
            counts = np.where(passes(self.table[lines, further - 1], y), further, counts)
        return counts

    def export(self) -> dict[str, Any]:
        return {"knots": self.knots, "values": self.values}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "QuantileCurves":
        knots = fetch_within(saved, "knots", (None,), -HUGE, HUGE)
        values = fetch_within(saved, "values", (len(knots), len(LEVELS)), -LARGEST, LARGEST)
        if not 0 < len(knots) <= N_LINES or (np.diff(knots) <= 0).any():
            raise ValueError("the knots of the quantile curves are out of order")
        return cls(knots, values)


def _rising(table: np.ndarray) -> np.ndarray:
    """Mend what rounding left out of order along either axis."""
    return np.ascontiguousarray(np.maximum.accumulate(np.maximum.accumulate(table, 0), 1))


def _local_quantiles(distance: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the quantiles at distance 0, each from the straight line with the least loss."""
    shares, origin = weights / weights.sum(), np.median(y)
    centred = distance - shares @ distance
    covariance = max(shares @ (centred * clip_wild(y - origin)), 0)
    slope = covariance / (shares @ centred**2 + 1e-30)
    found, losses = np.empty((2, len(SLOPES), len(LEVELS)))
    for i, factor in enumerate(SLOPES):
        moved = y - factor * slope * distance
        order = np.argsort(moved, kind="stable")
        running, errors = shares[order].cumsum(), moved[order] - origin
        at = running.searchsorted(LEVELS).clip(max=len(y) - 1)
        sums = (shares[order] * errors).cumsum()
        found[i] = moved[order[at]]
        losses[i] = LEVELS * sums[-1] - sums[at] + (running[at] - LEVELS) * errors[at]
    steady = LEVELS.searchsorted(LEVELS.clip(STEADY_LEVEL, 1 - STEADY_LEVEL))
    return np.sort(found[losses.argmin(axis=0)[steady], np.arange(len(LEVELS))])


class Ranked(Distribution):
    """A distribution (rows,) of ranks, which each row reads in its own line of a table.

    Line -1 marks a row for which every tree is left out.
    """

    def __init__(self, ranks: Mixture | Empirical, table: np.ndarray, lines: np.ndarray) -> None:
        self.ranks, self.table, self.lines, self.shape = ranks, table, lines, lines.shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.read(self.ranks.quantiles(levels))

    def read(self, ranks: np.ndarray) -> np.ndarray:
        """Turn ranks (rows, k) into targets."""
        starts = self.lines.clip(0)[:, None] * self.table.shape[1]
        found = self.table.take(starts + np.fmax(ranks, 0).astype(np.intp))
        found[self.lines < 0] = np.nan
        return found

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        if isinstance(self.ranks, Mixture):
            mixture = self.ranks
            return mixture.kernel.means(mixture.nodes, low, high, self.table, self.lines.clip(0))
        # All rows share one set of ranks, so each line that is read makes one weighted set.
        sets = self.ranks.sets
        lasts = np.flatnonzero(np.diff(sets.values, append=np.inf))
        running = lasts + 1.0 if sets.cumulative is None else sets.cumulative[lasts]
        lines, places = np.unique(self.lines, return_inverse=True)
        values = self.table[lines[:, None], sets.values[lasts].astype(np.intp)]
        offsets = np.arange(len(lines) + 1, dtype=np.int64) * len(lasts)
        by_line = SortedSets(values.ravel(), np.tile(running, len(lines)), offsets)
        means = by_line.means(np.arange(len(lines), dtype=np.int32), low, high)
        return np.where(lines < 0, np.nan, means)[places]
