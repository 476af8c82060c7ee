"""The interface of a distribution, and all that follows from its quantiles."""

import math
from abc import ABC, abstractmethod

import numpy as np

from torchml import _predictor

# `cdf` searches for a level in 11 rounds, each of which narrows the range to one of 16 parts.
SEARCH_ROUNDS, SEARCH_PARTS = 11, 16
MOST_VALUES = 2**21  # that one step of an integral holds in memory


def level_grid(n_cells: int) -> np.ndarray:
    """Return levels from 0 to 1 that lie closest in the tails, where quantiles move fastest."""
    return np.sin(np.linspace(0, np.pi / 2, n_cells + 1)) ** 2


def count_passed(table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Count the sorted quantiles (..., k) that are < y and those that are <= y, as (2, ...)."""
    rows = np.ascontiguousarray(table).reshape(-1, table.shape[-1])
    return _predictor.count_passed(rows, y.ravel()).reshape(2, *y.shape)


_CELLS = level_grid(2048)
_MIDDLES, _WIDTHS = (_CELLS[:-1] + _CELLS[1:]) / 2, np.diff(_CELLS)
_RANK_GRID = level_grid(256)


class Distribution(ABC):
    """An array of distributions of one number each.

    A subclass gives `shape` and `quantiles`. The other methods are derived from the quantiles, so
    they agree with them; a subclass replaces one only where it has an exact or quicker way.
    """

    shape: tuple[int, ...]

    @abstractmethod
    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return a new array (*shape, k), for levels from 0 to 1 that broadcast against it."""

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        """Return the mean of the quantiles between two levels, by the midpoint rule."""
        levels = low + (high - low) * _MIDDLES
        step = max(MOST_VALUES // max(math.prod(self.shape), 1), 1)
        # Summing halved distances from one quantile keeps a constant exact, and cannot overflow.
        origin, shift = self.quantiles(np.array([(low + high) / 2])), 0.0
        for start in range(0, len(levels), step):
            terms = self.quantiles(levels[start : start + step]) / 2 - origin / 2
            terms *= _WIDTHS[start : start + step]
            terms[..., 0] += shift
            # Summed in order, so that `step` does not affect the rounding.
            shift = terms.cumsum(-1)[..., -1]
        return origin[..., 0] + shift + shift

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Return the highest level whose quantile is at most y, which has this `shape`."""
        y, found, width = y[..., None], np.zeros((*self.shape, 1)), 1.0
        for _ in range(SEARCH_ROUNDS):
            width /= SEARCH_PARTS
            reached = self.quantiles(found + width * np.arange(1, SEARCH_PARTS)) <= y
            found += width * reached.sum(-1, keepdims=True)
        return found[..., 0].round(12)

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        """Turn uniform draws (*shape, n) into draws from these distributions."""
        return self.quantiles(uniform)

    def locate(self, y: np.ndarray) -> np.ndarray:
        """Return (*shape, 4): P(Y <= y), P(Y >= y), the minimum and the maximum.

        The probabilities may be rounded down.
        """
        table = self.quantiles(_RANK_GRID)
        n_under, n_up_to = count_passed(table, y)
        n_from = len(_RANK_GRID) - n_under
        shares = _RANK_GRID[(np.array([n_up_to, n_from]) - 1).clip(0)]
        return np.stack([*shares, table[..., 0], table[..., -1]], axis=-1)
