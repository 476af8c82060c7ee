"""Trees whose leaves hold one number each, which are added up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core import Features
from torchml._core.saved import HUGE, fetch_within
from torchml._core.trees.nodes import Nodes

# Trees are walked in groups that reach about this many leaves, which then stay in the cache.
LEAVES_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class TreeSum:
    nodes: Nodes
    values: np.ndarray  # of each node; only those of leaves are read

    @classmethod
    def join(cls, terms: Sequence[tuple["TreeSum", float]], is_category: np.ndarray) -> "TreeSum":
        """Return the weighted total of several sums, as one sum over the features `is_category`."""
        nodes = replace(Nodes.join([part.nodes for part, _ in terms]), is_category=is_category)
        return cls(nodes, np.concatenate([part.values * factor for part, factor in terms]))

    def predict(self, X: Features) -> np.ndarray:
        router, roots, total = self.nodes.router, self.nodes.roots, np.zeros(X.shape[0])
        step = max(LEAVES_AT_ONCE // max(len(total), 1), 1)
        for start in range(0, len(roots), step):
            _predictor.add_leaves(router.leaves(X, roots[start : start + step]), self.values, total)
        return total

    def export(self) -> dict[str, Any]:
        return {**self.nodes.export(), "values": self.values[self.nodes.feature < 0]}

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "TreeSum":
        nodes = Nodes.restore(saved, category_counts)
        values, is_leaf = np.zeros(len(nodes)), nodes.feature < 0
        values[is_leaf] = fetch_within(saved, "values", (int(is_leaf.sum()),), -HUGE, HUGE)
        return cls(nodes, values)
