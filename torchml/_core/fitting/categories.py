"""Target-encode columns with many categories, where that lowers the held-out loss.

A tree that may split categories into any two sets finds a large gain in a column of IDs, even if
they mean nothing. A target statistic computed without the row's own fold has no such bias. But
unlike a split into sets, it cannot show that a category has its own slope.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from torchml._core.robust import clip_wild, spread_of, tempered
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.encoding import CategoryEncoding, CategoryStatistics, category_slots
from torchml._core.trees.forest import Forest
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import assign_folds
from torchml._core.validation.novelty import FEW_MISSING

Result = TypeVar("Result")

# Candidate limits. A column with no more categories than the limit is split into sets, and the
# others are encoded.
SET_LIMITS = (4, 32, 256, 2**31)
N_FOLDS = 10
MOST_PRIOR_ROWS = 1000
# Statistics are rounded to this share of the spread within a category. Finer differences would
# mostly tell the folds apart.
RESOLUTION = 0.1
PILOT_TREES, PILOT_LEAF, PILOT_DRAWS = 16, 5, 50_000
# An imputer is kept if its out-of-bag loss is under this share of the loss of predicting the mean.
IMPUTER_DRAWS, IMPUTER_LOSS = 5000, 0.9


class CategoryEncoder:
    """Makes the encoded forms of one table."""

    def __init__(self, table: TrainingRows, seed: int) -> None:
        self.table, self.seed = table, seed
        rows = table.weighted
        self._slots = {
            feature: category_slots(table.X[:, feature]) % (table.category_counts[feature] + 1)
            for feature in np.flatnonzero(table.category_counts).tolist()
        }
        sizes = {f: np.count_nonzero(np.bincount(slots[rows])) for f, slots in self._slots.items()}
        # Ordered from few categories to many, so that a broad effect is not credited to small
        # groups.
        self._sizes = {
            f: sizes[f] for f in sorted(sizes, key=sizes.__getitem__) if sizes[f] > SET_LIMITS[0]
        }

    def choose(self, attempt: Callable[[tuple[int, ...]], tuple[float, Result]]) -> Result:
        """Try each of `choices`, and return the result of the attempt with the least loss."""
        return min(map(attempt, self.choices), key=lambda found: found[0])[1]

    @cached_property
    def choices(self) -> list[tuple[int, ...]]:
        """The candidate sets of features to encode, from none to all with many categories."""
        by_limit = (
            tuple(f for f in self._sizes if self._sizes[f] > most) for most in SET_LIMITS[::-1]
        )
        return list(dict.fromkeys(by_limit))

    def encode(self, features: tuple[int, ...], fitted: np.ndarray) -> TrainingRows:
        """Return the table with statistics of these features, taken from some of its rows.

        There are three for each output: a category's mean target, its mean residual, and the mean
        rank of its residuals' sizes, which shows its spread.
        """
        if not features:
            return self.table
        targets, residuals = _each(clip_wild, self._targets[fitted]), self._residuals[fitted]
        encoded = self.table
        for feature in self._sizes:
            centres = self._cross_fit(feature, fitted, _each(clip_wild, residuals))
            residuals = residuals - centres[1]
            if feature in features:
                ranks = _each(_mid_ranks, np.abs(residuals))
                others = (self._cross_fit(feature, fitted, values) for values in (targets, ranks))
                by_category, own = map(np.hstack, zip(centres, *others, strict=True))
                imputer = self._fit_imputer(encoded, feature, fitted, own)
                encoded = _widened(encoded, feature, CategoryStatistics(by_category, imputer))
                encoded.X[fitted, -own.shape[1] :] = own
        return encoded

    def _fit_imputer(
        self, table: TrainingRows, feature: int, fitted: np.ndarray, own: np.ndarray
    ) -> Forest | None:
        """Fit a forest that predicts an unseen category's statistics from the other features.

        It learns from one row of each category. Return None if it predicts them poorly.
        """
        slots, n_slots = self._slots[feature][fitted], table.category_counts[feature] + 1
        shuffled, picks = (
            np.random.default_rng(self.seed).permutation(len(fitted)),
            np.zeros(n_slots, int),
        )
        picks[slots[shuffled]] = shuffled
        counts = np.bincount(slots, minlength=n_slots)
        is_known = np.append(counts[:-1] > 0, counts[-1] >= FEW_MISSING)
        narrower = [f for f, size in self._sizes.items() if size >= self._sizes[feature]]
        # An imputed statistic must not move with a constrained feature.
        unused = (*table.unused, *narrower, *np.flatnonzero(table.directions).tolist())
        categories = replace(
            table,
            X=table.X[fitted[picks]],
            y=own[picks],
            weights=is_known * 1.0,
            clusters=None,
            unused=unused,
            output_scales=None,
        )
        if not (y := categories.y[is_known]).any():
            return None
        imputer, imputed = self._fit_pilot(categories, IMPUTER_DRAWS)
        return imputer if np.square(y - imputed).sum() < IMPUTER_LOSS * np.square(y).sum() else None

    def _fit_pilot(self, table: TrainingRows, most_draws: int) -> tuple[Forest, np.ndarray]:
        """Return a small forest, and its out-of-bag means for the rows that have weight."""
        rules, rows = Rules.of(table.sorted, None, PILOT_LEAF), table.weighted
        bagging = table.bagging(rules, self.seed, min(most_draws / len(rows), 1), rows)
        trees = grow_forest(bagging, range(PILOT_TREES), table.n_threads)
        pilot = Forest(Bagged.join(trees), table.y, table.weights)
        return pilot, np.nan_to_num(pilot.all_means(pilot.out_of_bag_leaves(rows)))

    @cached_property
    def _targets(self) -> np.ndarray:
        """The targets, centred on their median and divided by their spread."""
        rows, targets = self.table.weighted, np.zeros(self.table.y.shape)
        with np.errstate(over="ignore"):
            targets[rows] = _each(
                lambda y: (y / 2 - np.median(y / 2)) / spread_of(y), self.table.y[rows]
            )
        return targets.clip(-1e100, 1e100)

    @cached_property
    def _residuals(self) -> np.ndarray:
        """The targets minus the effects of other features, which would add noise to statistics."""
        table, rows, y = self.table, self.table.weighted, self._targets.copy()
        if len(self._sizes) == table.X.shape[1]:
            return y
        rest = y.copy()
        for feature in self._sizes:
            rest[rows] -= self._cross_fit(feature, rows, _each(clip_wild, rest[rows]))[1]
        rest[rows] = _each(clip_wild, rest[rows])
        others = replace(table, y=rest, weights=self._weights, output_scales=None)
        others = replace(others, unused=(*table.unused, *self._sizes))
        explained, weights = self._fit_pilot(others, PILOT_DRAWS)[1], self._weights[rows]
        explained -= weights @ explained / weights.sum()
        # The pilot's predictions are shrunk by their least-squares slope, in case they are noise.
        slopes = weights @ (explained * rest[rows]) / (weights @ explained**2).clip(1e-300)
        y[rows] -= slopes.clip(0, 1) * explained
        return y

    @cached_property
    def _weights(self) -> np.ndarray:
        """The row weights, capped by `tempered` and scaled to a mean of 1."""
        table, weights = self.table, np.zeros(len(self.table.y))
        rows = table.weighted
        weights[rows] = 1 if table.weights is None else tempered(table.weights[rows]) * len(rows)
        return weights

    @cached_property
    def _folds(self) -> np.ndarray:
        rows, folds = self.table.weighted, np.zeros(len(self.table.y), np.intp)
        units = self.table.clusters_of(rows)
        random = np.random.default_rng([self.seed, 2**32])
        folds[rows] = assign_folds(
            np.arange(len(rows)) if units is None else units, N_FOLDS, random
        )
        return folds

    def _cross_fit(
        self, feature: int, rows: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shrunken mean of each category, and each row's out-of-fold mean."""
        slots, weights = self._slots[feature][rows], self._weights[rows]
        shape = (self.table.category_counts[feature] + 1, N_FOLDS)
        cells = slots * N_FOLDS + self._folds[rows]

        def add_up(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_fold = np.bincount(cells, terms, shape[0] * N_FOLDS).reshape(shape)
            totals = by_fold.sum(axis=1)
            return totals, totals.take(slots) - by_fold.take(cells)

        counts, other_counts = add_up(weights)
        means, unseen = np.empty((shape[0], values.shape[1])), np.empty(values.shape)
        for i, column in enumerate((values - weights @ values / weights.sum()).T):
            sums, other_sums = add_up(weights * column)
            within, between = _variances(counts, sums, weights @ column**2, len(rows))
            # Empirical Bayes: each category is shrunk as if it had `prior` more rows at the mean.
            prior = np.clip(within / max(between, 1e-300), 1e-6, MOST_PRIOR_ROWS)
            step = max(RESOLUTION * np.sqrt(within), 1e-12)
            means[:, i] = (sums / (counts + prior) / step).round() * step
            unseen[:, i] = (other_sums / (other_counts.clip(0) + prior) / step).round() * step
        return means, unseen


def _widened(table: TrainingRows, feature: int, statistics: CategoryStatistics) -> TrainingRows:
    added = CategoryEncoding({feature: statistics})
    return replace(
        table,
        X=added.apply(table.X),
        category_counts=added.widen(table.category_counts),
        directions=added.widen(table.directions),
        encoding=CategoryEncoding(table.encoding.statistics | added.statistics),
    )


def _variances(
    counts: np.ndarray, sums: np.ndarray, squares: float, n_rows: int
) -> tuple[float, float]:
    """Estimate the variance within categories and that between them, by the method of moments."""
    is_present, total = counts > 0, counts.sum()
    explained, n_present = (sums[is_present] ** 2 / counts[is_present]).sum(), is_present.sum()
    if n_present in (1, n_rows):
        return float(squares / total), 0.0
    within = max(squares - explained, 0) / (n_rows - n_present)
    excess = max(explained - (n_present - 1) * within, 0)
    return float(within), float(excess / max(total - counts @ counts / total, 1e-9))


def _mid_ranks(values: np.ndarray) -> np.ndarray:
    """Return ranks from 0 to 1, the same for equal values."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values)).take(places)


def _each(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Apply a function to each output."""
    return np.stack([function(column) for column in values.T], axis=1)
