"""All that a model of trees needs in order to predict, in one record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from torchml._core import Features
from torchml._core.distributions import Blockwise, Distribution
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import Learner
from torchml._core.trees.encoding import CategoryEncoding
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.in_sample import InSampleIntervals
from torchml._core.validation.intervals import HeldOutIntervals
from torchml._core.validation.novelty import NEW_FEATURES, Novelty

AnyLearner = TypeVar("AnyLearner", bound=Learner)


@dataclass(frozen=True, eq=False)
class Predictor(Generic[AnyLearner]):
    """A learner, with what comes before and after it. Methods take the schema's features."""

    encoding: CategoryEncoding
    learner: AnyLearner
    calibration: QuantileCalibration | None  # None for the plain quantiles of the leaves
    novelty: Novelty
    intervals: HeldOutIntervals | InSampleIntervals

    def locate(self, X: Features) -> Any:
        return self.learner.locate(self.encoding.apply(X))

    def distribution(self, X: Features, n_threads: int) -> Distribution:
        if X.shape[0] <= self.learner.rows_per_block // 8 or isinstance(self.learner, FittedTree):
            return self.learner.distribution(self.locate(X), self.calibration)
        return self.in_blocks(X.shape[0], lambda rows: self.locate(X[rows]), n_threads)

    def in_blocks(self, n_rows: int, locate: Callable[[slice], Any], n_threads: int) -> Blockwise:
        """Return the distribution of rows whose places are found a block at a time."""
        learner = self.learner
        return Blockwise(
            lambda rows: learner.distribution(locate(rows), self.calibration),
            (n_rows, learner.n_outputs),
            learner.rows_per_block,
            n_threads,
        )

    def bounds(self, X: Features, below: float, above: float, n_threads: int) -> np.ndarray:
        """Return the low end, the median and the high end (rows, outputs, 3)."""

        def of_kind(X: Features, kind: int) -> np.ndarray:
            if isinstance(self.intervals, InSampleIntervals):
                return self.intervals.bounds(self.locate(X), kind, below, above)
            return self.intervals.bounds(self.distribution(X, n_threads), kind, below, above)

        kinds = self.novelty.kinds(X)
        if kinds is None or len(kinds) < 2:
            return of_kind(X, NEW_FEATURES if kinds is None else int(kinds.sum()))
        found = np.empty((len(kinds), self.learner.n_outputs, 3))
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            rows = np.flatnonzero(kinds == kind)
            found[rows] = of_kind(X if len(rows) == len(kinds) else X[rows], kind)
        return found

    def feature_gains(self, levels: tuple[float, ...] | None) -> np.ndarray:
        """Return the gain of each feature, with those of the features that stand in for it."""
        gains = self.learner.feature_gains(levels, held_out=self.calibration is not None)
        sources = [feature for feature, _ in self.encoding.sources]
        return np.bincount([*range(len(gains) - len(sources)), *sources], gains)

    def export(self) -> dict[str, Any]:
        return {name: part and part.export() for name, part in vars(self).items()}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], kind: Any, category_counts: np.ndarray, n_outputs: int
    ) -> "Predictor[Any]":
        """Rebuild a predictor whose learner is of this kind."""
        encoding = CategoryEncoding.restore(saved["encoding"], category_counts)
        learner = kind.restore(saved["learner"], encoding.widen(category_counts), n_outputs)
        calibration = None
        if saved["calibration"] is not None:
            calibration = QuantileCalibration.restore(saved["calibration"], n_outputs)
        novelty = Novelty.restore(saved["novelty"], category_counts)
        intervals: HeldOutIntervals | InSampleIntervals
        if kind is FittedTree and "concentration" in saved["intervals"]:
            intervals = InSampleIntervals.restore(saved["intervals"], learner, novelty.unseen_sets)
        else:
            intervals = HeldOutIntervals.restore(saved["intervals"], novelty.n_kinds, n_outputs)
        return cls(encoding, learner, calibration, novelty, intervals)


def plain_level(levels: tuple[float, ...] | None) -> float | None:
    """Return the level that `predict` gives unless asked for others; None for the mean."""
    return None if levels is None else levels[0] if len(levels) == 1 else 0.5
