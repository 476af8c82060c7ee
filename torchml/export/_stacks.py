"""A booster as an ONNX graph.

Only the trees and the trend are reimplemented here. `Stack` blends them with its own code.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torchml._core.boosting.averaged import KNOTS, AveragedTrees, Tabulated
from torchml._core.boosting.stack import Centre, Places, Stack, Stacks
from torchml._core.boosting.trend import MOST_DEVIATIONS, Trend
from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import ALL_ROWS
from torchml.export._tensor import Tensor, take
from torchml.export._trees import Picked, add_leaves, leaves_of, locate

# NumPy sums a row by halving it until each block has at most BLOCK terms, and then adding each
# block in LANES interleaved partial sums.
LANES, BLOCK = 8, 128


def stack_distributions(
    learner: Stacks, X: Tensor
) -> Callable[[QuantileCalibration | None], Distribution]:
    """Return a function that takes a calibration and gives the rows' distributions."""
    places, stacks = [_locate(stack, X) for stack in learner.stacks], []
    for stack in learner.stacks:
        averages: list[Any] = [m.averaged and _AveragedTrees(m.averaged) for m in stack.members]
        members = [m._replace(averaged=a) for m, a in zip(stack.members, averages, strict=True)]
        stacks.append(replace(stack, members=members))
    return lambda calibration: replace(learner, stacks=stacks).distribution(places, calibration)


def _locate(stack: Stack, X: Tensor) -> Places:
    """The graph version of `Stack.locate`."""
    centre, with_trend = _centre(stack.centre, X)
    inputs = {None: X, "trend": with_trend, "centre": _with_feature(X, centre)}
    leaves: list[Any] = [locate(m.forest.trees.nodes, inputs[m.extra]) for m in stack.members]
    return Places(leaves, centre)


def _centre(own: Centre, X: Tensor) -> tuple[Any, Tensor]:
    """The graph version of `Centre.locate`."""
    centre = X.full(own.mean)
    if own.trend is not None:
        trend = _trend(own.trend, X)
        centre, X = centre + own.trend_weight * (trend - own.mean), _with_feature(X, trend)
    if own.boosted is not None:
        centre = centre + add_leaves(own.boosted.nodes, own.boosted.values, X)
    return centre, X


def _with_feature(X: Any, values: Any) -> Any:
    return np.concatenate([X, values[:, None]], axis=1)


def _trend(trend: Trend, X: Any) -> Any:
    """The graph version of `Trend.predict`. It must match exactly, as trees split on it."""
    if not len(trend.feature):
        return X.full(trend.weight[0])
    values = X[:, trend.feature]
    numbers = (values.clip(*trend.limits) / 2 - trend.centre / 2) / trend.spread * 2
    numbers = np.where(~np.isnan(values) & (abs(numbers) < MOST_DEVIATIONS), numbers, 0)
    terms = np.where(np.isnan(trend.code), numbers, values == trend.code)
    return trend.weight[0] + pairwise_sum(terms * trend.weight[1:])


def pairwise_sum(terms: Any) -> Any:
    """Sum each row in the same order as NumPy does, so that the rounding is the same."""
    if (width := terms.shape[1]) > BLOCK:
        half = width // 2 // LANES * LANES
        return pairwise_sum(terms[:, :half]) + pairwise_sum(terms[:, half:])
    if n_laned := width // LANES * LANES:
        lanes = terms[:, np.arange(n_laned).reshape(-1, LANES)].cumsum(1)[:, -1]
        while lanes.shape[1] > 1:
            lanes = lanes[:, ::2] + lanes[:, 1::2]
        terms = lanes if n_laned == width else np.concatenate([lanes, terms[:, n_laned:]], axis=1)
    return terms.cumsum(1)[:, -1]


class _AveragedTrees:
    """The graph version of `AveragedTrees`. It uses the original to tabulate leaf quantiles."""

    def __init__(self, trees: AveragedTrees) -> None:
        self.trees, self.leaves = trees, leaves_of(trees.forest.trees.nodes)[:, None]
        self._by_size: dict[int, Distribution] = {}

    def candidate(self, leaves: Tensor, size: int) -> Distribution:
        if size == ALL_ROWS:
            return Picked(self.trees.candidate(self.leaves[:1], size), leaves.full(0))
        if size not in self._by_size:
            table = self.trees.candidate(self.leaves, size).quantiles(KNOTS)
            # Leaves that predict from the same ancestor node are adjacent and have equal quantiles,
            # so they can share a row of the table.
            is_first = np.append(True, (table[1:] != table[:-1]).any(axis=1))
            if is_first.mean() < 0.9:
                table, leaves = table[is_first], take(is_first.cumsum(dtype=np.int32) - 1, leaves)
            self._by_size[size] = _Averaged(table, leaves)
        return self._by_size[size]


class _Averaged(Distribution):
    """The graph version of `Tabulated`, which averages quantiles over trees.

    `lines` (rows, trees) says which row of `table` each tree contributes. Only the knots that the
    requested levels need are stored in the graph.
    """

    shape = (1,)

    def __init__(self, table: np.ndarray, lines: Tensor) -> None:
        self.table, self.lines = table, lines
        self._by_knot: dict[int, Tensor] = {}

    def quantiles(self, levels: np.ndarray) -> Any:
        places = Tabulated(np.arange(len(KNOTS), dtype=float)[None]).quantiles(levels)[0]
        low, high = (
            np.concatenate([self._at(int(knot)) for knot in knots], axis=1)
            for knots in (np.floor(places), np.ceil(places))
        )
        return low + places % 1 * (high - low) if (places % 1).any() else low

    def _at(self, knot: int) -> Any:
        if knot not in self._by_knot:
            values = take(self.table[:, knot], self.lines)
            mean = values.reduce("Sum") / values.shape[1]
            self._by_knot[knot] = mean.clip(values.reduce("Min"), values.reduce("Max"))
        return self._by_knot[knot]
