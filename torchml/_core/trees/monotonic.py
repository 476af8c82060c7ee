"""A forest whose every quantile obeys monotonic constraints.

Weighting the training targets cannot guarantee that. So the constrained features affect a
prediction through a single number, the row's *index*, which the trees compute so that it obeys the
constraints. Curves that rise with the index then give the target's quantiles.

The other features decide which levels of those curves are likely for the row. Each training target
has a *rank* among the curves, and the trees mix those ranks. In that step, each constrained split
sends all rows the same way.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core import Features
from torchml._core.distributions.ordered import LEVELS, QuantileCurves, Ranked
from torchml._core.learner import LEAVES
from torchml._core.saved import HUGE, fetch, fetch_array
from torchml._core.trees.forest import Forest
from torchml._core.trees.nodes import Nodes

# For a quantile, the index is a mean over trees with this share trimmed from each end. Near a jump,
# that drops the few trees that put the row on the wrong side.
TRIMMED = 0.25
DENSE_CELLS = 2**18  # of the table, that the search for an index holds at a time


def split_directions(nodes: Nodes, directions: np.ndarray) -> np.ndarray:
    """Return each node's constraint. A split of missing values from all others orders nothing."""
    is_ordered = (nodes.feature >= 0) & (nodes.threshold < np.inf)
    return directions[nodes.feature.clip(0)] * is_ordered


def with_fixed_splits(nodes: Nodes, directions: np.ndarray, goes_left: np.ndarray) -> Nodes:
    """Return the nodes, with each split on a constrained feature sending all rows one way."""
    threshold, missing_left = nodes.threshold.copy(), nodes.missing_left.copy()
    is_fixed = is_constrained(nodes, directions)
    threshold[is_fixed], missing_left[is_fixed] = np.where(goes_left, np.inf, np.nan), goes_left
    return replace(nodes, threshold=threshold, missing_left=missing_left)


def is_constrained(nodes: Nodes, directions: np.ndarray) -> np.ndarray:
    return (nodes.feature >= 0) & (directions[nodes.feature.clip(0)] != 0)


def squeeze(deviations: np.ndarray) -> np.ndarray:
    """Keep values from -1 to 1, and compress larger ones logarithmically to limit outliers."""
    size = np.abs(deviations)
    return np.sign(deviations) * (size.clip(max=1) + np.log(size.clip(1)))


def unsqueeze(squeezed: np.ndarray) -> np.ndarray:
    size = np.abs(squeezed)
    return np.sign(squeezed) * size.clip(max=1) * np.exp(size.clip(1) - 1)


@dataclass(frozen=True, eq=False)
class Index:
    """A number for each row that obeys the constraints, from nodes of one size."""

    forest: Forest  # of one output, squeezed
    directions: np.ndarray
    level: float | None  # if set, a node's value averages this quantile and its mean
    size: int

    @cached_property
    def _envelope(self) -> _predictor.Envelope:
        nodes, values = self.forest.trees.nodes, self.forest.leaf_values(0, self.size, None)
        if self.level is not None:
            values += self.forest.leaf_values(0, self.size, self.level)
            values /= 2
        directions = split_directions(nodes, self.directions)
        return _predictor.Envelope(nodes.router, directions, values, nodes.depth.max())

    def of(self, X: Features, leaves: np.ndarray) -> np.ndarray:
        """Return the index from the trees that `leaves` keeps; NaN where it keeps none."""
        found, step = np.empty(len(leaves)), max(DENSE_CELLS // X.shape[1], 1)
        for start in range(0, len(leaves), step):
            rows = slice(start, start + step)
            block = X[rows]
            dense = block if isinstance(block, np.ndarray) else block.toarray()
            by_tree = self._envelope.values(
                np.ascontiguousarray(dense, float), self.forest.trees.nodes.roots, leaves[rows]
            )
            found[rows] = _trimmed_means(by_tree, TRIMMED * (self.level is not None))
        return found


def _trimmed_means(values: np.ndarray, share: float) -> np.ndarray:
    """Average each row's finite values, without this share at each end; NaN if it has none."""
    values.sort()
    counts, order = np.isfinite(values).sum(axis=1, keepdims=True), np.arange(values.shape[1])
    cut = (share * counts).astype(int)
    values[(order < cut) | (order >= counts - cut)] = 0
    with np.errstate(invalid="ignore"):
        return values.sum(axis=1) / (counts - 2 * cut)[:, 0]


@dataclass(frozen=True, eq=False)
class OrderedOutput:
    """How one output follows the constrained features."""

    origin: float
    unit: float  # of half a target's distance from the origin
    level: float | None
    size: int
    curves: QuantileCurves

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.maximum.accumulate(squeeze(self.curves.edges))

    def lines(self, index: np.ndarray) -> np.ndarray:
        """Return the line of the curves' table for each index, or -1 for NaN."""
        return np.where(np.isnan(index), -1, self._edges.searchsorted(index)).astype(np.int32)

    def export(self) -> dict[str, Any]:
        names = ("origin", "unit", "level", "size")
        return {name: getattr(self, name) for name in names} | self.curves.export()

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "OrderedOutput":
        origin, unit = fetch(saved, "origin", float), fetch(saved, "unit", float)
        level, size = fetch(saved, "level", float | None), fetch(saved, "size", int)
        if not (np.isfinite(origin) and 0 < unit < np.inf and 0 <= (level or 0) < 1):
            raise ValueError("the index of a monotonic forest is out of range")
        if abs(size) >= 2**31:
            raise ValueError("the node size of an index is out of range")
        return cls(origin, unit, level, size, QuantileCurves.restore(saved))


def squeezed_forest(forest: Forest, output: int, origin: float, unit: float) -> Forest:
    """Return the same trees, over one output's squeezed distance from its origin."""
    with np.errstate(over="ignore"):
        deviations = (forest.y[:, [output]] / 2 - origin / 2) / unit
    return Forest(forest.trees, squeeze(deviations.clip(-(HUGE**0.25), HUGE**0.25)), forest.weights)


@dataclass(frozen=True, eq=False)
class MonotonicForest(Forest):
    """Its `places` (rows, trees + outputs) are leaves under fixed splits, then curve lines."""

    directions: np.ndarray  # of each feature
    outputs: list[OrderedOutput]
    goes_left: np.ndarray  # for each split on a constrained feature, the way that it is fixed
    ranks: np.ndarray  # (rows, outputs) of the training targets, among the curves
    out_of_bag_fixed: np.ndarray  # as `trees.out_of_bag`, past the fixed splits
    out_of_bag_lines: np.ndarray  # (rows, outputs)

    @cached_property
    def _of_ranks(self) -> Forest:
        nodes = with_fixed_splits(self.trees.nodes, self.directions, self.goes_left)
        trees = self.trees._replace(nodes=nodes, out_of_bag=self.out_of_bag_fixed)
        return Forest(trees, self.ranks.astype(float), self.weights)

    @cached_property
    def _indices(self) -> list[Index]:
        return [
            Index(squeezed_forest(self, i, o.origin, o.unit), self.directions, o.level, o.size)
            for i, o in enumerate(self.outputs)
        ]

    def locate(self, X: Features, among: np.ndarray | None = None) -> np.ndarray:
        leaves = self._of_ranks.locate(X, None if among is None else self._leaves_in(among))
        pairs = zip(self.outputs, self._indices, strict=True)
        return np.column_stack([leaves, *(own.lines(index.of(X, leaves)) for own, index in pairs)])

    def without_out_of_bag(self) -> "MonotonicForest":
        """Keep the out-of-bag leaves, since `restore` checks other arrays against their shape."""
        return self

    def out_of_bag_places(self, rows: np.ndarray | None = None) -> np.ndarray:
        leaves = self._of_ranks.out_of_bag_leaves(rows)
        return np.hstack([leaves, self.out_of_bag_lines[slice(None) if rows is None else rows]])

    def candidate(self, places: np.ndarray, output: int, size: int) -> Ranked:
        ranks: Any = self._of_ranks.candidate(self._leaves_in(places), output, size)
        lines = np.ascontiguousarray(places[:, self.n_trees + output])
        return Ranked(ranks, self.outputs[output].curves.table, lines)

    def means(self, leaves: np.ndarray, output: int, size: int = LEAVES) -> np.ndarray:
        return self.candidate(leaves, output, size).mean()

    def neighbors(self, leaves: np.ndarray, size: int, most: int) -> np.ndarray:
        return self._of_ranks.neighbors(self._leaves_in(leaves), size, most)

    def _draw_rows(self, leaves: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        ranks = self._of_ranks._draw_rows(self._leaves_in(leaves), uniform)
        parts = (self.candidate(leaves, output, LEAVES) for output in range(self.n_outputs))
        return np.stack([part.read(ranks[:, i]) for i, part in enumerate(parts)], axis=1)

    def _leaves_in(self, places: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(places[:, : self.n_trees])

    def export(self) -> dict[str, Any]:
        names = ("directions", "goes_left", "ranks", "out_of_bag_fixed", "out_of_bag_lines")
        own = {name: getattr(self, name) for name in names}
        return super().export() | own | {"outputs": [output.export() for output in self.outputs]}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "MonotonicForest":
        plain = Forest.restore(saved, category_counts, n_outputs)
        directions = fetch_array(saved, "directions", np.int8, category_counts.shape)
        if not np.isin(directions, (-1, 0, 1)).all() or directions[category_counts > 0].any():
            raise ValueError("a monotonic constraint has no order to follow")
        outputs = [OrderedOutput.restore(output) for output in fetch(saved, "outputs", list)]
        n_fixed = int(np.count_nonzero(is_constrained(plain.trees.nodes, directions)))
        ranks, lines = (
            fetch_array(saved, name, np.int32, plain.y.shape)
            for name in ("ranks", "out_of_bag_lines")
        )
        if (
            len(outputs) != n_outputs
            or ((ranks < 0) | (ranks >= len(LEVELS))).any()
            or ((lines < -1) | (lines > [len(own.curves.edges) for own in outputs])).any()
        ):
            raise ValueError("a training row lies outside the quantile curves")
        goes_left = fetch_array(saved, "goes_left", np.bool_, (n_fixed,))
        fixed = fetch_array(saved, "out_of_bag_fixed", np.int32, plain.trees.out_of_bag.shape)
        parts = directions, outputs, goes_left, ranks, fixed, lines
        return cls(plain.trees, plain.y, plain.weights, *parts)
