"""The distribution that a forest predicts: its training targets, weighted by shared leaves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core.saved import HUGE, fetch_array, fetch_within
from torchml._core.threads import even_slices, thread_map
from torchml._core.trees.bagging import Bagged
from torchml._core.trees.nodes import Nodes
from torchml._inputs import Features, Target
from torchml.tree._fitted import restore_targets

# Rows are predicted in blocks of about this many leaves: small enough for the cache and Ctrl-C.
LEAVES_PER_BLOCK = 2**17


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees, and the training rows that their leaves point to.

    Methods take `leaves` (rows, trees), in which -1 leaves a tree out, and give an outputs axis.
    """

    trees: Bagged
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None

    @property
    def n_trees(self) -> int:
        return len(self.trees.nodes.roots)

    def leaves(self, X: Features, rows: slice) -> np.ndarray:
        nodes = self.trees.nodes
        return nodes.router.leaves(X if rows == slice(None) else X[rows], nodes.roots)

    def outside_leaves(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Return these training rows' leaves in the trees that did not draw them, and else -1."""
        trees, n_rows = self.trees, len(self.y)
        rows = np.arange(n_rows, dtype=np.int32) if rows is None else rows
        return _predictor.spread_outside(
            trees.outside, trees.members, trees.nodes.offsets, trees.nodes.roots, n_rows, rows
        )

    def without_outside(self) -> "Forest":
        """Return the same forest, without the out-of-bag leaves that only training rows need."""
        return replace(self, trees=self.trees._replace(outside=np.empty(0, np.int32)))

    def map_blocks(
        self, n_rows: int, function: Callable[[slice], np.ndarray], n_threads: int
    ) -> np.ndarray:
        """Join the results of a function over blocks of rows."""
        most = self._rows_per_block
        if n_rows <= most // 8:
            return function(slice(None))
        return np.concatenate(thread_map(function, even_slices(n_rows, most, n_threads), n_threads))

    @cached_property
    def _rows_per_block(self) -> int:
        leaf_size = len(self.trees.members) / len(self.trees.nodes)
        return int(LEAVES_PER_BLOCK / self.n_trees / max(leaf_size / 100, 1)) + 1

    def quantiles(self, leaves: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return (rows, outputs, levels)."""
        return np.stack([output.quantiles(leaves, levels[None]) for output in self.mixtures], 1)

    def means(self, leaves: np.ndarray) -> np.ndarray:
        return self._within_targets(_predictor.average_leaves(leaves, self._leaf_means))

    def locate(self, leaves: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return (rows, outputs, 4): the shares up to y and from y, the least and most value."""
        return np.stack(
            [output.locate(leaves, y[:, i]).T for i, output in enumerate(self.mixtures)], axis=1
        )

    @cached_property
    def mixtures(self) -> list[_predictor.Mixture]:
        distinct = (np.unique(column, return_inverse=True) for column in self.y.T)
        return [self._mix(items.astype(np.int32), values) for values, items in distinct]

    @cached_property
    def row_mixture(self) -> _predictor.Mixture:
        """The same weights, on row numbers in place of targets."""
        return self._mix(
            np.arange(len(self.y), dtype=np.int32), np.arange(len(self.y), dtype=float)
        )

    def _mix(self, items: np.ndarray, values: np.ndarray) -> _predictor.Mixture:
        trees = self.trees
        return _predictor.Mixture(
            trees.nodes.offsets, trees.members, trees.counts, self.weights, items, values
        )

    @cached_property
    def _leaf_means(self) -> np.ndarray:
        return self._within_targets(np.stack([output.leaf_means() for output in self.mixtures], 1))

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y.min(axis=0), self.y.max(axis=0)

    def _within_targets(self, means: np.ndarray) -> np.ndarray:
        """Rounding can carry a mean past the targets, and so past the largest float."""
        return np.minimum(np.maximum(means, self._limits[0]), self._limits[1])

    def export(self) -> dict[str, Any]:
        arrays = self.trees._asdict()
        return {**arrays.pop("nodes").export(), **arrays, "y": self.y, "weights": self.weights}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "Forest":
        nodes = Nodes.restore(saved, category_counts)
        y, weights = restore_targets(saved, None, Target(n_outputs, False, True))
        n_members = int(nodes.offsets[-1])
        members = fetch_array(saved, "members", np.int32, (n_members,))
        counts = fetch_array(saved, "counts", np.int32, (n_members,))
        if members.min() < 0 or members.max() >= len(y) or counts.min() < 1:
            raise ValueError("a leaf holds a row that is not there")
        if weights is not None and not weights.take(members).all():
            raise ValueError("a leaf holds a row without weight")
        outside = fetch_array(saved, "outside", np.int32, (None,))  # checked where it is used
        gains = fetch_within(saved, "gains", category_counts.shape, 0, HUGE)
        return cls(Bagged(nodes, members, counts, outside, gains), y, weights)
