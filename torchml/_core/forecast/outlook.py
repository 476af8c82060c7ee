"""What any model keeps in order to calibrate its predictions for later rows."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np

from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import LARGEST
from torchml._core.forecast.ladder import Ladder
from torchml._core.forecast.support import Support
from torchml._core.forecast.tracker import Tracker
from torchml._core.saved import HUGE, fetch, fetch_within

# Which predictions the outlook adjusts: only intervals, also quantiles, or also the plain mean.
Reach = Literal["intervals", "quantiles", "means"]

# The levels of a ladder. A forecast's extreme quantiles are unreliable, so it has fewer levels than
# a model whose own calibration is trusted.
FORWARD_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
TRUSTED_LEVELS = np.array([0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999])
MOST_TREND_SPANS = 2  # trends are extrapolated for at most this many training spans
MOST_SPANS = 1e6  # horizons stop here, which keeps infinite times finite


@dataclass(frozen=True, eq=False)
class Outlook:
    """The end of the training period, and the calibration of predictions for rows after it.

    It reads each row's quantiles as a `Ladder`, and its `Tracker` records where targets fell on
    their ladders.
    """

    time: int | None  # the index of the time feature; without one, every row counts as later
    end: float  # the last training time
    span: float  # the length of the training period, which is the unit of horizons
    # Whether the tracker was initialised from forward folds, or else from the model's calibration.
    is_measured: bool
    reach: Reach
    is_rigid: bool  # this and `least_slope` are arguments of `Ladder.of`
    least_slope: np.ndarray  # (outputs,)
    growth: np.ndarray  # (outputs,): errors grow as √(1 + growth * horizon)
    support: Support
    tracker: Tracker

    @property
    def levels(self) -> np.ndarray:
        return FORWARD_LEVELS if self.is_measured else TRUSTED_LEVELS

    def horizons(self, times: np.ndarray) -> np.ndarray:
        return horizons(times.astype(np.float64, copy=False), self.end, self.span)

    def trend_horizons(self, times: np.ndarray) -> np.ndarray:
        """Return the horizons of these times, capped where trends stop being extrapolated."""
        return np.minimum(self.horizons(times), MOST_TREND_SPANS)

    def distribution(self, table: np.ndarray, times: np.ndarray | None) -> "Tracked":
        """Calibrate the quantiles (rows, outputs, levels) of rows with these times."""
        return Tracked(self, self._ladder(table), self._stretch(times))

    def update(self, table: np.ndarray, times: np.ndarray | None, y: np.ndarray) -> "Outlook":
        support = self.support.including(y)
        positions = self._ladder(table).positions(*support.cells(y), self.tracker.count)
        tracker = self.tracker.update(positions / self._stretch(times)[..., 0])
        return replace(self, support=support, tracker=tracker)

    def _ladder(self, table: np.ndarray) -> Ladder:
        return Ladder.of(self.levels, table, self.least_slope, self.is_rigid)

    def _stretch(self, times: np.ndarray | None) -> np.ndarray:
        if times is None or not self.growth.any():
            return np.ones((1, 1, 1))
        return np.sqrt(1 + self.horizons(times)[:, None] * self.growth)[..., None]

    def export(self) -> dict[str, Any]:
        saved = {field.name: getattr(self, field.name) for field in fields(self)}
        return saved | {"support": self.support._asdict(), "tracker": self.tracker.export()}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_columns: int, n_outputs: int) -> "Outlook":
        time, reach = fetch(saved, "time", int | None), saved["reach"]
        end, span = (fetch(saved, name, float) for name in ("end", "span"))
        is_sound = 0 <= (time or 0) < n_columns and np.isfinite(end) and 0 < span < np.inf
        if not (is_sound and reach in get_args(Reach)):
            raise ValueError("the time column is out of range")
        return cls(
            time,
            end,
            span,
            fetch(saved, "is_measured", bool),
            reach,
            fetch(saved, "is_rigid", bool),
            fetch_within(saved, "least_slope", (n_outputs,), 0, LARGEST),
            fetch_within(saved, "growth", (n_outputs,), 0, HUGE),
            Support.restore(saved["support"], n_outputs),
            Tracker.restore(saved["tracker"], n_outputs),
        )


@np.errstate(over="ignore")
def horizons(times: np.ndarray, end: float, span: float) -> np.ndarray:
    """Return how many spans after the end these times are."""
    return np.minimum((times / 2 - end / 2) / span * 2, MOST_SPANS)


def span_of(times: np.ndarray) -> float:
    return min(float(times.max()) - float(times.min()), LARGEST) or 1.0


class Tracked(Distribution):
    """The distributions (rows, outputs) of later rows."""

    def __init__(self, outlook: Outlook, ladder: Ladder, stretch: np.ndarray) -> None:
        self.outlook, self.ladder, self.stretch = outlook, ladder, stretch
        self.shape = ladder.table.shape[:-1]

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        found = self.ladder.values(self.outlook.tracker.positions(levels) * self.stretch)
        return self.outlook.support.snap(found)

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        is_joint, tracker = self.shape[1] > 1, self.outlook.tracker
        return self.quantiles(tracker.joint_levels(uniform[:, 0]) if is_joint else uniform)

    def bounds(self, below: float, above: float) -> np.ndarray:
        """Return the low end, the median and the high end (rows, outputs, 3)."""
        if self.outlook.reach != "intervals":
            return self.quantiles(np.array([below, 0.5, 1 - above]))
        # The median is not adjusted, and the interval must contain it. If one side then excludes
        # too few rows, the other side excludes more.
        lows, missed = np.full(self.shape[1], below), below + above
        if below and above:
            under = self.outlook.tracker.shares_below(0.0)
            lows = np.minimum(np.maximum(lows, under - 1 + missed), under).clip(0, missed)
        found = self.quantiles(np.stack([lows, lows, 1 - missed + lows], axis=1)[None])
        found[..., 1] = median = self.ladder.table[..., len(self.ladder.rungs) // 2]
        if below and above:
            found[..., 0], found[..., 2] = found[..., :2].min(-1), np.maximum(found[..., 2], median)
        return found
