"""Distributions that are weighted sets of observed values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchml import _predictor
from torchml._core.distributions.base import Distribution


def sort_within(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Sort each segment between offsets. The grower's output is sorted already, and is kept."""
    values = np.ascontiguousarray(values)
    falls = np.zeros(len(values) + 1, bool)
    np.less(values[1:], values[:-1], out=falls[1:-1])
    falls[offsets] = False
    if not falls.any():
        return values, weights
    if len(offsets) == 2 and weights is None:
        return np.sort(values), None
    order = np.argsort(values)
    stretch = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    order = order[np.sort(stretch[order] << 32 | np.arange(len(values))) & 0xFFFFFFFF]
    return values[order], None if weights is None else weights[order]


@dataclass(frozen=True, eq=False)
class SortedSets:
    """Sets of weighted values, in which any quantile is a lookup.

    Set k is `values[offsets[k]:offsets[k + 1]]`.
    """

    values: np.ndarray
    cumulative: np.ndarray | None  # cumulative weights within each set; None if all are equal
    offsets: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None = None
    ) -> "SortedSets":
        """Sort values that are listed set by set. Without offsets, they are all one set."""
        offsets = np.array([0, len(values)], np.int64) if offsets is None else offsets
        values, weights = sort_within(values, weights, offsets)
        cumulative = None if weights is None else _predictor.cumulate(weights, offsets)
        return cls(values, cumulative, offsets)

    @classmethod
    def of_rows(cls, values: np.ndarray, weights: np.ndarray | None) -> "SortedSets":
        """Make a set of each run along the last axis, leaving out the values without weight."""
        sizes = np.full(values.shape[:-1], values.shape[-1])
        if weights is not None:
            weights = np.broadcast_to(weights, values.shape)
            is_kept = weights > 0
            values, weights, sizes = values[is_kept], weights[is_kept], is_kept.sum(-1)
        return cls.of(values.ravel(), weights, np.append(0, sizes).cumsum(dtype=np.int64))

    def quantiles(self, sets: np.ndarray, levels: np.ndarray, lean: int = 0) -> np.ndarray:
        """Return (sets, k), for levels (1, k) or (sets, k). An empty set gives NaN.

        Where a level meets a step, `lean` picks the lower value (-1) or the midpoint (0).
        """
        arrays = self.values, self.cumulative, self.offsets
        return _predictor.set_quantiles(*arrays, sets, levels, lean)

    def means(self, sets: np.ndarray, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return _predictor.set_means(self.values, self.cumulative, self.offsets, sets, low, high)


class Empirical(Distribution):
    """Each distribution is one of the sets: the leaf that a row reached, for instance."""

    def __init__(self, sets: SortedSets, index: np.ndarray) -> None:
        self.sets, self.index, self.shape = sets, index, index.shape

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        index, k = self.index, levels.shape[-1]
        if levels.ndim > 1:
            shape = np.broadcast_shapes(index.shape, levels.shape[:-1])
            index, levels = np.broadcast_to(index, shape), np.broadcast_to(levels, (*shape, k))
        return self.sets.quantiles(index.ravel(), levels.reshape(-1, k)).reshape(*index.shape, k)

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        distinct, places = np.unique(self.index, return_inverse=True)
        return self.sets.means(distinct, low, high)[places].reshape(self.shape)


class Errors(Empirical):
    """A model's errors on held-out rows, as a distribution (..., 1, outputs) that all rows share.

    `values` is (..., rows, outputs) and `weights` (..., rows, 1). A row with an error that is not
    finite is left out, and a task with no row left has an error of zero.
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        is_known = np.isfinite(values).all(-1, keepdims=True)
        self.values = np.where(is_known, values, 0.0)
        heaviest = (weights * is_known).max(-2, keepdims=True)
        self.weights = weights * is_known / np.where(heaviest > 0, heaviest, 1)
        self._shares = np.where(heaviest > 0, self.weights, 1 - is_known).mT
        sets = SortedSets.of_rows(
            self.values.mT, None if (self._shares == 1).all() else self._shares
        )
        shape = (*values.shape[:-2], 1, values.shape[-1])
        super().__init__(sets, np.arange(len(sets.offsets) - 1, dtype=np.int32).reshape(shape))

    @cached_property
    def _row_numbers(self) -> Empirical:
        numbers = np.broadcast_to(np.arange(self.values.shape[-2], dtype=float), self._shares.shape)
        tasks = self.index[..., 0] // self.shape[-1]
        return Empirical(SortedSets.of_rows(numbers, self._shares), tasks)

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        """Draw whole rows, so that several outputs keep their dependence."""
        rows = self._row_numbers.quantiles(uniform[..., 0, :]).astype(np.intp)
        values = self.values.mT[..., None, :, :]
        values = values.reshape((1,) * (uniform.ndim - values.ndim) + values.shape)
        return np.take_along_axis(values, rows[..., None, :], -1)
