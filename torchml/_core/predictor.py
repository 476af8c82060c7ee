"""All that a model of trees needs in order to predict, in one record."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from torchml._core import Features
from torchml._core.distributions import Blockwise, Distribution, Grouped
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.forecast.common_trend import CommonTrend
from torchml._core.forecast.forecaster import AsOf, Forecaster
from torchml._core.forecast.outlook import FORWARD_LEVELS, Reach
from torchml._core.learner import Learner
from torchml._core.memo import Memo
from torchml._core.saved import fetch
from torchml._core.trees.encoding import NO_ENCODING, CategoryEncoding
from torchml._core.trees.forest import Forest
from torchml._core.trees.importance import out_of_bag_gains
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.in_sample import InSampleIntervals
from torchml._core.validation.intervals import HeldOutIntervals
from torchml._core.validation.novelty import (
    NEW_FEATURES,
    REPEATED_FEATURES,
    UNSEEN_CATEGORY,
    Novelty,
)
from torchml._core.validation.ties import Ties

AnyLearner = TypeVar("AnyLearner", bound=Learner)

# If one target fills the levels between these two, a repeated row's interval is made to hold it.
TIED_LEVELS = np.array([0.4, 0.6])


class WithoutIds(NamedTuple):
    """A learner that ignores one column of IDs. It takes features that are not encoded."""

    feature: int
    learner: Learner


@dataclass(frozen=True, eq=False)
class Predictor(Generic[AnyLearner]):
    """A learner with its category encoding and calibrations. Methods take unencoded features."""

    encoding: CategoryEncoding
    learner: AnyLearner
    # One for each kind of row in `Novelty`. A kind that is not listed uses that of kind 0. If there
    # are none, the quantiles come uncalibrated from the leaves.
    calibrations: dict[int, QuantileCalibration]
    novelty: Novelty
    intervals: HeldOutIntervals | InSampleIntervals
    # How rows that are later than all training rows are predicted, if not like any others.
    as_of: AsOf | None = None
    forecaster: Forecaster | None = None
    # For each output, if the learner's quantiles are not training targets.
    ties: tuple[Ties, ...] = ()
    common_trend: CommonTrend | None = None  # if the forecaster tells series apart
    without_ids: WithoutIds | None = None  # predicts the rows that have a new ID
    _gains: Memo = field(default_factory=Memo, init=False)

    @property
    def calibration(self) -> QuantileCalibration | None:
        """The calibration of an ordinary row, or None if the model is not tuned."""
        return self.calibrations.get(0)

    @property
    def reach(self) -> Reach:
        """What an outlook may adjust. An untuned model keeps its exact quantiles and means."""
        return "means" if self.calibrations else "intervals"

    @property
    def is_constrained(self) -> bool:
        learner: Learner = self.learner
        is_old_tree = isinstance(learner, FittedTree) and learner.is_constrained  # of format 1
        return is_old_tree or bool(self.novelty.ignored.any())

    def locate(self, X: Features) -> Any:
        return self.learner.locate(self.encoding.apply(X))

    def has_new_ids(self, kind: int) -> bool:
        """Whether `without_ids` predicts this kind of row."""
        if self.without_ids is None or kind < UNSEEN_CATEGORY:
            return False
        return self.without_ids.feature in self.novelty.unseen_sets[kind - UNSEEN_CATEGORY]

    def distribution(self, X: Features, n_threads: int) -> Distribution:
        if len(self.calibrations) < 2:
            return self._of_kind(X, NEW_FEATURES, n_threads)
        kinds = self.novelty.kinds(X, look_for_repeats=False)
        groups = [
            (rows, self._of_kind(own, kind, n_threads)) for rows, own, kind in _by_kind(X, kinds)
        ]
        return groups[0][1] if len(groups) == 1 else Grouped(groups)

    def in_blocks(
        self, n_rows: int, locate: Callable[[slice], Any], n_threads: int, kind: int = NEW_FEATURES
    ) -> Blockwise:
        """Return the distribution of rows whose places are found a block at a time."""
        learner, calibration = self.learner, self.calibrations.get(kind, self.calibration)
        return Blockwise(
            lambda rows: learner.distribution(locate(rows), calibration),
            (n_rows, learner.n_outputs),
            learner.rows_per_block,
            n_threads,
        )

    def bounds(self, X: Features, below: float, above: float, n_threads: int) -> np.ndarray:
        """Return the low end, the median and the high end (rows, outputs, 3)."""

        def of_kind(X: Features, kind: int) -> np.ndarray:
            if isinstance(self.intervals, InSampleIntervals):
                return self.intervals.bounds(self.locate(X), kind, below, above)
            found = self.intervals.bounds(self._of_kind(X, kind, n_threads), kind, below, above)
            for output, ties in enumerate(self.ties):
                ties.hold(found[:, output])
            if kind == REPEATED_FEATURES and self.learner.looks_up_ties:
                tied = self._tied_targets(X, n_threads)
                if below <= TIED_LEVELS[0]:
                    found[..., 0] = np.fmin(found[..., 0], tied)
                if above <= 1 - TIED_LEVELS[1]:
                    found[..., 2] = np.fmax(found[..., 2], tied)
            return found

        groups = _by_kind(X, self.novelty.kinds(X))
        if len(groups) == 1:
            return of_kind(X, groups[0][2])
        found = np.empty((X.shape[0], self.learner.n_outputs, 3))
        for rows, own, kind in groups:
            found[rows] = of_kind(own, kind)
        return found

    def later_quantiles(self, X: np.ndarray, horizons: np.ndarray, n_threads: int) -> np.ndarray:
        """Return later rows' quantiles (rows, outputs, levels), for an outlook to calibrate."""
        if self.forecaster is not None:
            return self.forecaster.quantiles(X, horizons, n_threads)
        X = X if self.as_of is None else self.as_of.apply(X)
        return self.distribution(X, n_threads).quantiles(FORWARD_LEVELS)

    def _tied_targets(self, X: Features, n_threads: int) -> np.ndarray:
        """Return the target (rows, outputs) that fills the middle of the distribution, or NaN."""
        learner = self.learner
        ends = Blockwise(
            lambda rows: learner.of_targets(self.locate(X[rows])),
            (X.shape[0], learner.n_outputs),
            learner.rows_per_block,
            n_threads,
        ).quantiles(TIED_LEVELS)
        return np.where(ends[..., 0] == ends[..., 1], ends[..., 0], np.nan)

    @cached_property
    def _for_new_ids(self) -> "Predictor[Any]":
        learner: Any = self.without_ids and self.without_ids.learner
        return replace(self, encoding=NO_ENCODING, learner=learner, without_ids=None)

    def _of_kind(self, X: Features, kind: int, n_threads: int) -> Distribution:
        if self.without_ids is not None and self.has_new_ids(kind):
            return self._for_new_ids._of_kind(X, kind, n_threads)
        if X.shape[0] <= self.learner.rows_per_block // 8 or isinstance(self.learner, FittedTree):
            return self.learner.distribution(
                self.locate(X), self.calibrations.get(kind, self.calibration)
            )
        return self.in_blocks(X.shape[0], lambda rows: self.locate(X[rows]), n_threads, kind)

    def feature_gains(self, levels: tuple[float, ...] | None) -> np.ndarray:
        """Return the gain of each feature, including the gains of its category statistics."""
        learner: Learner = self.learner
        gains = learner.feature_gains
        # A tuned forest is never pruned, so only held-out rows can tell its noise from its signal.
        if self.calibrations and isinstance(learner, Forest) and len(learner.trees.out_of_bag):
            gains = self._gains.recall(levels, partial(out_of_bag_gains, learner, levels))
        if not (sources := [feature for feature, _ in self.encoding.sources]):
            return gains
        return np.bincount([*range(len(gains) - len(sources)), *sources], gains)

    def export(self) -> dict[str, Any]:
        parts = ("encoding", "learner", "novelty", "intervals")
        calibrations = {str(kind): part.export() for kind, part in self.calibrations.items()}
        return {name: getattr(self, name).export() for name in parts} | {
            "calibrations": calibrations,
            "ties": [ties._asdict() for ties in self.ties],
            "as_of": self.as_of and self.as_of._asdict(),
            "forecaster": self.forecaster and self.forecaster.export(),
            "without_ids": self.without_ids
            and {"feature": self.without_ids.feature, "learner": self.without_ids.learner.export()},
            "common_trend": self.common_trend and {"terms": self.common_trend.terms},
        }

    @classmethod
    def restore(
        cls, saved: dict[str, Any], kind: Any, category_counts: np.ndarray, n_outputs: int
    ) -> "Predictor[Any]":
        """Rebuild a predictor whose learner is of this kind."""
        encoding = CategoryEncoding.restore(saved["encoding"], category_counts)
        learner = kind.restore(saved["learner"], encoding.widen(category_counts), n_outputs)
        calibrations = {
            int(key): QuantileCalibration.restore(part, n_outputs)
            for key, part in saved["calibrations"].items()
        }
        novelty = Novelty.restore(saved["novelty"], category_counts)
        intervals: HeldOutIntervals | InSampleIntervals
        if kind is FittedTree and "concentration" in saved["intervals"]:
            intervals = InSampleIntervals.restore(saved["intervals"], learner, novelty.unseen_sets)
        else:
            intervals = HeldOutIntervals.restore(saved["intervals"], novelty.n_kinds, n_outputs)
        as_of, forecaster = saved["as_of"], saved["forecaster"]
        if as_of is not None:
            as_of = AsOf.restore(as_of, len(category_counts))
        if forecaster is not None:
            forecaster = Forecaster.restore(forecaster, kind, category_counts, n_outputs)
        if len(ties := tuple(map(Ties.restore, saved["ties"]))) > n_outputs:
            raise ValueError("there are ties for more outputs than the model has")
        trend = saved["common_trend"]
        trend = None if trend is None else CommonTrend.restore(trend, n_outputs)
        if (without_ids := saved["without_ids"]) is not None:
            second = kind.restore(without_ids["learner"], category_counts, n_outputs)
            without_ids = WithoutIds(fetch(without_ids, "feature", int), second)
        parts = encoding, learner, calibrations, novelty, intervals
        return cls(*parts, as_of, forecaster, ties, trend, without_ids)


def _by_kind(X: Features, kinds: np.ndarray | None) -> list[tuple[Any, Features, int]]:
    """Return the rows of each kind that there is, their features, and the kind."""
    present = [] if kinds is None else np.flatnonzero(np.bincount(kinds)).tolist()
    if len(present) < 2:
        return [(slice(None), X, present[0] if present else NEW_FEATURES)]
    return [(rows := np.flatnonzero(kinds == kind), X[rows], kind) for kind in present]


def plain_level(levels: tuple[float, ...] | None) -> float | None:
    """Return the level that `predict` gives unless asked for others; None for the mean."""
    return None if levels is None else levels[0] if len(levels) == 1 else 0.5
