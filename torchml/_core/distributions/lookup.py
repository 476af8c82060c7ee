"""A tree's distributions. Rows in one leaf share theirs, so answers can be worked out by leaf."""

from collections.abc import Callable, Hashable

import numpy as np

from torchml._core.distributions.base import Distribution, level_grid

MOST_TABLED_LEVELS = 128  # a table with more levels is not cached
GRID_VALUES = 2**24  # the size of the table that serves per-row levels under constraints


class Lookup(Distribution):
    """The distributions (rows, outputs) of the `leaves` that rows reached.

    `of_leaves` returns the distributions of any leaves, and `recall` caches tables (nodes, outputs,
    ...) between calls. `constrain` makes such a table obey monotonic constraints, and needs all the
    leaves at once.
    """

    def __init__(
        self,
        of_leaves: Callable[[np.ndarray], Distribution],
        leaves: np.ndarray,
        table_shape: tuple[int, int],
        recall: Callable[[Hashable, Callable[[], np.ndarray]], np.ndarray],
        constrain: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        self.of_leaves, self.leaves, self.recall = of_leaves, leaves, recall
        self.table_shape, self.constrain = table_shape, constrain
        self.shape = (len(leaves), table_shape[1])

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        n_nodes, is_shared = self.table_shape[0], levels.ndim == 1 or len(levels) == 1
        is_large = n_nodes > max(len(self.leaves), 2**11)
        if (
            is_shared
            and levels.shape[-1] <= MOST_TABLED_LEVELS
            and (self.constrain or not is_large)
        ):
            table = self.recall((levels.shape, levels.tobytes()), lambda: self._table(levels))
            return table.take(self.leaves, 0)
        if is_shared and (self.constrain or n_nodes < len(self.leaves)):
            return self._table(levels).take(self.leaves, 0)
        if self.constrain is None:
            return self.of_leaves(self.leaves).quantiles(levels)
        # A table for each row's levels would be too large, so levels are rounded to a fine grid.
        grid = level_grid(min(max(GRID_VALUES // n_nodes, 256), 4096))
        nearest = (grid[:-1] + grid[1:]).searchsorted(2 * levels)
        table = self.recall("grid", lambda: self._table(grid))
        return table[self.leaves[:, None, None], np.arange(self.shape[1])[:, None], nearest]

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        if self.constrain is None:
            leaves, places = np.unique(self.leaves, return_inverse=True)
            return self.of_leaves(leaves).mean(low, high).take(places, 0)
        whole = Lookup(self.of_leaves, self._nodes, self.table_shape, self.recall, self.constrain)
        means = self.recall((low, high), lambda: Distribution.mean(whole, low, high))
        return means.take(self.leaves, 0)

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        free = self.of_leaves(self.leaves).sample(uniform)
        if self.constrain is None:
            return free
        # Ordering the draws like the unconstrained ones keeps the dependence between outputs.
        ranks = free.argsort(kind="stable").argsort()
        return np.take_along_axis(np.sort(self.quantiles(uniform)), ranks, -1)

    @property
    def _nodes(self) -> np.ndarray:
        return np.arange(self.table_shape[0], dtype=np.int32)

    def _table(self, levels: np.ndarray) -> np.ndarray:
        table = self.of_leaves(self._nodes).quantiles(levels)
        return table if self.constrain is None else self.constrain(table)
