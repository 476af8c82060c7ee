"""Fit a baseline, separating trends from the effects of features by backfitting."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from torchml._core.forecast.baseline import NO_TERMS, Baseline, LinearTerms, Trends
from torchml._core.forecast.outlook import horizons, span_of
from torchml._core.forecast.series import Series
from torchml._core.forecast.smoothing import Panel
from torchml._core.forecast.timeline import Timeline
from torchml._core.memo import Memo
from torchml._core.robust import clip_far, clip_wild, tempered
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.forest import Forest
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import at_most

# How trends enter: not at all, added to the target, multiplying it, or added to a linear model.
Form = Literal["none", "additive", "multiplicative", "linear"]

N_ROUNDS = 3
PILOT_TREES, PILOT_LEAF, PILOT_DRAWS, PILOT_ROWS = 6, 20, 5000, 30_000
LINEAR_SHARE = 0.8  # a linear model is tried if it leaves under this share of the error
MOST_TERMS, TERM_PENALTY = 64, 1e-3


class Detrended(NamedTuple):
    baseline: Baseline
    rest: np.ndarray  # each row's detrended target, for a learner to fit
    unexplained: np.ndarray  # the residuals of a small forest fitted to `rest`


class Detrender:
    """Fits baselines to one output of a table whose rows all have a time and a weight."""

    def __init__(
        self, table: TrainingRows, timeline: Timeline, keys: list[tuple[int, ...]]
    ) -> None:
        """The first key identifies the series. A second groups rows that have their own drift."""
        clocks, times = (
            timeline.clocks(table.X, table.category_counts == 0),
            timeline.times(table.X),
        )
        self.table, self.keys = replace(table, unused=(*table.unused, *clocks)), keys
        self.timeline, self.end, self.span = timeline, float(times.max()), span_of(times)
        self.times, self.y = horizons(times, self.end, self.span), table.y[:, 0]
        self.is_amount, self._fits = bool(self.y.min() >= 0 and self.y.any()), Memo()
        self.weights = np.ones(len(times))
        if table.weights is not None:
            self.weights = (tempered(table.weights) * len(times)).clip(1e-9)
        self.series, self.numbers = zip(*(Series.of(table.X, key) for key in keys), strict=True)
        self.common = Panel(self.times, np.zeros(len(times), np.intp), self.weights)
        self.panels = [Panel(self.times, numbers, self.weights) for numbers in self.numbers]

    @property
    def has_seasons(self) -> bool:
        return not set(self.timeline.days_of_year) <= set(self.table.unused)

    def on(self, table: TrainingRows) -> "Detrender":
        """Return a detrender with the same keys and features, for more rows of the table."""
        return Detrender(replace(table, unused=self.table.unused), self.timeline, self.keys)

    def without_seasons(self) -> "Detrender":
        days = self.timeline.days_of_year
        table = replace(self.table, unused=(*self.table.unused, *days))
        keys = [key for key in self.keys if not set(key) & set(days)]
        return Detrender(table, self.timeline, keys)

    @property
    def usual_form(self) -> Form:
        return "multiplicative" if self.is_amount else "additive"

    @cached_property
    def forms(self) -> list[Form]:
        """The forms of trend that are worth trying on this table."""
        is_worth: dict[Form, bool] = {
            "additive": True,
            "multiplicative": self.is_amount,
            "linear": self._linear_terms[1] < LINEAR_SHARE,
        }
        return [form for form in is_worth if is_worth[form]]

    @cached_property
    def sizes(self) -> np.ndarray:
        """How much the targets of each series vary."""
        return self._sizes(self.y)

    def fit(self, form: Form) -> Detrended:
        return self._fits.recall(form, partial(self._fit, form))

    @np.errstate(all="ignore")
    def _fit(self, form: Form) -> Detrended:
        if form == "none":
            ones = np.ones(len(self.series[0]))
            flat = Trends(self.series[0], np.zeros((len(ones), 2)))
            return Detrended(Baseline([flat], ones, NO_TERMS, None), self.y, self.y)
        linear = self._linear_terms[0] if form == "linear" else NO_TERMS
        y, offset, own = self.y - linear.at(self.table.X), None, self.numbers[0]
        if form == "multiplicative" and self.is_amount:
            offset = 0.0 if y.min() > 0 else float(np.quantile(y[y > 0], 0.05))
            sizes, u = np.ones(len(self.series[0])), np.log(y / 2 + offset / 2) + np.log(2)
        else:
            sizes = self._sizes(y)
            u = (y / sizes[own]).clip(-1e100, 1e100)
        centres, tame = self._tame(u)
        terms = self._terms[1] - self._means(self._terms[1])
        # Seasons and features are regressed out first, or the line would absorb their effects.
        known = terms[:, 1:] @ _regress(terms, tame - self._means(tame), self.weights)[1:]
        fitted = self.common.line(tame - known)
        fitted += self.panels[0].line(tame - known - fitted)
        for _ in range(N_ROUNDS):
            # A late shift or a short season also looks like outliers, so only extremes are clipped.
            apart = clip_far(u - centres[own] - fitted)
            rest = fitted + apart - self._explained(apart)
            fitted, lines = self._smooth(rest)
        lines[0][:, 0] += centres
        trends = [Trends(*pair) for pair in zip(self.series, lines, strict=True)]
        baseline = Baseline(trends, sizes, linear, offset)
        return Detrended(baseline, u - centres[own] - fitted, rest - fitted)

    @cached_property
    @np.errstate(all="ignore")
    def _linear_terms(self) -> tuple[LinearTerms, float]:
        """The linear model within series, and its error relative to using time and seasons only."""
        (features, terms), X = self._terms, self.table.X
        sizes = self.sizes[self.numbers[0]]
        u = self._tame((self.y / sizes).clip(-1e100, 1e100))[1]
        u -= self._means(u)
        own, unit = slice(terms.shape[1] - len(features), None), np.median(sizes)
        terms = terms - self._means(terms)
        terms[:, own] *= (unit / sizes)[:, None]
        coefficients = _regress(terms, u, self.weights)
        without = terms[:, : own.start] @ _regress(terms[:, : own.start], u, self.weights)
        left = np.abs(u - terms @ coefficients).sum() / np.abs(u - without).sum()
        values = X[:, features].astype(np.float64)
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        slopes = coefficients[own] * unit / np.nanstd(values, axis=0)
        slopes[slopes * self.table.directions[features] < 0] = 0
        room = 2 * (high - low)
        table = np.array([low - room, high + room, np.nanmean(values, axis=0), slopes])
        return (LinearTerms(features, table), left) if (abs(table) < 1e150).all() else (NO_TERMS, 1)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The chosen numeric features, and a design matrix of time, seasons and those features."""
        table, timeline = self.table, self.timeline
        is_used = table.category_counts == 0
        is_used[[timeline.feature, *timeline.instants, *timeline.calendar]] = False
        features = np.flatnonzero(is_used)
        values = table.X[:, features].astype(np.float64)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        is_usable = (low < high) & (low > -1e140) & (high < 1e140)
        values, features = values[:, is_usable], features[is_usable]
        values = np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
        kept = np.sort(np.argsort(-np.abs(self._tame(self.y)[1] @ values))[:MOST_TERMS])
        days = table.X[:, [day for day in timeline.days_of_year if day not in table.unused]]
        angles = np.hstack([days, 2 * days]) * (2 * np.pi / 366)
        seasons = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)]))
        # The time is scaled up so that the ridge penalty hardly affects it.
        return features[kept], np.column_stack([100 * self.times, seasons, values[:, kept]])

    def _smooth(self, values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Smooth the trend common to all rows, then each series' own, then any other groups'."""
        fitted, *shared = self.common.smooth(values - self._means(values))
        lines = []
        for i, panel in enumerate(self.panels):
            if i or panel.shape[1] > 1:
                more, *line = panel.smooth(values - fitted, may_vanish=i > 0)
            else:
                more = self._means(values)
                line = [more[:1], np.zeros(1)]
            fitted = fitted + more
            lines.append(np.stack(line, axis=1) + (np.ravel(shared) if i == 0 else 0))
        return fitted, lines

    def _explained(self, values: np.ndarray) -> np.ndarray:
        """Return the out-of-bag predictions of a small forest that sees no time features."""
        table = replace(self.table, y=values[:, None], weights=None, clusters=None, n_threads=1)
        drawable = at_most(np.arange(len(values)), PILOT_ROWS, np.random.default_rng(0))
        table, rows = table.take(drawable), np.arange(len(drawable))
        leaf = int(np.clip(len(rows) // 50, 2, PILOT_LEAF))
        rules = Rules.of(table.sorted, None, leaf, 0.7)
        bagging = table.bagging(rules, 0, min(PILOT_DRAWS / len(rows), 1), rows)
        pilot = Forest(Bagged.join(grow_forest(bagging, range(PILOT_TREES), 1)), table.y, None)
        leaves = pilot.out_of_bag_leaves()
        if len(drawable) < len(values):
            leaves, own = pilot.locate(self.table.X), leaves
            leaves[drawable] = own
        return np.nan_to_num(pilot.means(leaves, 0))

    def _means(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the mean of its series."""
        if values.ndim > 1:
            return np.stack([self._means(column) for column in values.T], axis=1)
        own = self.numbers[0]
        return (np.bincount(own, self.weights * values) / np.bincount(own, self.weights))[own]

    def _medians(self, values: np.ndarray) -> np.ndarray:
        """Return the median of each series."""
        own = self.numbers[0]
        counts = np.bincount(own)
        return values[np.lexsort((values, own))][counts.cumsum() - counts // 2 - 1]

    def _tame(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' median, and the rows' deviations from it with outliers clipped."""
        centres = self._medians(u)
        return centres, clip_wild(u - centres[self.numbers[0]])

    def _sizes(self, y: np.ndarray) -> np.ndarray:
        """Return how far each series typically is from its median, or else from zero."""
        own = self.numbers[0]
        centres, counts = self._medians(y), np.bincount(own)
        distances = np.abs(y / 2 - centres[own] / 2)
        usual = self._medians(distances)
        distances = np.where(usual[own] > 0, np.minimum(distances, 10 * usual[own]), distances)
        sizes = np.bincount(own, distances / counts[own])
        # A short series may look steadier than it is, so its size is shrunk towards the others'.
        scales = np.abs(centres / 2) + sizes
        ratio = np.median(sizes[sizes > 0] / scales[sizes > 0]) if sizes.any() else 1
        sizes += (ratio * scales - sizes) * (2 / (counts + 1))
        return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1)


def _regress(terms: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = terms.T * weights
    products = np.nan_to_num(weighted @ terms) + TERM_PENALTY * len(y) * np.eye(terms.shape[1])
    return np.linalg.lstsq(products, np.nan_to_num(weighted @ y))[0]
