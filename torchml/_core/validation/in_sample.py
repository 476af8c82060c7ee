"""Intervals of a plain tree, from the ranks of its own training targets. They cost no refit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core.memo import Memo
from torchml._core.saved import fetch_within
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.novelty import REPEATED_FEATURES, UNSEEN_CATEGORY
from torchml._core.validation.ranks import effective_count, finite_sample_rank

# A small leaf was chosen because its rows are alike, so new rows vary more than they do. An
# interval therefore comes from a node with at least this many independent rows.
FEWEST_ROWS = 18
# The split above that node must also gain this many times the loss per row, as noise seldom does.
LEAST_GAIN = 10.8


def concentration_of(tree: FittedTree, units: np.ndarray | None = None) -> np.ndarray:
    """Return each leaf's sum of squared weight shares, with each of `units` as a single row."""
    nodes = tree.nodes
    leaves = np.flatnonzero(nodes.leaf_size)
    if tree.weights is None and units is None:
        return nodes.leaf_size[leaves] / len(tree.y) ** 2
    shares = np.ones(len(tree.y)) if tree.weights is None else tree.weights
    shares = shares / shares.sum()
    unit_shares = shares if units is None else np.bincount(units, shares).take(units)
    return np.add.reduceat(shares * unit_shares, nodes.offsets[leaves])


@dataclass(frozen=True, eq=False)
class InSampleIntervals:
    """Takes each leaf's interval from the nearest node at or above it that has rows enough."""

    tree: FittedTree
    concentration: np.ndarray  # with the rows that repeat each other as one unit
    unseen_sets: list[tuple[int, ...]]
    _tables: Memo = field(default_factory=Memo, init=False)

    def bounds(self, leaves: np.ndarray, kind: int, below: float, above: float) -> np.ndarray:
        """Return the low end, the median and the high end (rows, outputs, 3)."""
        key = kind, below, above
        return self._tables.recall(key, lambda: self._table(*key)).take(leaves, 0)

    def _table(self, kind: int, below: float, above: float) -> np.ndarray:
        tree, nodes = self.tree, self.tree.nodes
        is_leaf, concentration = nodes.feature < 0, np.zeros(len(nodes))
        # For a row that repeats training rows' features, each repeat counts as an independent row.
        is_repeat = kind == REPEATED_FEATURES
        concentration[is_leaf] = concentration_of(tree) if is_repeat else self.concentration
        with np.errstate(all="ignore"):
            counts = np.nan_to_num(tree.share**2 / nodes.add_up(concentration), posinf=0)
        has_ends = _ranks(counts, below, above)[:, [below > 0, above > 0]] >= 1
        usable = (counts + 1e-9 >= FEWEST_ROWS) & has_ends.all(axis=1)
        is_real = nodes.gains(tree.loss) * counts >= LEAST_GAIN * tree.loss
        usable[1:] &= is_real[nodes.parent[1:]]
        if kind >= UNSEEN_CATEGORY:  # below a split on an unseen category, the path is a guess
            is_guess = np.isin(nodes.feature, self.unseen_sets[kind - UNSEEN_CATEGORY])
            is_guess = np.append(False, is_guess[nodes.parent[1:]])
            usable &= ~is_guess[_predictor.nearest_marked(nodes.parent, is_guess)]
        if not usable[0]:  # the root is the last resort, and has no selection bias
            counts[0] = len(tree.y) if tree.weights is None else effective_count(tree.weights)
        nearest = _predictor.nearest_marked(nodes.parent, usable)[is_leaf]
        sources, source_of_leaf = np.unique(nearest, return_inverse=True)
        levels = ((_ranks(counts[sources], below, above) - 0.5) / counts[sources, None]).clip(0, 1)
        levels[:, 1] = 1 - levels[:, 1]
        ends = np.full((len(nodes), tree.n_outputs, 2), np.nan)
        ends[is_leaf] = np.sort(tree.node_quantiles(sources, levels))[source_of_leaf]
        ends = np.where(
            _ranks(counts[:1], below, above) >= 1, tree.constrain(ends), [-np.inf, np.inf]
        )
        everything = np.arange(len(nodes), dtype=np.int32)
        medians = tree.distribution(everything, None).quantiles(np.array([0.5]))
        return np.concatenate([ends[..., :1], medians, ends[..., 1:]], axis=-1)

    def export(self) -> dict[str, Any]:
        return {"concentration": self.concentration}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], tree: FittedTree, unseen_sets: list[tuple[int, ...]]
    ) -> "InSampleIntervals":
        concentration = fetch_within(saved, "concentration", (len(tree.nodes) // 2 + 1,), 0, 2)
        return cls(tree, concentration, unseen_sets)


def _ranks(counts: np.ndarray, below: float, above: float) -> np.ndarray:
    """Return the ranks (nodes, 2) of the ends, each counted from its own side; 0 if too few."""
    ranks = [counts + 1 - finite_sample_rank(share, counts) for share in (below, above)]
    return np.floor(np.stack(ranks, axis=1) + 1e-9)
