"""A row's quantiles at a few levels, used as a scale that makes errors comparable across rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from torchml._core.distributions.calibrated import LARGEST

GOLDEN = (5**0.5 - 1) / 2


def table_of_bounds(bounds: Callable[[float, float], Any], levels: np.ndarray) -> np.ndarray:
    """Take quantiles from the ends of intervals. An infinite end stops at the last finite one."""
    tails = levels[: len(levels) // 2][::-1].tolist()
    found = [[np.asarray(end, np.float64) for end in bounds(tail, tail)] for tail in tails]
    columns = [found[0][1]]
    for low, _, high in found:
        low = np.where(np.isfinite(low), np.minimum(low, columns[0]), columns[0])
        high = np.where(np.isfinite(high), np.maximum(high, columns[-1]), columns[-1])
        columns = [low, *columns, high]
    return np.stack(columns, axis=-1)


def spreads_of(levels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the standard deviations (rows, outputs, 1) of normals with these outer quantiles."""
    width = 2 * ndtri(levels[-1])
    return table[..., -1:] / width - table[..., :1] / width


class Ladder(NamedTuple):
    """Maps a position, which is like a z-score, to a value of the target.

    The rungs are the normal scores of the levels, and each maps to its level's quantile. Values are
    interpolated between the rungs, and extrapolated at `slope` beyond them.
    """

    rungs: np.ndarray
    table: np.ndarray  # (rows, outputs, rungs)
    slope: np.ndarray  # (rows, outputs, 1)

    @classmethod
    def of(
        cls, levels: np.ndarray, table: np.ndarray, least_slope: np.ndarray, is_rigid: bool
    ) -> "Ladder":
        """The slope follows each row's own spread, unless that could break a constraint."""
        spreads = spreads_of(levels, table) * (not is_rigid)
        return cls(ndtri(levels), table, np.maximum(spreads, least_slope[:, None]))

    @np.errstate(over="ignore")
    def values(self, positions: np.ndarray) -> np.ndarray:
        """Return (rows, outputs, k), for positions of that shape or with one row."""
        rungs, (n_rows, n_outputs, n_rungs) = self.rungs, self.table.shape
        inside = np.minimum(np.maximum(positions, rungs[0]), rungs[-1])
        step = rungs[1:-1].searchsorted(inside)
        share = (inside - rungs[step]) / (rungs[step + 1] - rungs[step])
        step = step + n_rungs * np.arange(n_rows * n_outputs).reshape(n_rows, n_outputs, 1)
        low, high = self.table.take(step), self.table.take(step + 1)
        found = np.minimum(np.maximum((1 - share) * low + share * high, low), high)
        return np.minimum(np.maximum(found + (positions - inside) * self.slope, -LARGEST), LARGEST)

    def positions(self, least: np.ndarray, most: np.ndarray, start: float = 0.0) -> np.ndarray:
        """Return the position of each target, given as a range of values (rows, outputs).

        A tied target covers a range of positions. A low-discrepancy sequence, which begins at index
        `start`, spreads such targets evenly over their ranges.
        """
        low = self._position(least, self.table < least[..., None])
        high = self._position(most, self.table <= most[..., None])
        uniform = ((start + 1 + np.arange(len(low))) * GOLDEN % 1)[:, None]
        dealt = ndtri(ndtr(low) + uniform * (ndtr(high) - ndtr(low)))
        # Far in the tails the normal CDF loses all precision, so the range's nearer end is used.
        dealt = np.where(np.isfinite(dealt), dealt, 0)
        return np.clip(dealt, low, high).clip(-1e100, 1e100)

    @np.errstate(all="ignore")
    def _position(self, y: np.ndarray, is_passed: np.ndarray) -> np.ndarray:
        n_passed, last = is_passed.sum(axis=-1, keepdims=True), len(self.rungs) - 1
        below, above = (n_passed - 1).clip(0), n_passed.clip(max=last)
        low, high = (np.take_along_axis(self.table, i, -1) / 2 for i in (below, above))
        gap = self.rungs[above] - self.rungs[below]
        slope = np.where(gap > 0, (high - low) / gap, self.slope / 2)
        return (self.rungs[below] + np.nan_to_num((y[..., None] / 2 - low) / slope))[..., 0]
