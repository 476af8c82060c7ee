"""The finite-sample rank: where a new row falls among the scores of held-out rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchml._core.distributions import SortedSets


def finite_sample_rank(share: float, count: Any) -> Any:
    """Return the rank among `count` scores that a new one exceeds with at most this probability.

    A new score is equally likely to fall in each of the `count + 1` gaps between the others. The
    caller rounds the result up. It is slightly low on purpose, since 0.55 * 100 exceeds 55 in
    floating point.
    """
    return (1 - share - 2 * math.ulp(1)) * (count + 1)


def effective_count(weights: np.ndarray, clusters: np.ndarray | None = None) -> Any:
    """Return Kish's effective sample size, counting each cluster as one row."""
    if not weights.size:
        return 0.0
    weights = weights / weights.max(-1, keepdims=True).clip(np.finfo(float).tiny)
    weights = weights if clusters is None else np.bincount(clusters, weights)
    return weights.sum(-1) ** 2 / np.square(weights).sum(-1).clip(1e-300)


@dataclass(frozen=True, eq=False)
class RankedScores:
    """Sets of held-out scores, and the effective number of rows in each."""

    sets: SortedSets
    counts: np.ndarray  # in the shape of the results

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray | None, count: Any) -> "RankedScores":
        """Make a set of each run along the last axis."""
        return cls(SortedSets.of_rows(scores, weights), np.broadcast_to(count, scores.shape[:-1]))

    def bounds(self, share: float) -> np.ndarray:
        """Return the least score in each set that a new row exceeds with at most this probability.

        Where the rows are too few to promise that, it is infinite.
        """
        counts = self.counts.ravel()
        levels = finite_sample_rank(share, counts) / counts.clip(1e-9)
        sets = np.arange(len(counts), dtype=np.int32)
        found = self.sets.quantiles(sets, levels.clip(0, 1)[:, None], lean=-1)[:, 0]
        is_finite = (levels <= 1 + 1e-13) & ~np.isnan(found) & (counts > 0)
        return np.where(is_finite, found, np.inf).reshape(self.counts.shape)
