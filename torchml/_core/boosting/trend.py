"""A linear trend, which as a feature lets trees split along a combination of columns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.boosting.folds import CrossFold
from torchml._core.saved import HUGE, fetch_array
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import at_most

MOST_SPARSE_COLUMNS = 256
# Limits on the categories of a column that get a term. The rarer ones share the intercept, and a
# table with few rows can afford more terms.
FEW_CATEGORIES, MOST_CATEGORIES, MOST_CELLS = 32, 512, 2**21
MOST_ROWS = 50_000  # to fit; more would hardly move a straight line
MOST_DEVIATIONS = 1e6
ALPHAS = np.logspace(-6, 4, 21)


@dataclass(frozen=True, eq=False)
class Trend:
    """Each term reads one feature, as a number or as the indicator of one category."""

    feature: np.ndarray
    code: np.ndarray  # NaN for a number
    # Numbers are clipped to the range seen in training, then standardised. Missing values become 0.
    limits: np.ndarray  # (2, terms)
    centre: np.ndarray
    spread: np.ndarray
    weight: np.ndarray  # the intercept, then one for each term

    @classmethod
    def flat(cls, table: TrainingRows) -> "Trend":
        """Choose and standardise the terms, and give them no weight."""
        feature, code = _choose_terms(table)
        values = _columns(table.X, feature)
        known = np.isfinite(values)
        low = np.min(values, 0, where=known, initial=np.finfo(float).max)
        high = np.max(values, 0, where=known, initial=-np.finfo(float).max)
        low, high = np.where(known.any(0), [low, high], 0.0)
        largest = np.maximum(np.maximum(-low, high), np.finfo(float).tiny)
        scaled = np.ma.masked_invalid(values / largest)
        centre, spread = (part.filled(0) * largest for part in (scaled.mean(0), scaled.std(0)))
        spread[(low == high) | (spread == 0)] = np.inf
        return cls(feature, code, np.array([low, high]), centre, spread, np.zeros(len(code) + 1))

    @classmethod
    def average(cls, trends: Sequence["Trend"]) -> "Trend":
        """Average trends that have the same terms."""
        return replace(trends[0], weight=np.mean([trend.weight for trend in trends], axis=0))

    def shifted(self, offset: float) -> "Trend":
        return replace(self, weight=np.append(self.weight[0] + offset, self.weight[1:]))

    def predict(self, X: Features) -> np.ndarray:
        # Not a matrix product, whose rounding depends on which other rows are there.
        return self.weight[0] + (self.terms(X) * self.weight[1:]).sum(axis=1)

    def terms(self, X: Features) -> np.ndarray:
        values = _columns(X, self.feature)
        with np.errstate(over="ignore", invalid="ignore"):
            numbers = (values.clip(*self.limits) / 2 - self.centre / 2) / self.spread * 2
        # No training value lies that many deviations out; rounding or a damaged file put it there.
        numbers[~(np.abs(numbers) < MOST_DEVIATIONS)] = 0
        return np.where(np.isnan(self.code), numbers, values == self.code)

    def export(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "Trend":
        feature = fetch_array(saved, "feature", np.int64, (None,))
        if ((feature < 0) | (feature >= n_features)).any():
            raise ValueError("the trend uses a feature that the model does not have")
        n = len(feature)
        shapes = {
            "code": (n,),
            "limits": (2, n),
            "centre": (n,),
            "spread": (n,),
            "weight": (n + 1,),
        }
        arrays = {name: fetch_array(saved, name, np.float64, shapes[name]) for name in shapes}
        if not ((np.abs(arrays["weight"]) < HUGE).all() and (arrays["spread"] > 0).all()):
            raise ValueError("the trend is not finite")
        return cls(feature, **arrays)


def fit_trends(
    table: TrainingRows,
    y: np.ndarray,
    weights: np.ndarray,
    folds: Sequence[CrossFold],
    random: np.random.Generator,
) -> tuple[list[Trend], np.ndarray]:
    """Return a ridge fit without each fold, and each row's value in a fit that left it out.

    The penalty is the one with the least error on the folds.
    """
    everything = np.arange(len(y))
    rows = at_most(everything, MOST_ROWS, random)
    flat = Trend.flat(replace(table, X=table.X[rows]))
    terms, unit = flat.terms(table.X[rows]), np.abs(y).max() or 1
    targets, weights = y[rows] / unit, weights[rows] / weights[rows].mean()
    paths, errors = [], np.zeros(len(ALPHAS))
    for fold in folds:
        out = np.isin(rows, fold.held_out)
        paths.append(_ridge_path(terms[~out], targets[~out], weights[~out]))
        misses = paths[-1][0] + terms[out] @ paths[-1][1:] - targets[out, None]
        errors += weights[out] @ np.square(misses)
    trends = [replace(flat, weight=path[:, errors.argmin()] * unit) for path in paths]
    in_no_fold = np.setdiff1d(everything, np.concatenate([fold.held_out for fold in folds]))
    values = np.empty(len(y))
    for trend, own in zip(
        [*trends, Trend.average(trends)], [*(f.held_out for f in folds), in_no_fold], strict=True
    ):
        for block in np.array_split(own, len(own) // MOST_ROWS + 1):
            values[block] = trend.predict(table.X[block])
    return trends, values


def _ridge_path(terms: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the intercept and the weights (1 + terms, ALPHAS), from the smaller Gram matrix."""
    shares, roots = weights / weights.sum(), np.sqrt(weights)
    centre, mean = shares @ terms, shares @ y
    design, y = (terms - centre) * roots[:, None], (y - mean) * roots
    is_tall = len(design) >= design.shape[1]
    squares, basis = np.linalg.eigh(design.T @ design if is_tall else design @ design.T)
    along = basis.T @ (design.T @ y if is_tall else y)
    solved = basis @ (along[:, None] / (squares.clip(0)[:, None] + ALPHAS))
    slopes = solved if is_tall else design.T @ solved
    return np.vstack([mean - centre @ slopes, slopes])


def _choose_terms(table: TrainingRows) -> tuple[np.ndarray, np.ndarray]:
    X, numbers = table.X, np.flatnonzero(table.category_counts == 0)
    is_category = table.category_counts > 0
    is_category[list(table.unused)] = False
    numbers = numbers[~np.isin(numbers, table.unused)]
    if not isinstance(X, np.ndarray):
        numbers = np.sort(_commonest(X.indices, X.shape[1])[:MOST_SPARSE_COLUMNS])
    features, codes = [numbers], [np.full(len(numbers), np.nan)]
    affordable = MOST_CELLS // (X.shape[0] * max(np.count_nonzero(is_category), 1))
    most = min(max(affordable, FEW_CATEGORIES), MOST_CATEGORIES)
    for feature in np.flatnonzero(is_category):
        column = X[:, feature]
        codes.append(_commonest(column[~np.isnan(column)].astype(np.intp), 1)[:most])
        features.append(np.full(len(codes[-1]), feature))
    return np.concatenate(features, dtype=np.int64), np.concatenate(codes)


def _commonest(values: np.ndarray, length: int) -> np.ndarray:
    return np.argsort(-np.bincount(values, minlength=length), kind="stable")


def _columns(X: Any, features: np.ndarray) -> np.ndarray:
    values = X[:, features] if isinstance(X, np.ndarray) else X[:, features].toarray()
    return np.ascontiguousarray(values, np.float64)
