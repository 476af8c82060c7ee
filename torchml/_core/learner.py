"""What a tree, a forest and a stack of forests have in common."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.distributions import Distribution, Stacked
from torchml._core.distributions.calibrated import QuantileCalibration

# Two node sizes with a meaning of their own: the leaves as they were grown, and all the rows.
LEAVES, ALL_ROWS = 1, 2**31


class Learner(ABC):
    """A fitted tree, forest or stack, which can predict from its leaves or from larger nodes."""

    # How far, in levels, the steps of a distribution may move when other rows are fitted.
    step_drift = 0.005
    # Whether a repeated row's interval is widened to hold a tied target from `of_targets`.
    looks_up_ties = False

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    @abstractmethod
    def rows_per_block(self) -> int:
        """How many rows to predict at a time."""

    @abstractmethod
    def locate(self, X: Features) -> Any:
        """Return where these rows fall, in whatever form the other methods take as `places`."""

    @abstractmethod
    def candidate(self, places: Any, output: int, size: int) -> Distribution:
        """Return the distribution (rows,) that nodes of this size give. See `Nodes.stand_ins`."""

    def distribution(self, places: Any, calibration: QuantileCalibration | None) -> Distribution:
        """Return the distribution (rows, outputs): the calibrated one, or that of the leaves."""
        if calibration is not None:
            return calibration.apply(partial(self.candidate, places))
        return Stacked([self.candidate(places, i, LEAVES) for i in range(self.n_outputs)])

    def of_targets(self, places: Any) -> Distribution:
        """Return a distribution (rows, outputs) over the training targets themselves."""
        return self.distribution(places, None)

    @property
    @abstractmethod
    def feature_gains(self) -> np.ndarray:
        """How much the splits on each feature lowered the loss."""

    @abstractmethod
    def export(self) -> dict[str, Any]: ...
