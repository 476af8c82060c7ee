"""A fitted tree: its nodes, and the training targets that its leaves hold."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core.saved import HUGE, fetch, fetch_array, fetch_within
from torchml._core.trees.nodes import Nodes, offsets_of, stretches
from torchml._inputs import Features, Schema, Target
from torchml.tree._pools import Pools, pool_means

# A small leaf was chosen for how alike its rows are, so new rows stray further. An interval comes
# from a node with at least this many distinct rows.
FEWEST_ROWS = 18
# A split that gains this many times its node's loss per row is more than noise.
SIGNIFICANCE = 12.0
REMEMBERED_TABLES = 4


@dataclass(frozen=True, eq=False)
class FittedTree:
    """Rows are listed leaf by leaf, so every node's rows are one stretch."""

    nodes: Nodes
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None
    level: float | None  # of the plain prediction; None for the mean
    loss: np.ndarray  # of each node, in the grower's units
    scale: float  # that the grower put on y
    loss_per_impurity: float
    total_weight: float  # in the user's units
    # Each leaf's sum of squared shares of the total weight, with copies of a row taken as one.
    concentration: np.ndarray
    directions: np.ndarray  # of each feature's monotonic constraint
    views: dict[str, Any] = field(default_factory=dict)  # made on demand for users
    _tables: dict[Hashable, np.ndarray] = field(default_factory=dict)

    def leaves(self, X: Features) -> np.ndarray:
        return self.nodes.router.leaves(X, self.nodes.roots).ravel()

    @cached_property
    def leaf_pools(self) -> list[Pools]:
        return [Pools.sort(column, self.weights, self.nodes.offsets) for column in self.y.T]

    @cached_property
    def point(self) -> np.ndarray:
        """The plain prediction (nodes, outputs) at each leaf."""
        if self.level is None:
            return self._constrain(pool_means(self.y, self.weights, self.nodes.offsets))
        return self._leaf_table(np.array([self.level]))[..., 0]

    @cached_property
    def share(self) -> np.ndarray:
        """Each node's share of the total weight."""
        if self.weights is None:
            return self.nodes.size / len(self.y)
        weight = self.nodes.add_up(self.nodes.sum_leaves(self.weights))
        return weight / weight[0]

    @cached_property
    def feature_gains(self) -> np.ndarray:
        return self.nodes.feature_gains(self.loss)

    @cached_property
    def is_constrained(self) -> bool:
        return bool(self.directions.any())

    def impurity(self, loss: np.ndarray) -> np.ndarray:
        """Convert losses to scikit-learn's impurity times the share of the total weight."""
        with np.errstate(over="ignore"):
            return loss / self.loss_per_impurity / self.scale / (1 if self.level else self.scale)

    def quantiles(self, leaves: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return (leaves, outputs, levels)."""
        if self.is_constrained or len(leaves) > len(self.nodes):
            return self._remember(levels.tobytes(), lambda: self._leaf_table(levels)).take(
                leaves, 0
            )
        return _read(self.leaf_pools, leaves, levels[None])

    def bounds(self, leaves: np.ndarray, below: float, above: float) -> np.ndarray:
        """Return the ends (leaves, outputs, 2) that leave out these shares of new rows."""
        return self._remember((below, above), lambda: self._bounds(below, above)).take(leaves, 0)

    def node_values(self, nodes: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
        """Return quantiles (nodes, outputs, levels) of any nodes' rows, or (..., 1) of their means.

        `levels` has one row for all nodes, or one for each.
        """
        sizes = self.nodes.size[nodes]
        # Nodes overlap, so they are taken a few at a time to bound the memory.
        batch = offsets_of(sizes)[:-1] // max(len(self.y), 2**20)
        parts = []
        for part in np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(batch)) + 1):
            rows = stretches(self.nodes.offsets[nodes[part]], sizes[part])
            y, weights = self.y[rows], None if self.weights is None else self.weights[rows]
            offsets = offsets_of(sizes[part])
            if levels is None:
                parts.append(pool_means(y, weights, offsets)[..., None])
            else:
                pools = [Pools.sort(column, weights, offsets) for column in y.T]
                own_levels = levels[part] if len(levels) > 1 else levels
                parts.append(_read(pools, np.arange(len(part), dtype=np.int32), own_levels))
        return np.concatenate(parts)

    def _leaf_table(self, levels: np.ndarray) -> np.ndarray:
        everything = np.arange(len(self.nodes), dtype=np.int32)
        return self._constrain(_read(self.leaf_pools, everything, levels[None]))

    def _bounds(self, below: float, above: float) -> np.ndarray:
        """Take each leaf's interval from the nearest node above it that has rows enough."""
        tails = np.array([below, above])
        is_leaf, concentration = self.nodes.feature < 0, np.zeros(len(self.nodes))
        concentration[is_leaf] = self.concentration
        with np.errstate(all="ignore"):
            rows = np.nan_to_num(self.share**2 / self.nodes.add_up(concentration), posinf=0)
        # A new row is equally likely to fall in each of the n + 1 gaps between n others.
        ranks = np.floor(tails * (rows[:, None] + 1) + 1e-9)
        enough = (rows + 1e-9 >= FEWEST_ROWS) & (ranks[:, tails > 0] >= 1).all(axis=1)
        # A split that only fitted noise makes its children look narrower than they are.
        is_real = self.nodes.gains(self.loss) * rows >= 0.9 * SIGNIFICANCE * self.loss
        enough[1:] &= is_real[self.nodes.parent[1:]]
        if not enough[0]:  # the root was not chosen, and has no one else to turn to
            rows[0] = self._effective_rows()
            ranks[0] = np.floor(tails * (rows[0] + 1) + 1e-9)
        nearest = _predictor.nearest_marked(self.nodes.parent, enough)[is_leaf]
        sources, source_of_leaf = np.unique(nearest, return_inverse=True)
        levels = ((ranks[sources] - 0.5) / rows[sources, None]).clip(0, 1)
        levels[:, 1] = 1 - levels[:, 1]
        table = np.full((len(self.nodes), self.y.shape[1], 2), np.nan)
        table[is_leaf] = np.sort(self.node_values(sources, levels))[source_of_leaf]
        return np.where(ranks[0] >= 1, self._constrain(table), [-np.inf, np.inf])

    def _effective_rows(self) -> float:
        """Return how many rows of equal weight would say as much as all of these (Kish)."""
        if self.weights is None:
            return len(self.y)
        return 1 / np.square(self.weights / self.weights.sum()).sum()

    def _constrain(self, table: np.ndarray) -> np.ndarray:
        """Clip the leaves' values (nodes, ...) so that the monotonic constraints hold."""
        if not self.is_constrained:
            return table
        nodes, share = self.nodes, np.maximum(self.share, 1e-300)
        directions = self.directions[nodes.feature.clip(0)]
        columns = table.reshape(len(nodes), -1)
        for column in columns.T:
            typical = nodes.add_up(column * share) / share
            column.clip(*_predictor.monotonic_limits(nodes.right, directions, typical), out=column)
        return columns.reshape(table.shape)

    def _remember(self, key: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        table = self._tables.get(key)
        if table is None:
            if len(self._tables) >= REMEMBERED_TABLES:
                self._tables.clear()
            table = self._tables[key] = compute()
        return table

    def export(self) -> dict[str, Any]:
        arrays = ("y", "weights", "loss", "concentration", "directions")
        numbers = ("level", "scale", "loss_per_impurity", "total_weight")
        return {
            **self.nodes.export(),
            **{name: getattr(self, name) for name in (*arrays, *numbers)},
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], schema: Schema, target: Target) -> "FittedTree":
        nodes = Nodes.restore(saved, schema.category_counts)
        if len(nodes.roots) != 1:
            raise ValueError("the nodes do not form one tree")
        y, weights = restore_targets(saved, int(nodes.offsets[-1]), target)
        if weights is not None and not weights.all():
            raise ValueError("a leaf holds a row without weight")
        concentration = fetch_within(saved, "concentration", (len(nodes) // 2 + 1,), 0, 2)
        units = [
            fetch(saved, name, float) for name in ("scale", "loss_per_impurity", "total_weight")
        ]
        if not all(unit > 0 for unit in units):
            raise ValueError("a scale or a weight is not positive")
        loss = fetch_within(saved, "loss", (len(nodes),), -HUGE, HUGE)
        directions = fetch_array(saved, "directions", np.int8, (schema.n_features,))
        level = restore_level(saved)
        return cls(
            nodes, y, weights, level, loss, units[0], units[1], units[2], concentration, directions
        )


def plain_level(levels: tuple[float, ...] | None) -> float | None:
    """Return the level that `predict` gives unless asked for others; None for the mean."""
    return None if levels is None else levels[0] if len(levels) == 1 else 0.5


def restore_level(saved: dict[str, Any]) -> float | None:
    level = fetch(saved, "level", float | None)
    if level is not None and not 0 < level < 1:
        raise ValueError("the level is not between 0 and 1")
    return level


def restore_targets(
    saved: dict[str, Any], n_rows: int | None, target: Target
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return saved training targets and weights."""
    y = fetch_array(saved, "y", np.float64, (n_rows, target.n_outputs))
    if not np.isfinite(y).all():
        raise ValueError("a training target is not finite")
    if saved["weights"] is None:
        return y, None
    return y, fetch_within(saved, "weights", (len(y),), 0, HUGE)


def _read(outputs: list[Pools], pools: np.ndarray, levels: np.ndarray) -> np.ndarray:
    if len(outputs) == 1:
        return outputs[0].quantiles(pools, levels)[:, None]
    return np.stack([output.quantiles(pools, levels) for output in outputs], axis=1)
