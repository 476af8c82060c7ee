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
from scipy.stats import rankdata

from torchml._core.robust import clip_wild, tempered, typical_size
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.encoding import CategoryEncoding, category_slots
from torchml._core.trees.forest import Forest
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import assign_folds

Result = TypeVar("Result")

# Columns with up to so many categories are split into sets. The first always are.
SET_LIMITS = (4, 32, 256, 2**31)
N_FOLDS = 10
MOST_PRIOR_ROWS = 1000
PILOT_TREES, PILOT_LEAF, PILOT_DRAWS = 24, 5, 50_000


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

    def choose(
        self, attempt: Callable[[tuple[int, ...]], tuple[float, Result]]
    ) -> tuple[tuple[int, ...], Result]:
        """Return the features to encode whose attempt has the least loss, and its result."""
        best = None
        for features in self.choices:
            loss, result = attempt(features)
            if best is not None and loss > best[0]:
                break
            best = loss, features, result
        assert best is not None
        return best[1:]

    @cached_property
    def choices(self) -> list[tuple[int, ...]]:
        """The features to encode, from all that have many categories to none."""
        by_limit = (tuple(f for f in self._sizes if self._sizes[f] > most) for most in SET_LIMITS)
        return list(dict.fromkeys(by_limit))

    def encode(self, features: tuple[int, ...], fitted: np.ndarray) -> TrainingRows:
        """Return the table with statistics of these features, taken from some of its rows."""
        if not features:
            return self.table
        residuals = self._residuals[fitted]
        tables, own = {}, {}
        for feature in self._sizes:
            centres, unseen = self._cross_fit(feature, fitted, _each(clip_wild, residuals))
            residuals = residuals - unseen
            if feature in features:
                ranks = rankdata(np.abs(residuals), axis=0) / len(fitted)
                spreads, unseen_spreads = self._cross_fit(feature, fitted, ranks)
                tables[feature] = np.hstack([centres, spreads])
                own[feature] = np.hstack([unseen, unseen_spreads])
        encoding, table = CategoryEncoding(tables), self.table
        X = encoding.apply(table.X)
        X[fitted, table.X.shape[1] :] = np.hstack(list(own.values()))
        return replace(
            table,
            X=X,
            category_counts=encoding.widen(table.category_counts),
            directions=encoding.widen(table.directions),
            encoding=encoding,
        )

    @cached_property
    def _residuals(self) -> np.ndarray:
        """The targets, less what the other features explain, which would blur the statistics."""
        table, rows = self.table, self.table.weighted
        y = np.zeros(table.y.shape)
        y[rows] = _each(lambda y: y / 2 - np.median(y / 2), table.y[rows])
        y[rows] = _each(lambda y: (y / typical_size(y)).clip(-1e100, 1e100), y[rows])
        if len(self._sizes) == table.X.shape[1]:
            return y
        rest = y.copy()
        for feature in self._sizes:
            rest[rows] -= self._cross_fit(feature, rows, _each(clip_wild, rest[rows]))[1]
        rest[rows] = _each(clip_wild, rest[rows])
        others = replace(table, y=rest, weights=self._weights, output_scales=None)
        others = replace(others, unused=(*table.unused, *self._sizes))
        rules = Rules.of(others.sorted, None, PILOT_LEAF)
        bagging = others.bagging(rules, self.seed, min(PILOT_DRAWS / len(rows), 1), rows)
        pilot = Forest(
            Bagged.join(grow_forest(bagging, range(PILOT_TREES), table.n_threads)),
            rest,
            others.weights,
        )
        leaves, weights = pilot.out_of_bag_leaves(rows), self._weights[rows]
        explained = np.nan_to_num([pilot.means(leaves, i) for i in range(pilot.n_outputs)]).T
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
            prior = _prior_rows(counts, sums, weights @ column**2, len(rows))
            means[:, i] = sums / (counts + prior)
            unseen[:, i] = other_sums / (other_counts.clip(0) + prior)
        return means, unseen


def _prior_rows(counts: np.ndarray, sums: np.ndarray, squares: float, n_rows: int) -> float:
    """Return the variance within categories over that between them, by the method of moments.

    The best estimate of a category's mean adds so many rows at the overall mean to its own.
    """
    is_present, total = counts > 0, counts.sum()
    between, n_categories = (sums[is_present] ** 2 / counts[is_present]).sum(), is_present.sum()
    within = (squares - between) / max(n_rows - n_categories, 1)
    excess = between - (n_categories - 1) * within
    if n_rows == n_categories or excess <= 0:
        return MOST_PRIOR_ROWS
    return float(
        np.clip(within * (total - counts @ counts / total) / excess, 1e-6, MOST_PRIOR_ROWS)
    )


def _each(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Apply a function to each output."""
    return np.stack([function(column) for column in values.T], axis=1)
