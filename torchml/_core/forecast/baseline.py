"""The scale, level and trend of each series, which trees cannot extrapolate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions.calibrated import LARGEST
from torchml._core.forecast.series import Series, fetch_features
from torchml._core.saved import HUGE, fetch, fetch_within


class Trends(NamedTuple):
    """A straight line for each series, from the end of the training rows on."""

    series: Series
    lines: np.ndarray  # (series, 2): the level, and the slope per training span

    def at(self, numbers: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        level, slope = self.lines[numbers].T
        return np.where(numbers < 0, 0, level + slope * horizons)

    def export(self) -> dict[str, Any]:
        return self.series.export() | {"lines": self.lines}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "Trends":
        series = Series.restore(saved, n_features)
        return cls(series, fetch_within(saved, "lines", (len(series), 2), -HUGE, HUGE))


class LinearTerms(NamedTuple):
    """A weighted sum of features, which can extrapolate a feature such as a lagged target."""

    features: np.ndarray
    # (4, features): the low and high clipping limits, the fill for missing values, the coefficient
    terms: np.ndarray

    def at(self, X: np.ndarray) -> np.ndarray:
        (low, high, usual, coefficients), values = self.terms, X[:, self.features]
        values = np.where(np.isnan(values), usual, values.clip(low, high))
        # Not a matrix product, whose rounding depends on which other rows are there.
        return np.ascontiguousarray((values - usual) * coefficients).sum(axis=1)

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "LinearTerms":
        features = fetch_features(saved, n_features)
        return cls(features, fetch_within(saved, "terms", (4, len(features)), -1e150, 1e150))


NO_TERMS = LinearTerms(np.empty(0, np.int64), np.empty((4, 0)))


@dataclass(frozen=True, eq=False)
class Baseline:
    """Converts a learner's prediction back to the scale of the target.

    Let u be that prediction plus the trends. The target is `linear + size * u`, or `size * exp(u) -
    offset` if the trends are multiplicative.
    """

    trends: list[Trends]  # of the series, and then of any other sets of rows that drift apart
    sizes: np.ndarray  # of each series
    linear: LinearTerms
    offset: float | None  # None unless the trends are multiplicative

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, X: np.ndarray, horizons: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Return targets (rows, k), for rows of known series."""
        numbers = [trends.series.find(X) for trends in self.trends]
        level = sum(t.at(own, horizons) for t, own in zip(self.trends, numbers, strict=True))
        u, sizes = rest + np.reshape(level, (-1, 1)), self.sizes[numbers[0], None]
        if self.offset is not None:
            return np.minimum(sizes * np.exp(u) - self.offset, LARGEST)
        return np.nan_to_num(sizes * u + self.linear.at(X)[:, None])

    def export(self) -> dict[str, Any]:
        trends = [trends.export() for trends in self.trends]
        return {**vars(self), "trends": trends, "linear": self.linear._asdict()}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "Baseline":
        trends = [Trends.restore(own, n_features) for own in saved["trends"]]
        sizes = fetch_within(saved, "sizes", (len(trends[0].series),), 5e-324, LARGEST)
        if not 0 <= ((offset := fetch(saved, "offset", float | None)) or 0) < np.inf:
            raise ValueError("the offset of a forecast is out of range")
        return cls(trends, sizes, LinearTerms.restore(saved["linear"], n_features), offset)
