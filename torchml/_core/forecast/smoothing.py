"""Estimate the level and the slope of each series by exponential smoothing.

The half-lives, and whether to have a slope, are chosen by forecasting from earlier origins.
"""

from typing import NamedTuple

import numpy as np

from torchml._core.validation.folds import at_most

# Half-lives are shares of the history's length. None means no slope.
LEVEL_HALF_LIVES = (np.inf, 0.25, 0.1, 0.04, 0.015, 0.005)
SLOPE_HALF_LIVES = (None, np.inf, 0.2, 0.06)
CANDIDATES = np.array(
    [
        (i, j)
        for j, of_slope in enumerate(SLOPE_HALF_LIVES)
        for i, of_level in enumerate(LEVEL_HALF_LIVES)
        if of_level <= (of_slope or np.inf)
    ]
)
N_PICKS = 6  # candidates that are averaged, repeats allowed
ORIGINS, HORIZON = np.linspace(0.4, 0.95, 12), 0.12
LAST_ORIGINS = np.array([8, 5, 3, 2, 0])  # periods from the end, so that a late shift is seen
MOST_PERIODS, MOST_CELLS, JUDGING_CELLS = 256, 2**20, 4000
SLOPE_PRIOR = 0.03  # shrinks the slopes of series that have less data than average towards zero


class Smooth(NamedTuple):
    fitted: np.ndarray  # for each row, from the periods around its own
    level: np.ndarray  # of each series, at time 0
    slope: np.ndarray


class Panel:
    """Rows gathered into cells (periods, series). Times end at 0, and span 1."""

    def __init__(self, times: np.ndarray, series: np.ndarray, weights: np.ndarray) -> None:
        distinct, ranks = np.unique(times, return_inverse=True)
        n_series = series.max() + 1
        n_periods = min(len(distinct), MOST_PERIODS, max(MOST_CELLS // n_series, 16))
        periods = ranks * n_periods // len(distinct)
        self.shape, self.cells = (n_periods, n_series), periods * n_series + series
        self.weights, self.counts = weights, self._add_up(weights)
        self.times = np.bincount(periods, weights * times) / self.counts.sum(axis=1)
        spread = (ORIGINS * (n_periods - 1)).astype(int)
        origins = np.union1d(spread, (n_periods - 1 - LAST_ORIGINS).clip(spread[0]))
        self.age = origins[:, None] - np.arange(n_periods)
        self.lag = self.times - self.times[origins, None]

    def line(self, values: np.ndarray) -> np.ndarray:
        """Return each row's fitted value on a straight line through its series."""
        sums = self._without_accidents(values)
        return self._line(sums, self._slope(sums, np.inf)[-1]).take(self.cells)

    def smooth(self, values: np.ndarray, may_vanish: bool = False) -> Smooth:
        """Follow each series. With `may_vanish`, a level of zero is a candidate too."""
        sums = self._without_accidents(values)
        slopes = np.array([self._slope(sums, half_life) for half_life in SLOPE_HALF_LIVES])
        lags, means = np.array([self._moments(sums, h)[2:] for h in LEVEL_HALF_LIVES]).swapaxes(
            0, 1
        )
        of_level, of_slope = CANDIDATES.T
        levels = means[of_level] - slopes[of_slope] * lags[of_level]
        shares = self._choose(sums, levels, slopes[of_slope], may_vanish)
        slope = shares @ slopes[of_slope, -1]
        line = self._line(sums, slopes[1, -1] * shares[of_slope > 0].sum() / (shares.sum() or 1))
        fitted, rest = line * shares.sum(), sums - self.counts * line
        distances = np.abs(np.subtract.outer(*[np.arange(len(sums))] * 2))
        for half_life, share in zip(LEVEL_HALF_LIVES, np.bincount(of_level, shares), strict=True):
            if share:
                kernel = np.append(0, self._decay(half_life)[1:]).take(distances)
                fitted += share * (kernel @ rest) / (kernel @ self.counts + 1e-300)
        return Smooth(
            fitted.take(self.cells), shares @ levels[:, -1] - slope * self.times[-1], slope
        )

    def _add_up(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def _without_accidents(self, values: np.ndarray) -> np.ndarray:
        """Return the sums of cells, with each isolated spike replaced by a running median of 3."""
        sums = self._add_up(self.weights * values)
        series, periods = np.nonzero(self.counts.T)
        counts = self.counts[periods, series]
        means, sizes = sums[periods, series] / counts, np.bincount(series)
        last = sizes.cumsum()[series] - 1
        first = last + 1 - sizes[series]
        middle = np.maximum(np.minimum(np.arange(len(means)), last - 1), first + 1)
        a, b, c = (means[(middle + step).clip(first, last)] for step in (-1, 0, 1))
        median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        usual = np.quantile(np.abs(b - a), 0.9)
        is_accident = (np.abs(means - median) > 2.5 * usual) & (sizes[series] > 2)
        sums[periods, series] = counts * np.where(is_accident, median, means)
        return sums

    def _decay(self, half_life: float) -> np.ndarray:
        """Return the weight of a period by its age. It is never 0, so old series keep a level."""
        n_periods = self.shape[0]
        return 2.0 ** (-np.arange(n_periods) / max(half_life * n_periods, 0.5)) + 1e-12

    def _moments(self, sums: np.ndarray, half_life: float) -> tuple[np.ndarray, ...]:
        """Return for each origin the periods' weights, and each series' weight, lag and mean."""
        weights = (self.age >= 0) * self._decay(half_life).take(self.age, mode="clip")
        total = (weights @ self.counts).clip(1e-300)
        return weights, total, (weights * self.lag) @ self.counts / total, weights @ sums / total

    def _slope(self, sums: np.ndarray, half_life: float | None) -> np.ndarray:
        if half_life is None:
            return np.zeros((len(self.age), self.shape[1]))
        weights, total, lag, mean = self._moments(sums, half_life)
        spread = ((weights * self.lag**2) @ self.counts - total * lag**2).clip(0)
        prior = SLOPE_PRIOR * (spread.mean(axis=1, keepdims=True) - spread).clip(0) + 1e-9
        return ((weights * self.lag) @ sums - total * lag * mean) / (spread + prior)

    def _line(self, sums: np.ndarray, slope: np.ndarray) -> np.ndarray:
        total = self.counts.sum(axis=0).clip(1e-300)
        centre = self.times @ self.counts / total
        return sums.sum(axis=0) / total + slope * (self.times[:, None] - centre)

    def _choose(
        self, sums: np.ndarray, levels: np.ndarray, slopes: np.ndarray, may_vanish: bool
    ) -> np.ndarray:
        """Add one candidate at a time, for the least absolute error, and return their shares."""
        is_ahead = (self.age < 0) & (self.age >= -max(HORIZON * len(sums), 1))
        origin, period = np.nonzero(is_ahead)
        has_past = (self.age >= 0) @ self.counts > 0
        judged = np.flatnonzero((self.counts[period] > 0) & has_past[origin])
        judged = at_most(judged, JUDGING_CELLS, np.random.default_rng(0))
        pair, series = np.divmod(judged, self.shape[1])
        origin, period = origin[pair], period[pair]
        counts = self.counts[period, series]
        actual = sums[period, series] / counts
        found = levels[:, origin, series] + slopes[:, origin, series] * self.lag[origin, period]
        errors = np.vstack([actual - found, *[actual] * may_vanish])
        total, shares = np.zeros(len(actual)), np.zeros(len(errors))
        for _ in range(N_PICKS):
            best = (np.abs(total + errors) @ counts).argmin()
            total += errors[best]
            shares[best] += 1 / N_PICKS
        return shares[: len(levels)]
