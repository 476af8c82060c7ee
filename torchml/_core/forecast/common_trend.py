"""The trend of a typical series, used for later rows of series that `fit` did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import LARGEST
from torchml._core.forecast.baseline import Baseline
from torchml._core.forecast.outlook import Outlook
from torchml._core.saved import fetch_within

STEEPEST_RATE = 100  # for each span of time, which keeps its exponential finite


@dataclass(frozen=True, eq=False)
class CommonTrend:
    """After h training spans, a value v becomes (v + offset) exp(rate h) - offset + slope h.

    A row of a new series is first predicted like any row with an unseen category, so as of the end
    of training. This trend then carries that prediction forward.
    """

    # (4, outputs, 1): offset, rate, slope, and a floor (0 if y is never negative).
    terms: np.ndarray

    @classmethod
    def of(cls, baselines: Sequence[Baseline], y: np.ndarray) -> "CommonTrend":
        """Take the median over the series in the baseline of each output."""
        terms = np.zeros((4, len(baselines), 1))
        for own, baseline in zip(terms.T[0], baselines, strict=True):
            slopes = baseline.trends[0].lines[:, 1]
            if baseline.offset is None:
                with np.errstate(over="ignore", invalid="ignore"):
                    own[2] = np.median(slopes * baseline.sizes)
            else:
                own[:2] = baseline.offset, np.median(slopes).clip(-STEEPEST_RATE, STEEPEST_RATE)
        terms[3, y.min(axis=0) < 0] = -LARGEST
        return cls(np.nan_to_num(terms))

    @np.errstate(over="ignore", invalid="ignore")
    def move(self, values: Any, X: Any, outlook: Outlook) -> Any:
        """Move values (rows, outputs, k). Those of rows within the training period stay."""
        offset, rate, slope, floor = self.terms
        ahead = outlook.trend_horizons(X[:, outlook.time])[:, None, None]
        moved = (values + offset) * np.exp(rate * ahead) - offset + slope * ahead
        moved = np.maximum(moved.clip(-LARGEST, LARGEST), np.minimum(values, floor))
        return np.where((ahead > 0) & (values >= -LARGEST) & (values <= LARGEST), moved, values)

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "CommonTrend":
        return cls(fetch_within(saved, "terms", (4, n_outputs, 1), -LARGEST, LARGEST))


class Carried(Distribution):
    """The distributions (rows, outputs) of rows with these features, moved by a common trend."""

    def __init__(self, inner: Distribution, trend: CommonTrend, X: Any, outlook: Outlook) -> None:
        self.inner, self.shape, self._arguments = inner, inner.shape, (X, outlook)
        self.trend = trend

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.trend.move(self.inner.quantiles(levels), *self._arguments)

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self.trend.move(self.inner.mean(low, high)[..., None], *self._arguments)[..., 0]

    def sample(self, uniform: np.ndarray) -> np.ndarray:
        return self.trend.move(self.inner.sample(uniform), *self._arguments)
