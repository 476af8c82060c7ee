"""Targets that many rows share. An interval that just misses one misses all those rows."""

from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions.calibrated import LARGEST
from torchml._core.robust import spread_of
from torchml._core.saved import fetch_within

COMMON_SHARE, FEWEST_ROWS = 0.03, 5
REACH = 0.15  # of the targets' typical distance from their median, or of the gap to the next tie


class Ties(NamedTuple):
    """The common tied targets of one output, and how far an interval may stretch to hold one."""

    values: np.ndarray  # rising
    reach: np.ndarray  # (1,)

    @classmethod
    def of(cls, y: np.ndarray) -> "Ties":
        values, counts = np.unique(y, return_counts=True)
        is_common = counts >= max(COMMON_SHARE * len(y), FEWEST_ROWS)
        # If every target is a common tie, a wider reach takes in no other targets, so it is not
        # capped.
        most = np.inf if is_common.all() and len(values) > 1 else spread_of(y)
        half = np.diff(values[is_common] / 2).min(initial=most)
        return cls(values[is_common], np.array([2 * REACH * half]))

    @np.errstate(over="ignore")
    def hold(self, bounds: np.ndarray) -> None:
        """Move ends (rows, 3) outward onto a tie that is within reach, in place."""
        low, high = bounds[:, 0], bounds[:, 2]
        for value in self.values.tolist():
            low[(low > value) & (low <= value + self.reach)] = value
            high[(high < value) & (high >= value - self.reach)] = value

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Ties":
        values = fetch_within(saved, "values", (None,), -LARGEST, LARGEST)
        return cls(values, fetch_within(saved, "reach", (1,), 0, LARGEST))
