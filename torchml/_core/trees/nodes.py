"""The nodes of one tree or many, stored flat and depth first."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

import torchml._predictor as _predictor
from torchml._core.distributions.empirical import SortedSets, sort_within
from torchml._core.saved import fetch_array

LEAF = -2


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Return the start of each consecutive range of these sizes, and then the end of the last."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    offsets[1:] = sizes
    return offsets.cumsum(out=offsets)


def stretches(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the concatenated indices of the ranges with these starts and sizes."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of one or more trees, in depth-first order.

    A split's left child is always the next node, so knowing which nodes are leaves is enough to
    recover the shape of every tree.
    """

    feature: np.ndarray  # LEAF at a leaf
    threshold: np.ndarray  # for a categorical split, the number of its entries in `codes`
    missing_left: np.ndarray
    leaf_size: np.ndarray  # 0 at a split
    # for each categorical split, the categories that do not go with missing values
    codes: np.ndarray
    is_category: np.ndarray  # for each feature

    def __len__(self) -> int:
        return len(self.feature)

    def __reduce__(self) -> tuple[Any, ...]:
        return Nodes, tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def join(cls, parts: list["Nodes"]) -> "Nodes":
        """Put trees one after the other."""
        names = [field.name for field in fields(cls)][:-1]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(**arrays, is_category=parts[0].is_category)

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _predictor.link(self.feature)

    @property
    def right(self) -> np.ndarray:
        return self._links[0]

    @property
    def parent(self) -> np.ndarray:
        return self._links[1]

    @property
    def depth(self) -> np.ndarray:
        return self._links[2]

    @cached_property
    def roots(self) -> np.ndarray:
        return np.flatnonzero(self.parent < 0).astype(np.int32)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each node's rows start, when rows are listed leaf by leaf."""
        return offsets_of(self.leaf_size)

    @cached_property
    def size(self) -> np.ndarray:
        return _predictor.count_rows(self.right, self.offsets)

    @cached_property
    def router(self) -> _predictor.Router:
        return _predictor.Router(
            self.feature,
            self.threshold,
            self.missing_left,
            self.right,
            self.codes,
            self.is_category,
        )

    @property
    def code_counts(self) -> np.ndarray:
        by_category = self.is_category[self.feature.clip(0)] & (self.feature >= 0)
        return np.where(by_category, self.threshold, 0).astype(np.int64)

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """Return for each node the sum of `values` over the leaves below it."""
        return _predictor.add_up(self.right, values)

    def stand_ins(self, size: int) -> np.ndarray:
        """Return for each leaf the node whose rows it is predicted from.

        For a positive `size`, that is the leaf or its nearest ancestor with at least `size` rows.
        For a negative `size`, it is the highest ancestor with at most `-size` rows, or else the
        leaf itself, so a small leaf that was split off a large node keeps its own rows. The result
        has an extra last element, -1, so that the index -1, which marks a tree that is left out,
        maps to itself.
        """
        return _predictor.stand_ins(self.parent, self.size, size)

    def quantiles(
        self, values: np.ndarray, weights: np.ndarray | None, levels: np.ndarray | None
    ) -> np.ndarray:
        """Return quantiles (nodes, levels) of each node's values, which are listed leaf by leaf.

        If `levels` is None, return the means instead, with shape (nodes, 1).
        """
        if levels is None:
            everything = np.arange(len(self), dtype=np.int32)
            means = SortedSets.of(values, weights, self.offsets).means(everything)
            return self.average_up(means, self.weigh(weights))[:, None]
        values, weights = sort_within(values, weights, self.offsets)
        weights = None if weights is None else weights.copy()
        return _predictor.node_quantiles(
            self.right, self.offsets, self.size, values.copy(), weights, levels
        )

    def weigh(self, weights: np.ndarray | None) -> np.ndarray:
        """Return each node's sum of weights, which are listed leaf by leaf."""
        return (
            self.size * 1.0
            if weights is None
            else _predictor.weigh(self.right, self.offsets, weights)
        )

    def average_up(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Keep the leaves' values, and give each split the weighted mean of those below it."""
        share = np.maximum(weight / weight[self.roots].max(), 1e-300)
        with np.errstate(over="ignore"):
            return np.where(self.feature < 0, values, self.add_up(values * share) / share)

    def constrain(
        self, table: np.ndarray, weight: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """Clip the leaves' values (nodes, ...) so that each tree obeys the features' directions."""
        share = np.maximum(weight / weight[self.roots].max(), 1e-300)
        directions, columns = directions[self.feature.clip(0)], table.reshape(len(self), -1)
        for column in columns.T:
            typical = self.add_up(column * share) / share
            column.clip(*_predictor.monotonic_limits(self.right, directions, typical), out=column)
        return columns.reshape(table.shape)

    def paths(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List the nodes from the root to each leaf, and the offsets at which the paths start."""
        offsets = offsets_of(self.depth[leaves] + 1)
        return _predictor.list_paths(self.parent, leaves, offsets), offsets

    def gains(self, loss: np.ndarray) -> np.ndarray:
        """Return how much each split lowers the loss, or 0 at leaves and within rounding error."""
        gains = np.zeros(len(self))
        splits = np.flatnonzero(self.feature >= 0)
        gains[splits] = loss[splits] - loss[splits + 1] - loss[self.right[splits]]
        gains[gains < 1e-13 * abs(loss)] = 0
        return gains

    def feature_gains(self, loss: np.ndarray) -> np.ndarray:
        """Return how much the splits on each feature lower the loss."""
        return np.bincount(self.feature.clip(0), self.gains(loss), len(self.is_category))

    def take(self, order: np.ndarray) -> "Nodes":
        """Return these nodes, in this order."""
        codes = self.codes
        if len(codes):
            counts = self.code_counts
            codes = codes[stretches(offsets_of(counts)[order], counts[order])]
        arrays = (self.feature, self.threshold, self.missing_left, self.leaf_size)
        feature, threshold, missing_left, leaf_size = (array[order] for array in arrays)
        return Nodes(feature, threshold, missing_left, leaf_size, codes, self.is_category)

    def export(self) -> dict[str, np.ndarray]:
        splits = self.feature >= 0
        return {
            "feature": self.feature,
            "threshold": self.threshold[splits],
            "missing_left": self.missing_left[splits],
            "leaf_size": self.leaf_size[~splits],
            "codes": self.codes,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Nodes":
        """Rebuild exported nodes, refusing any that compiled code could not safely follow."""
        feature = fetch_array(saved, "feature", np.int32, (None,))
        is_split = feature >= 0

        def spread(name: str, dtype: Any, where: np.ndarray, fill: Any) -> np.ndarray:
            values = np.full(len(feature), fill, dtype)
            values[where] = fetch_array(saved, name, dtype, (int(np.count_nonzero(where)),))
            return values

        nodes = cls(
            feature,
            spread("threshold", np.float64, is_split, LEAF),
            spread("missing_left", np.bool_, is_split, False),
            spread("leaf_size", np.int32, ~is_split, 0),
            fetch_array(saved, "codes", np.int32, (None,)),
            category_counts > 0,
        )
        _ = nodes.router  # checks the shape and the features
        if ((nodes.leaf_size < 1) | (feature != LEAF))[~is_split].any():
            raise ValueError("a leaf is empty or is not marked as a leaf")
        if np.isnan(nodes.threshold).any():
            raise ValueError("a threshold is not a number")
        if len(nodes.codes):
            limits = np.repeat(category_counts[feature.clip(0)], nodes.code_counts)
            if (
                len(limits) != len(nodes.codes)
                or ((nodes.codes < 0) | (nodes.codes >= limits)).any()
            ):
                raise ValueError("a split names categories that its column does not have")
        return nodes
