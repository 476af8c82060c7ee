"""The rules that the grower follows."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Rules:
    """`Rules` in `grow/node.pxi`, and what Python needs to prune. Losses are the grower's."""

    pinball: bool
    levels: np.ndarray
    random_thresholds: bool
    shuffle: bool
    max_depth: int
    min_split: int
    min_leaf: int
    max_features: int
    min_leaf_weight: float
    min_gain: float
    min_significance: float
    scale: float
    max_leaves: int | None
    split_cost: float

    def reweighed(self, factor: float) -> "Rules":
        """Return the same rules for a sample with so many times the total weight."""
        return replace(
            self,
            min_leaf_weight=self.min_leaf_weight * factor,
            min_gain=self.min_gain * factor,
            split_cost=self.split_cost * factor,
        )
