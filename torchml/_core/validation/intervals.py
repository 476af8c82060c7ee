"""Calibrate intervals on held-out rows that are new in the same way as the row predicted.

A row's score, on each side, says how far out it fell: minus the predicted share at or beyond it,
or, past all the predicted values, its distance from the last. An interval's end is where the
score is exceeded by just the share of rows asked for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.memo import Memo
from torchml._core.saved import HUGE, fetch, fetch_within
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import MOST_HELD_OUT, Fold, cross_validation_folds
from torchml._core.validation.novelty import (
    NEW_FEATURES,
    REPEATED_FEATURES,
    Novelty,
    category_keys,
    first_with_same_features,
)
from torchml._core.validation.ranks import RankedScores
from torchml._core.validation.trials import HeldOut, Trial

ENOUGH_ROWS = 1000  # to calibrate one kind of row
# A share is scored this much too small, so that its level falls beside a step and not on it.
OFF_THE_STEP = 3e-10


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores (2, outputs, rows) of one kind of row, low side then high."""

    values: np.ndarray
    weights: np.ndarray | None  # in the same shape
    count: float  # the effective number of independent rows

    @cached_property
    def _ranked(self) -> RankedScores:
        return RankedScores.of(self.values, self.weights, self.count)

    def bounds(self, below: float, above: float) -> np.ndarray:
        """Return the scores (outputs, 2) that new rows exceed this often on each side."""
        return np.stack([self._ranked.bounds(below)[0], self._ranked.bounds(above)[1]], axis=1)

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Scores":
        values = fetch_within(saved, "values", (2, n_outputs, None), -1, np.inf)
        weights = saved["weights"]
        if weights is not None:
            weights = fetch_within(saved, "weights", values.shape, 0, HUGE)
        if not 0 <= (count := fetch(saved, "count", float)) < HUGE:
            raise ValueError("the number of calibration rows is out of range")
        return cls(values, weights, count)


class Ends(NamedTuple):
    levels: np.ndarray  # (1, outputs, 3): of the low end, the median and the high end
    beyond: np.ndarray  # (outputs, 3): what to add to those quantiles


@dataclass(frozen=True, eq=False)
class HeldOutIntervals:
    """Scores for each kind of row in `Novelty`."""

    scores: list[Scores]
    _ends: Memo = field(default_factory=Memo, init=False)

    def bounds(
        self, distribution: Distribution, kind: int, below: float, above: float
    ) -> np.ndarray:
        """Return the low end, the median and the high end (rows, outputs, 3)."""
        key = kind, below, above
        levels, beyond = self._ends.recall(key, lambda: self._find_ends(*key))
        with np.errstate(over="ignore"):
            found = distribution.quantiles(levels) + beyond
        found[..., ::2].sort()
        return found

    def _find_ends(self, kind: int, below: float, above: float) -> Ends:
        bounds = self.scores[kind].bounds(below, above)
        if kind == REPEATED_FEATURES:  # where repeats are few, rows that are newer stand in
            bounds = np.where(
                bounds < np.inf, bounds, self.scores[NEW_FEATURES].bounds(below, above)
            )
        low, high = bounds.T
        levels = np.stack([-low, np.full(len(low), 0.5), 1 + high], axis=1).clip(0, 1)
        return Ends(
            levels[None], np.stack([-low.clip(0), np.zeros(len(low)), high.clip(0)], axis=1)
        )

    def export(self) -> dict[str, Any]:
        names = ("values", "weights", "count")
        return {"scores": [{name: getattr(kind, name) for name in names} for kind in self.scores]}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_kinds: int, n_outputs: int) -> "HeldOutIntervals":
        scores = [Scores.restore(kind, n_outputs) for kind in saved["scores"]]
        if len(scores) != n_kinds:
            raise ValueError("a kind of row lacks its calibration")
        return cls(scores)


def calibrate_intervals(
    table: TrainingRows,
    trials: Sequence[Trial],
    run_trials: Callable[[list[Fold]], Sequence[Trial]],
    calibration: QuantileCalibration | None,
    digests: np.ndarray,
    random: np.random.Generator,
) -> tuple[Novelty, HeldOutIntervals]:
    """Score each kind of row on the trials, and run further ones if they lack new features."""
    # A row of a new cluster is new whatever its features.
    novelty = Novelty.of(table, digests if table.clusters is None else None)
    new = HeldOut.of(table, trials)
    repeated = HeldOut(table, [])
    if len(novelty.repeated):
        rows, keys = table.weighted, np.zeros(len(table.y), np.intp)
        keys[rows] = np.unique(first_with_same_features(digests, rows), return_inverse=True)[1]
        repeated = new.where(lambda trial: trial.times_fitted(keys) > 0)
        if len(new) - len(repeated) >= min(ENOUGH_ROWS, len(new) / 2):
            new = new.where(lambda trial: trial.times_fitted(keys) == 0)
        elif folds := cross_validation_folds(rows, keys[rows], ENOUGH_ROWS, random):
            new = HeldOut.of(table, run_trials(folds))
    unseen = []
    for features in novelty.unseen_sets:
        count = max(MOST_HELD_OUT // len(novelty.unseen_sets), ENOUGH_ROWS // 2)
        unseen.append(replace(new.at_most(count, random), unseen=features))
    known = new
    for feature in novelty.seen:
        keys = category_keys(table.X[:, feature])
        known = known.where(lambda trial, keys=keys: trial.times_fitted(keys) > 0)  # type: ignore[misc]
    # If nearly every row has an unseen category, those rows are all there is to go by.
    known = known if len(known) >= min(ENOUGH_ROWS, len(new) / 4) else new
    kinds = [known.at_most(MOST_HELD_OUT, random), repeated.at_most(MOST_HELD_OUT, random), *unseen]
    return novelty, HeldOutIntervals([_score(kind, calibration) for kind in kinds])


def _score(held_out: HeldOut, calibration: QuantileCalibration | None) -> Scores:
    y = held_out.table.y
    if not len(held_out):
        return Scores(np.empty((2, y.shape[1], 0)), None, 0.0)
    up_to, from_on, least, most = held_out.map(
        lambda learner, places, rows: learner.distribution(places, calibration).locate(y[rows])
    ).T
    y = y[held_out.rows].T
    with np.errstate(over="ignore"):
        low = np.where(least > y, least - y, np.minimum(OFF_THE_STEP - up_to, 0))
        high = np.where(most < y, y - most, np.minimum(OFF_THE_STEP - from_on, 0))
    values = np.stack([low, high])
    weights = (
        None if held_out.table.weights is None else np.tile(held_out.shares, (*values.shape[:2], 1))
    )
    return Scores(values, weights, held_out.count)
