"""Replace columns of many categories by statistics of their targets, where held-out loss says so.

A tree that may split a column into any two sets finds a large gain in a column of IDs even if they
mean nothing. A statistic that leaves out the row's own fold has no such advantage over the other
features. But it cannot show a category that has a slope of its own, as a split into sets can.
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

# Columns with up to so many categories are split into sets. The first always are.
SET_LIMITS = (4, 32, 256, 2**31)
N_FOLDS = 10
MOST_PRIOR_ROWS = 1000
# Statistics are rounded to this share of the spread within a category. Finer differences would
# mostly tell the folds apart.
RESOLUTION = 0.1
PILOT_TREES, PILOT_LEAF, PILOT_DRAWS = 16, 5, 50_000
# An imputer is kept if its out-of-bag loss is under this share of that of the average category.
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
        # From few categories to many, so that a broad effect is not put down to narrow groups.
        self._sizes = {
            f: sizes[f] for f in sorted(sizes, key=sizes.__getitem__) if sizes[f] > SET_LIMITS[0]
        }

    def choose(self, attempt: Callable[[tuple[int, ...]], tuple[float, Result]]) -> Result:
        """Try each of `choices`, and return the result of the attempt with the least loss."""
        return min(map(attempt, self.choices), key=lambda found: found[0])[1]

    @cached_property
    def choices(self) -> list[tuple[int, ...]]:
        """The features to encode, from none to all that have many categories."""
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
        """Learn statistics from one row of each category, if its other features foretell them."""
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
        """The targets, from their median and in units of their spread."""
        rows, targets = self.table.weighted, np.zeros(self.table.y.shape)
        with np.errstate(over="ignore"):
            targets[rows] = _each(
                lambda y: (y / 2 - np.median(y / 2)) / spread_of(y), self.table.y[rows]
            )
        return targets.clip(-1e100, 1e100)

    @cached_property
    def _residuals(self) -> np.ndarray:
        """The targets, less what the other features explain, which would blur the statistics."""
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
        # Only as much is taken off as the rows bear out.
        slopes = weights @ (explained * rest[rows]) / (weights @ explained**2).clip(1e-300)
        y[rows] -= slopes.clip(0, 1) * explained
        return y

    @cached_property
    def _weights(self) -> np.ndarray:
        """Tempered, and 1 on average."""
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
        """Return each category's shrunken mean of some values, and each row's without its fold."""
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
            # The best estimate of a category's mean adds so many rows at the overall mean.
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
