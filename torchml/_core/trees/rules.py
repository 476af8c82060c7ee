"""The rules that the grower follows."""

from dataclasses import dataclass, replace

import numpy as np

from torchml._core.trees.kernels import criterion
from torchml._core.trees.presort import SortedRows

UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class Rules:
    """The fields of the struct `Rules` in `grow/node.pxi`, plus those that Python prunes by.

    Gains and costs are in the grower's units, in which y is multiplied by `scale`.
    """

    pinball: bool
    levels: np.ndarray
    scale: float
    min_leaf: int
    min_split: int
    max_features: int
    random_thresholds: bool = False
    shuffle: bool = True
    max_depth: int = UNLIMITED
    min_leaf_weight: float = 0.0
    min_gain: float = 0.0
    max_leaves: int | None = None
    split_cost: float = 0.0
    # Whether the rows are sorted by y. Unsorted rows allow only the squared error of one output.
    ranked: bool = True
    free_only: bool = False  # whether to skip constrained features; only used if not `ranked`

    @classmethod
    def of(
        cls,
        sample: SortedRows,
        levels: tuple[float, ...] | None,
        min_leaf: int,
        feature_share: float = 1.0,
        random_thresholds: bool = False,
    ) -> "Rules":
        """Return the rules for the pinball loss at these levels, or else the squared error."""
        return cls(
            pinball=levels is not None,
            levels=np.sort(levels or [0.5]),
            scale=criterion.scale_for(max(sample.y.max(), -sample.y.min())),
            min_leaf=min_leaf,
            min_split=2 * min_leaf,
            max_features=max(1, int(feature_share * len(sample.features))),
            random_thresholds=random_thresholds,
        )

    def reweighed(self, factor: float) -> "Rules":
        """Return the same rules for a sample whose total weight is `factor` times as large."""
        return replace(
            self,
            min_leaf_weight=self.min_leaf_weight * factor,
            min_gain=self.min_gain * factor,
            split_cost=self.split_cost * factor,
        )
