"""Track where recent targets fell on their ladders, to predict where the next ones will.

A window of fixed size holds the recent positions. Each level is also corrected for its own past
coverage errors, which makes its coverage right in the long run (Gibbs and Candès, 2021).
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from torchml._core.forecast.ladder import GOLDEN
from torchml._core.saved import HUGE, fetch, fetch_within

WINDOW = 2048
GRID = np.linspace(-6, 6, 241)  # the normal scores of the levels that are followed
LEVELS = ndtr(GRID)
DENSITY = np.exp(-(GRID**2) / 2) / np.sqrt(2 * np.pi)
# Coverage errors are corrected over `memory` rows. The window forgets this many times more slowly.
WINDOW_MEMORY = 2
MOST_GAIN, MOST_RENEWED = 0.5, 0.3  # limits on the effect of one batch, however large
MOST_SURPRISE = 6
FEWEST_MISSES = 10  # an extreme level adapts over enough rows to expect this many misses
LEAK = 0.03  # decays the corrections, so they fade once the window has caught up with a shift


@dataclass(frozen=True, eq=False)
class Tracker:
    """A window of recent positions and a correction for each level, of a fixed total size."""

    window: np.ndarray  # (WINDOW, outputs): positions, the oldest first
    weights: np.ndarray  # (WINDOW,)
    corrections: np.ndarray  # (outputs, GRID): added to each level's normal score
    count: float  # how many independent rows have been seen
    memory: float

    @classmethod
    def of(
        cls, positions: np.ndarray, shares: np.ndarray, count: float, memory: float
    ) -> "Tracker":
        window = _summarise(positions, shares, WINDOW)
        corrections = np.zeros((window.shape[1], len(GRID)))
        return cls(window, np.full(WINDOW, 1 / WINDOW), corrections, float(count), float(memory))

    @classmethod
    def trusting(cls, ranks: np.ndarray, memory: float) -> "Tracker":
        """Assume calibrated ladders. `ranks` (WINDOW, outputs) give the outputs' dependence."""
        return cls.of(ndtri((ranks + 0.5) / WINDOW), np.ones(WINDOW), WINDOW, memory)

    @cached_property
    def curves(self) -> np.ndarray:
        """The position (outputs, GRID) that each level's share of rows will fall below."""
        pairs = zip(self.window.T, GRID + self.corrections, strict=True)
        return np.sort([self._quantiles(*pair) for pair in pairs])

    def positions(self, levels: np.ndarray) -> np.ndarray:
        """Return (rows or 1, outputs, k), for levels that broadcast against that."""
        shape = np.broadcast_shapes(levels.shape, (1, len(self.curves), 1))
        scores, found = np.broadcast_to(ndtri(levels), shape), np.empty(shape)
        for output, curve in enumerate(self.curves):
            found[:, output] = np.interp(scores[:, output], GRID, curve)
        return found

    def shares_below(self, position: float) -> np.ndarray:
        return ndtr([np.interp(position, curve, GRID) for curve in self.curves])

    def joint_levels(self, uniform: np.ndarray) -> np.ndarray:
        """Turn draws (rows, n) into levels (rows, outputs, n), correlated as past errors were."""
        totals = self.weights.cumsum()
        rows = totals[:-1].searchsorted(uniform * totals[-1])
        order = self.window.argsort(axis=0)
        before = np.empty(self.window.shape)
        np.put_along_axis(before, order, self.weights[order].cumsum(axis=0), 0)
        levels = (before[rows] - (totals[rows] - uniform * totals[-1])[..., None]) / totals[-1]
        return levels.clip(0, 1).swapaxes(1, 2)

    def update(self, positions: np.ndarray) -> "Tracker":
        """Take in the positions (rows, outputs) of newly observed targets."""
        n = len(positions)
        pairs = zip(np.sort(positions.T), self.curves, strict=True)
        below = np.array([seen.searchsorted(curve, "right") for seen, curve in pairs]) / n
        waits = np.maximum(self.memory, FEWEST_MISSES / ndtr(-np.abs(GRID)))
        gains = np.minimum(n / waits, MOST_GAIN)
        steps = (gains * (LEVELS - below) / DENSITY).clip(-1, 1)
        corrections = self.corrections * (1 - LEAK * gains.max()) + steps

        # Clipping keeps one outlier from dominating the tail and the mean. A real shift still gets
        # in over several updates.
        most = MOST_SURPRISE * (1 + np.abs(self.window).max(axis=0))
        added = _summarise(positions.clip(-most, most), np.ones(n), min(n, WINDOW // 4))
        share = min(n / (WINDOW_MEMORY * self.memory), MOST_RENEWED)
        kept = self.weights[len(added) :]
        weights = np.append(kept * (1 - share) / kept.sum(), [share / len(added)] * len(added))
        window = np.concatenate([self.window[len(added) :], added])
        return Tracker(window, weights, corrections, self.count + n, self.memory)

    def _quantiles(self, positions: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the window's finite-sample quantiles, with Student's t tails beyond its ends."""
        order, count = positions.argsort(), min(max(self.count, 2), WINDOW / 2)
        weights = self.weights[order] / self.weights.sum()
        middles, rising = weights.cumsum() - weights / 2, positions[order]
        inside = scores.clip(*ndtri([1 / (count + 1), count / (count + 1)]))
        found = np.interp((ndtr(inside) * (count + 1) - 0.5) / count, middles, rising)
        low, high = np.interp(ndtr([-1, 1]), middles, rising)
        beyond = _student(count, scores) - _student(count, inside)
        return found + beyond * max((high - low) / 2, 1)

    def export(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Tracker":
        window = fetch_within(saved, "window", (WINDOW, n_outputs), -1e100, 1e100)
        weights = fetch_within(saved, "weights", (WINDOW,), 0, 1)
        corrections = fetch_within(saved, "corrections", (n_outputs, len(GRID)), -1e9, 1e9)
        count, memory = (fetch(saved, name, float) for name in ("count", "memory"))
        if not (0 <= count < HUGE and 1 <= memory < HUGE and weights[-1] > 0):
            raise ValueError("the record of recent errors is out of range")
        return cls(window, weights, corrections, count, memory)


def _student(count: float, scores: np.ndarray) -> np.ndarray:
    """Return the quantiles of Student's t that have these normal scores; linear past the grid."""
    inside = scores.clip(GRID[0], GRID[-1])
    return scores - inside - np.sign(inside) * stdtrit(count, ndtr(-np.abs(inside)))


def _summarise(positions: np.ndarray, shares: np.ndarray, size: int) -> np.ndarray:
    """Return `size` rows with evenly spaced quantiles of each output and the data's ranks.

    The rows are shuffled evenly, so that dropping the first few changes no quantile much.
    """
    levels = (np.arange(size) + 0.5) / size
    columns: list[np.ndarray] = []
    for column in positions.T:
        order = column.argsort(kind="stable")
        totals = shares[order].cumsum()
        if not columns:
            rows = order[totals.searchsorted(levels * totals[-1])]
        values = np.interp(levels * totals[-1], totals - shares[order] / 2, column[order])
        columns.append(values[column[rows].argsort(kind="stable").argsort()])
    return np.stack(columns, axis=1)[(np.arange(size) * GOLDEN % 1).argsort()]
