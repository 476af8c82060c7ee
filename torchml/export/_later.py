"""The part of an ONNX graph that forecasts and calibrates rows after the training period."""

from typing import Any

import numpy as np

from torchml._core.distributions.calibrated import LARGEST
from torchml._core.forecast.baseline import Baseline, LinearTerms
from torchml._core.forecast.forecaster import AsOf, Forecaster
from torchml._core.forecast.ladder import Ladder
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook, Tracked
from torchml._core.forecast.series import Series
from torchml.export._stacks import pairwise_sum, stack_distributions
from torchml.export._tensor import Tensor, count_up_to, find, take

# A graph does not know its number of rows. A mean is computed a few levels at a time, and this row
# count is assumed when choosing how many.
USUAL_BATCH = 2**14


def later_rows(outlook: Outlook, forecaster: Forecaster | None, X: Tensor) -> Any:
    """Return a mask (rows,) of the rows that the outlook calibrates, as `_read_rows` does."""
    is_later = X.full(True) if outlook.time is None else X[:, outlook.time] > outlook.end
    for members in forecaster.members if forecaster else []:
        is_later = is_later & (_series_numbers(members[0].baseline.trends[0].series, X) >= 0)
    return is_later


def as_of(typical: AsOf, is_later: Tensor, X: Any) -> Any:
    """The graph version of `AsOf.apply`. It changes only the rows that `is_later` marks."""
    values = typical.apply(np.zeros(X.shape))
    is_clock = np.isin(np.arange(X.shape[1]), typical.features)
    return np.where(is_later[:, None] & is_clock, values, X)


def tracked(outlook: Outlook, table: Any, X: Any) -> Tracked:
    """The graph version of `Outlook.distribution`."""
    found = outlook.distribution(table, None if outlook.time is None else X[:, outlook.time])
    found.ladder, found.shape = _Ladder(*found.ladder), (USUAL_BATCH, *found.shape[1:])
    return found


class _Ladder(Ladder):
    def values(self, positions: Any) -> Any:
        rungs = self.rungs
        if not isinstance(positions, Tensor):
            positions = self.table.full(0.0)[:, None, None] + positions  # type: ignore[attr-defined]
        inside = positions.clip(rungs[0], rungs[-1])
        step = count_up_to(rungs[1:-1], inside)
        share = (inside - take(rungs, step)) / take(np.diff(rungs), step)
        low, high = (np.take_along_axis(self.table, i, -1) for i in (step, step + 1))
        found = ((1 - share) * low + share * high).clip(low, high)
        return (found + (positions - inside) * self.slope).clip(-LARGEST, LARGEST)


def forecast(forecaster: Forecaster, horizons: Any, X: Tensor) -> Any:
    """The graph version of `Forecaster.quantiles`."""

    def of_member(baseline: Baseline, learner: Any) -> Any:
        rest = stack_distributions(learner, X)(None).quantiles(FORWARD_LEVELS)[:, 0]
        return _targets(baseline, X, horizons, rest)

    found = [
        sum(of_member(m.baseline, m.learner) / len(members) for m in members)
        for members in forecaster.members
    ]
    return np.stack(found, axis=1).clip(-LARGEST, LARGEST)


def _targets(baseline: Baseline, X: Tensor, horizons: Any, rest: Any) -> Any:
    """The graph version of `Baseline.apply`."""
    numbers = [_series_numbers(trends.series, X) for trends in baseline.trends]
    level: Any = 0
    for trends, own in zip(baseline.trends, numbers, strict=True):
        lines = take(trends.lines, own)
        level = level + np.where(own < 0, 0, lines[:, 0] + lines[:, 1] * horizons)
    u, sizes = rest + level[:, None], take(baseline.sizes, numbers[0])[:, None]
    if baseline.offset is not None:
        return np.minimum(sizes * np.exp(u) - baseline.offset, LARGEST)
    return np.nan_to_num(sizes * u + _linear_terms(baseline.linear, X)[:, None])


def _linear_terms(linear: LinearTerms, X: Any) -> Any:
    """The graph version of `LinearTerms.at`."""
    if not len(linear.features):
        return X.full(0.0)
    (low, high, usual, coefficients), values = linear.terms, X[:, linear.features]
    values = np.where(np.isnan(values), usual, values.clip(low, high))
    return pairwise_sum((values - usual) * coefficients)


def _series_numbers(series: Series, X: Tensor) -> Any:
    """The graph version of `Series.find`. It narrows down the series one feature at a time."""
    found, known = X.full(0), np.zeros(len(series), np.int64)
    for feature, keys in zip(series.features, series.keys.T, strict=True):
        values, codes = np.unique(keys, return_inverse=True)
        # Each group has one unused slot at its end. An unknown value has the code -1, so it lands
        # in the unused slot of the previous group and matches no series.
        pairs, known = np.unique(known * (len(values) + 1) + codes, return_inverse=True)
        found = find(pairs, found * (len(values) + 1) + find(values, X[:, feature]))
    return take(np.append(known.argsort(), -1), found)
