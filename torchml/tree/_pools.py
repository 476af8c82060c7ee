"""Groups of training targets, sorted so that any quantile is a lookup."""

from dataclasses import dataclass

import numpy as np

from torchml import _predictor


@dataclass(frozen=True, eq=False)
class Pools:
    """Pool k is `values[offsets[k]:offsets[k + 1]]`, of one output."""

    values: np.ndarray
    cumulative: np.ndarray | None  # running weights, afresh in each pool
    offsets: np.ndarray

    @classmethod
    def sort(cls, values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> "Pools":
        """Sort each pool, unless all are in order, as they are when they come from the grower."""
        values = np.ascontiguousarray(values)
        falls = np.zeros(len(values) + 1, bool)
        np.less(values[1:], values[:-1], out=falls[1:-1])
        falls[offsets] = False
        if falls.any():
            by_value = np.argsort(values)
            pool = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
            order = by_value[np.sort(pool[by_value] << 32 | np.arange(len(values))) & 0xFFFFFFFF]
            values, weights = values[order], None if weights is None else weights[order]
        cumulative = None if weights is None else _predictor.cumulate(weights, offsets)
        return cls(values, cumulative, offsets)

    def quantiles(self, pools: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return (pools, levels). `levels` has one row for all pools, or one for each."""
        return _predictor.pool_quantiles(self.values, self.cumulative, self.offsets, pools, levels)


def pool_means(values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
    """Return the mean (pools, outputs) of each stretch of `values`; NaN for an empty one."""
    sizes = np.diff(offsets)
    filled = np.flatnonzero(sizes)
    starts, sizes = offsets[filled], sizes[filled]
    weights = np.ones(len(values)) if weights is None else weights
    shares = weights / np.repeat(np.add.reduceat(weights, starts), sizes)
    # Halves cannot overflow, and differences from a first guess keep a large offset's last digits.
    half = 0.5 if max(values.max(), -values.min()) > 1e307 else 1.0
    values = values * half
    guess = np.add.reduceat(values * shares[:, None], starts)
    error = np.add.reduceat((values - np.repeat(guess, sizes, axis=0)) * shares[:, None], starts)
    means = np.full((len(offsets) - 1, values.shape[1]), np.nan)
    means[filled] = (guess + error) / half
    return means
