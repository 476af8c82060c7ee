"""Trees whose quantiles are averaged, level by level.

A quantile forest pools the rows of its leaves and must then search them. Averaging only sums one
small table per leaf. That is quick, and lets each tree obey monotonic constraints.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from torchml import _predictor
from torchml._core.distributions import Distribution
from torchml._core.learner import ALL_ROWS
from torchml._core.memo import Memo
from torchml._core.robust import FENCED_TAIL, fences_of
from torchml._core.trees.forest import Forest
from torchml._core.validation.quantiles import COMMON_LEVELS

KNOTS = np.union1d(COMMON_LEVELS, [0, 0.35, 0.45, 0.55, 0.65, 1])
_PLACES = np.arange(len(KNOTS), dtype=float)


class Tabulated(Distribution):
    """Each row's quantiles (rows, KNOTS), with straight lines between them."""

    def __init__(self, table: np.ndarray) -> None:
        self.table, self.shape = table, (len(table),)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        places = np.interp(levels.reshape(-1, levels.shape[-1]), KNOTS, _PLACES)
        return _predictor.interpolate(self.table, places)


@dataclass(frozen=True, eq=False)
class AveragedTrees:
    """A forest with one output, which predicts the average of its trees' quantiles."""

    forest: Forest
    directions: np.ndarray  # of each feature's monotonic constraint
    _constrained: Memo = field(default_factory=Memo, init=False)

    def candidate(self, leaves: np.ndarray, size: int) -> Distribution:
        if size == ALL_ROWS:
            return self.forest.candidate(leaves, 0, size)
        if self.directions.any():
            table = self._constrained.recall(size, lambda: self._constrain(size))
            return Tabulated(_predictor.average_rows(leaves, table))
        return Tabulated(_predictor.average_rows(self.forest._stand_ins(leaves, size), self._table))

    @cached_property
    def _table(self) -> np.ndarray:
        """The quantiles (nodes, KNOTS), indexed by the node numbers of `Forest._stand_ins`."""
        forest, trees = self.forest, self.forest.trees
        y = forest.y[:, 0].take(trees.members)
        table = np.concatenate([trees.nodes.quantiles(y, w, KNOTS) for w in forest._weighings])
        # Outliers are clipped, since one in a single tree's node would be enough to move the
        # average.
        is_fenced, fences = np.minimum(KNOTS, 1 - KNOTS) >= FENCED_TAIL, fences_of(forest.y[:, 0])
        wild = np.flatnonzero((table[:, 0] < fences[0]) | (table[:, -1] > fences[1]))
        own, medians = table[wild], table[wild, len(KNOTS) // 2, None]
        fenced = own.clip(np.minimum(fences[0], medians), np.maximum(fences[1], medians))
        table[wild] = np.sort(np.where(is_fenced, fenced, own))
        return table

    def _constrain(self, size: int) -> np.ndarray:
        nodes = self.forest.trees.nodes
        table = self._table[self.forest._stand_ins(np.arange(len(nodes), dtype=np.int32), size)]
        return nodes.constrain(table, nodes.weigh(self.forest._weighings[-1]), self.directions)
