"""A fitted forest: its trees, and the training rows that their nodes point to."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import RLock
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core import Features
from torchml._core.distributions import (
    Distribution,
    Empirical,
    Joint,
    LeafMixture,
    Mixture,
    SortedSets,
)
from torchml._core.distributions.base import level_grid
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import ALL_ROWS, LEAVES, Learner
from torchml._core.robust import weight_limit
from torchml._core.saved import HUGE, fetch_array, fetch_targets, fetch_within
from torchml._core.trees.bagging import Bagged
from torchml._core.trees.nodes import Nodes

# Rows are predicted in blocks of about this many leaves: small enough for the cache and Ctrl-C.
LEAVES_PER_BLOCK = 2**17
# Large nodes are subsampled, so that one prediction reads about this many rows over all trees.
ROWS_READ = 6400
# In large nodes, targets are rounded to their quantiles at these levels, to make mixing quick.
ROUNDING_LEVELS = level_grid(512)
ROW_NUMBERS = -1  # passed as an output, this gives a distribution over training row numbers


@dataclass(frozen=True, eq=False)
class Forest(Learner):
    """A fitted forest. Its `places` are leaves (rows, trees), where -1 skips a tree."""

    trees: Bagged
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None
    _kept: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False)
    _lock: RLock = field(default_factory=RLock, init=False)

    @property
    def n_outputs(self) -> int:
        return self.y.shape[1]

    @property
    def n_trees(self) -> int:
        return len(self.trees.nodes.roots)

    @cached_property
    def rows_per_block(self) -> int:
        leaf_size = len(self.trees.members) / len(self.trees.nodes)
        return int(LEAVES_PER_BLOCK / self.n_trees / max(leaf_size / 100, 1)) + 1

    @cached_property
    def masses(self) -> np.ndarray:
        """The weight of each of `trees.members` in its tree."""
        members, counts = self.trees.members, self.trees.counts
        return counts * (1.0 if self.weights is None else self.weights.take(members))

    def leaves(self, X: Features) -> np.ndarray:
        nodes = self.trees.nodes
        return nodes.router.leaves(X, nodes.roots)

    def locate(self, X: Features, among: np.ndarray | None = None) -> np.ndarray:
        """Return the rows' leaves, with -1 for the trees that are -1 in `among`."""
        return self.leaves(X) if among is None else np.where(among < 0, among, self.leaves(X))

    def out_of_bag_places(self, rows: np.ndarray | None = None) -> np.ndarray:
        return self.out_of_bag_leaves(rows)

    def out_of_bag_leaves(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Return these training rows' leaves in the trees that did not draw them, and else -1."""
        trees, n_rows = self.trees, len(self.y)
        rows = np.arange(n_rows, dtype=np.int32) if rows is None else rows.astype(np.int32)
        return _predictor.out_of_bag_leaves(
            trees.out_of_bag, trees.members, trees.nodes.offsets, trees.nodes.roots, n_rows, rows
        )

    def without_out_of_bag(self) -> "Forest":
        """Return the same forest, without the leaves that only training rows need."""
        return replace(self, trees=self.trees._replace(out_of_bag=np.empty(0, np.int32)))

    def candidate(self, places: np.ndarray, output: int, size: int) -> Distribution:
        if size == LEAVES:
            return LeafMixture(
                self._keep(self._mix_leaves, output), places, partial(self.means, places, output)
            )
        if size == ALL_ROWS:
            # Set 1 is empty. It gives NaN to the rows for which every tree is skipped.
            is_lost = places.max(axis=1) < 0
            return Empirical(self._keep(self._sort_drawn, output), is_lost.astype(np.int32))
        return Mixture(self._keep(self._mix_nodes, output), self._stand_ins(places, size))

    def distribution(
        self, places: np.ndarray, calibration: QuantileCalibration | None
    ) -> Distribution:
        if calibration is not None:
            return super().distribution(places, calibration)
        parts = [self.candidate(places, output, LEAVES) for output in range(self.n_outputs)]
        return Joint(parts, partial(self._draw_rows, places))

    def means(self, leaves: np.ndarray, output: int, size: int = LEAVES) -> np.ndarray:
        """Return the means (rows,) that nodes of this size give."""
        by_node = self._keep(self._leaf_means if size == LEAVES else self._node_means, output)
        means = _predictor.average_leaves(self._stand_ins(leaves, size), by_node)
        return self._within_targets(means, output)

    def all_means(self, leaves: np.ndarray, size: int = LEAVES) -> np.ndarray:
        """Return the means (rows, outputs); NaN for a row for which every tree is skipped."""
        return np.stack([self.means(leaves, i, size) for i in range(self.n_outputs)], axis=1)

    def leaf_values(self, output: int, size: int, level: float | None) -> np.ndarray:
        """Return for each leaf a quantile, or else the mean, of the node that stands in for it."""
        leaves = np.arange(len(self.trees.nodes), dtype=np.int32)
        by_node = self._keep(self._node_values, (output, level))
        return by_node.take(self._stand_ins(leaves, size))

    def neighbors(self, leaves: np.ndarray, size: int, most: int) -> np.ndarray:
        """Return (rows, 2, most): the training rows that weigh most, and their shares."""
        mix = self._mix_leaves if size == LEAVES else self._mix_nodes
        rows, weights = self._keep(mix, ROW_NUMBERS).heaviest(self._stand_ins(leaves, size), most)
        return np.stack([rows, weights / self.n_trees], axis=1)

    @property
    def feature_gains(self) -> np.ndarray:
        return self.trees.gains

    def _keep(self, make: Any, argument: Any) -> Any:
        """Return the cached result of `make(argument)`, computing it only once."""
        key = make.__name__, argument
        if key not in self._kept:
            with self._lock:
                if key not in self._kept:
                    self._kept[key] = make(argument)
        return self._kept[key]

    def _stand_ins(self, leaves: np.ndarray, size: int) -> np.ndarray:
        return leaves if size == LEAVES else self._keep(self._list_stand_ins, size).take(leaves)

    def _list_stand_ins(self, size: int) -> np.ndarray:
        """Map each leaf to the node that predicts for it at this size.

        Adding `len(nodes)` to a node's number selects its tempered masses in `_weighings`.
        """
        nodes, stand_ins = self.trees.nodes, self.trees.nodes.stand_ins(size)
        if len(self._weighings) > 1:
            own, holds_heavy = (
                np.arange(len(nodes)),
                nodes.weigh(np.subtract(*self._weighings)) > 0,
            )
            stand_ins[:-1] = np.where(
                holds_heavy | (stand_ins[:-1] == own), own, stand_ins[:-1] + len(nodes)
            )
        return stand_ins

    @cached_property
    def _weighings(self) -> list[np.ndarray]:
        """The `masses`, and tempered ones too if some rows are very heavy.

        Such a row counts in full for the rows that share its leaf. It must not take over the
        larger nodes that stand in for other leaves, so those use the tempered masses.
        """
        if self.weights is None:
            return [self.masses]
        drawn = self.weights[self._is_drawn]
        if (most := weight_limit(drawn)) >= drawn.max():
            return [self.masses]
        return [
            self.masses,
            self.trees.counts * self.weights.clip(max=most).take(self.trees.members),
        ]

    def _draw_rows(self, leaves: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        rows = self.candidate(leaves, ROW_NUMBERS, LEAVES).quantiles(uniform)
        return self.y[rows.astype(np.intp)].swapaxes(1, 2)

    def _number_items(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's index among the distinct targets, and the distinct targets."""
        column = np.arange(len(self.y), dtype=float) if output == ROW_NUMBERS else self.y[:, output]
        values, items = np.unique(column, return_inverse=True)
        return items.astype(np.int32), values

    def _mix_leaves(self, output: int) -> _predictor.LeafMixture:
        trees, items = self.trees, self._keep(self._number_items, output)
        return _predictor.LeafMixture(
            trees.nodes.offsets, trees.members, trees.counts, self.weights, *items
        )

    def _mix_nodes(self, output: int) -> _predictor.NodeMixture:
        nodes, (items, values) = self.trees.nodes, self._keep(self._number_items, output)
        if output != ROW_NUMBERS and len(values) > len(ROUNDING_LEVELS):
            y = self.y[self._is_drawn, output]
            kept = np.unique(np.sort(y)[(ROUNDING_LEVELS * (len(y) - 1)).round().astype(np.intp)])
            nearest = (kept[:-1] / 2 + kept[1:] / 2).searchsorted(values).astype(np.int32)
            items, values = nearest.take(items), kept
        items = items.take(self.trees.members)
        arrays = nodes.offsets[:-1], nodes.size, nodes.weigh(self.masses), self.masses, items
        for masses in self._weighings[1:]:
            more = arrays[0] + len(items), nodes.size, nodes.weigh(masses), masses, items
            arrays = tuple(map(np.append, arrays, more))  # type: ignore[assignment]
        return _predictor.NodeMixture(*arrays, values, max(ROWS_READ // self.n_trees, 32))

    def _sort_drawn(self, output: int) -> SortedSets:
        is_drawn = self._is_drawn
        y, weights = (
            self.y[is_drawn, output],
            None if self.weights is None else self.weights[is_drawn],
        )
        return SortedSets.of(y, weights, np.array([0, len(y), len(y)], np.int64))

    @cached_property
    def _is_drawn(self) -> np.ndarray:
        is_drawn = np.zeros(len(self.y), bool)
        is_drawn[self.trees.members] = True
        return is_drawn

    def _leaf_means(self, output: int) -> np.ndarray:
        return self._within_targets(self._keep(self._mix_leaves, output).leaf_means(), output)

    def _node_means(self, output: int) -> np.ndarray:
        return self._within_targets(self._node_values((output, None)), output)

    def _node_values(self, wanted: tuple[int, float | None]) -> np.ndarray:
        output, level = wanted
        nodes, y = self.trees.nodes, self.y[:, output].take(self.trees.members)
        levels = None if level is None else np.array([level])
        return np.concatenate([nodes.quantiles(y, own, levels)[:, 0] for own in self._weighings])

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y.min(axis=0), self.y.max(axis=0)

    def _within_targets(self, means: np.ndarray, output: int) -> np.ndarray:
        """Clip means to the range of the targets, which rounding can exceed or even overflow."""
        return np.minimum(np.maximum(means, self._limits[0][output]), self._limits[1][output])

    def export(self) -> dict[str, Any]:
        arrays = self.trees._asdict()
        return {**arrays.pop("nodes").export(), **arrays, "y": self.y, "weights": self.weights}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "Forest":
        nodes = Nodes.restore(saved, category_counts)
        y, weights = fetch_targets(saved, None, n_outputs)
        n_members = int(nodes.offsets[-1])
        members = fetch_array(saved, "members", np.int32, (n_members,))
        counts = fetch_array(saved, "counts", np.int32, (n_members,))
        if members.min() < 0 or members.max() >= len(y) or counts.min() < 1:
            raise ValueError("a leaf holds a row that is not there")
        if weights is not None and not weights.take(members).all():
            raise ValueError("a leaf holds a row without weight")
        out_of_bag = fetch_array(saved, "out_of_bag", np.int32, (None,))  # checked where it is used
        gains = fetch_within(saved, "gains", category_counts.shape, 0, HUGE)
        return cls(Bagged(nodes, members, counts, out_of_bag, gains), y, weights)
