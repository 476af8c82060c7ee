"""A fitted tree: its nodes, and the training targets that its leaves hold."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.distributions import Distribution, Empirical, Joint, SortedSets
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.distributions.lookup import Lookup
from torchml._core.learner import LEAVES, Learner
from torchml._core.memo import Memo
from torchml._core.saved import HUGE, fetch, fetch_array, fetch_targets, fetch_within
from torchml._core.trees.nodes import Nodes, offsets_of, stretches
from torchml._core.trees.prune import keep_splits, paying_splits


@dataclass(frozen=True, eq=False)
class FittedTree(Learner):
    """A single tree, with its training targets.

    The rows are stored leaf by leaf, so the rows of every node are contiguous. The `places` that
    `locate` returns and other methods take are leaf indices.
    """

    nodes: Nodes
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None
    loss: np.ndarray  # of each node, in the grower's units
    scale: float  # the factor by which the grower multiplied y
    directions: np.ndarray  # of each feature's monotonic constraint
    _by_leaf: dict[tuple[int, int], Empirical] = field(default_factory=dict, init=False)
    _tables: Memo = field(default_factory=Memo, init=False)

    rows_per_block = 2**14
    # This is large for a tree, because one split more or less changes whole leaves.
    step_drift = 0.1

    @property
    def n_outputs(self) -> int:
        return self.y.shape[1]

    @cached_property
    def share(self) -> np.ndarray:
        """Each node's share of the total weight."""
        weight = self.nodes.weigh(self.weights)
        return weight / weight[0]

    @cached_property
    def is_constrained(self) -> bool:
        return bool(self.directions.any())

    def pruned(self, cost: float) -> "FittedTree":
        """Return the tree after cost-complexity pruning at this cost per split."""
        keep = paying_splits(self.nodes, self.loss, cost)
        nodes, loss = keep_splits(self.nodes, self.loss, keep)
        return replace(self, nodes=nodes, loss=loss)

    def locate(self, X: Features) -> np.ndarray:
        return self.nodes.router.leaves(X, self.nodes.roots).ravel()

    def candidate(self, places: np.ndarray, output: int, size: int) -> Empirical:
        if (output, size) not in self._by_leaf:
            self._by_leaf[output, size] = self._sort_stand_ins(output, size)
        by_leaf = self._by_leaf[output, size]
        return Empirical(by_leaf.sets, by_leaf.index.take(places))

    def distribution(self, places: np.ndarray, calibration: QuantileCalibration | None) -> Lookup:
        def of_leaves(leaves: np.ndarray) -> Distribution:
            if calibration is not None or self.n_outputs == 1:
                return Learner.distribution(self, leaves, calibration)
            parts = [self.candidate(leaves, i, LEAVES) for i in range(self.n_outputs)]
            return Joint(parts, lambda uniform: self._draw_rows(leaves, uniform))

        return Lookup(
            of_leaves,
            places,
            (len(self.nodes), self.n_outputs),
            lambda key, compute: self._tables.recall((calibration, key), compute),
            self.constrain if self.is_constrained else None,
        )

    @cached_property
    def leaf_means(self) -> np.ndarray:
        """The mean (nodes, outputs) at each leaf, within the constraints."""
        nodes = np.arange(len(self.nodes), dtype=np.int32)
        sets = (self.candidate(nodes, output, LEAVES).sets for output in range(self.n_outputs))
        return self.constrain(np.stack([output.means(nodes) for output in sets], axis=1))

    def node_quantiles(self, nodes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return quantiles (nodes, outputs, k) of these nodes, at levels (1, k) or (nodes, k)."""
        # Nodes overlap, so they are taken a few at a time to bound the memory.
        batch = offsets_of(self.nodes.size[nodes])[:-1] // max(len(self.y), 2**20)
        found = np.empty((len(nodes), self.n_outputs, levels.shape[1]))
        for part in np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(batch)) + 1):
            index, own = np.arange(len(part), dtype=np.int32), levels[part % len(levels)]
            for output in range(self.n_outputs):
                found[part, output] = self._sort(nodes[part], output).quantiles(index, own)
        return found

    def constrain(self, table: np.ndarray) -> np.ndarray:
        """Clip the leaves' values (nodes, ...) so that the monotonic constraints hold."""
        if not self.is_constrained:
            return table
        return self.nodes.constrain(table, self.share, self.directions)

    @cached_property
    def feature_gains(self) -> np.ndarray:
        return self.nodes.feature_gains(self.loss)

    def _sort_stand_ins(self, output: int, size: int) -> Empirical:
        """Return each leaf's distribution, taken from the node that `Nodes.stand_ins` chooses."""
        index = np.arange(len(self.nodes), dtype=np.int32)
        if size == LEAVES:
            sets = SortedSets.of(self.y[:, output], self.weights, self.nodes.offsets)
            return Empirical(sets, index)
        is_leaf, index[:] = self.nodes.feature < 0, 0
        nodes, index[is_leaf] = np.unique(
            self.nodes.stand_ins(size)[:-1][is_leaf], return_inverse=True
        )
        return Empirical(self._sort(nodes, output), index)

    def _sort(self, nodes: np.ndarray, output: int) -> SortedSets:
        sizes = self.nodes.size[nodes]
        rows = stretches(self.nodes.offsets[nodes], sizes)
        weights = None if self.weights is None else self.weights.take(rows)
        return SortedSets.of(self.y[:, output].take(rows), weights, offsets_of(sizes))

    def _draw_rows(self, leaves: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        numbers = np.arange(len(self.y), dtype=float)
        rows = SortedSets.of(numbers, self.weights, self.nodes.offsets).quantiles(
            leaves, uniform, -1
        )
        return self.y[rows.astype(np.intp)].swapaxes(1, 2)

    def export(self) -> dict[str, Any]:
        names = ("y", "weights", "loss", "scale", "directions")
        return {**self.nodes.export(), **{name: getattr(self, name) for name in names}}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "FittedTree":
        nodes = Nodes.restore(saved, category_counts)
        if len(nodes.roots) != 1:
            raise ValueError("the nodes do not form one tree")
        y, weights = fetch_targets(saved, int(nodes.offsets[-1]), n_outputs)
        if weights is not None and not weights.all():
            raise ValueError("a leaf holds a row without weight")
        if not (scale := fetch(saved, "scale", float)) > 0:
            raise ValueError("the scale is not positive")
        loss = fetch_within(saved, "loss", (len(nodes),), -HUGE, HUGE)
        directions = fetch_array(saved, "directions", np.int8, category_counts.shape)
        return cls(nodes, y, weights, loss, scale, directions)
