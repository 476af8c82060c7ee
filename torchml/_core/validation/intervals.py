"""Calibrate intervals on held-out rows that are new in the same way as the row predicted.

On each side, a row's score says how far out its target fell. It is minus the predicted probability
at or beyond the target. If the target is past all the predicted values, it is the distance from the
last one. An interval ends at the score that the requested share of rows exceeds.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.memo import Memo
from torchml._core.saved import HUGE, fetch, fetch_within
from torchml._core.validation.novelty import (
    NEW_FEATURES,
    REPEATED_FEATURES,
)
from torchml._core.validation.ranks import RankedScores
from torchml._core.validation.trials import HeldOut

# Shares are reduced by this much, so that a level never falls exactly on a step of the CDF.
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
        if kind == REPEATED_FEATURES:  # if repeats are too few, the scores of new rows are used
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


def score_rows(held_out: HeldOut, calibration: QuantileCalibration | None) -> Scores:
    """Find how far out held-out rows fell in their distributions."""
    y = held_out.table.y
    if not len(held_out):
        return Scores(np.empty((2, y.shape[1], 0)), None, 0.0)
    up_to, from_on, least, most = held_out.map(
        lambda learner, places, rows: learner.distribution(places, calibration).locate(y[rows])
    ).T
    y = y[held_out.rows].T
    # A tied target is scored inside its step of the CDF, since the final fit may move the edge.
    drift = held_out.parts[0][0].learner.step_drift
    inside = ((up_to + from_on - 1) / 2).clip(OFF_THE_STEP, drift)
    with np.errstate(over="ignore"):
        low = np.where(least > y, least - y, np.minimum(inside - up_to, 0))
        high = np.where(most < y, y - most, np.minimum(inside - from_on, 0))
    values = np.stack([low, high])
    is_even = held_out.table.weights is None and held_out.clusters is None
    weights = None if is_even else np.tile(held_out.shares, (*values.shape[:2], 1))
    return Scores(values, weights, held_out.count)
