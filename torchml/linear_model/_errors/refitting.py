"""Cross-validated errors, used with clusters and with solvers that leave no factorisation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchml._core.validation.folds import assign_folds
from torchml._torch.outputs import to_numpy
from torchml.linear_model._errors.held_out import ErrorSet, HeldOutErrors
from torchml.linear_model._errors.repeats import Repeats, hash_features, look_up, may_matter
from torchml.linear_model._errors.sampling import draw_positions, sample_size
from torchml.linear_model._solvers.algebra import Array, convert, take
from torchml.linear_model._solvers.rows import Rows

# Fits some rows, and returns the coefficients and the intercept.
Refit = Callable[[Rows], tuple[Array, Array]]

# Five folds are too few: if there are half as many columns as rows, a fit to four fifths of the
# rows is already far worse than the full fit.
_N_FOLDS = 10


def fold_masks(rows: Rows, labels: np.ndarray | None, enough: int) -> list[Array]:
    """Return a mask (..., n, 1) for each of as many folds as it takes to hold out `enough` units.

    A unit is a row, or all the rows that share a label.
    """
    weights = to_numpy(rows.all_weights())
    weighted = np.flatnonzero(weights)
    units = np.arange(len(weighted))
    if labels is not None:
        units = np.unique(labels.flat[weighted], return_inverse=True)[1]
    folds, n_units = np.full(weights.shape, -1), int(units.max()) + 1
    folds.flat[weighted] = assign_folds(units, _N_FOLDS, np.random.default_rng(0))
    wanted = min(math.ceil(_N_FOLDS * enough / n_units), _N_FOLDS, n_units) if n_units > 1 else 0
    return [convert(folds == fold, rows.y) for fold in range(wanted)]


def errors_of_clusters(
    rows: Rows, clusters: np.ndarray, refit: Refit, indicators: list[slice]
) -> HeldOutErrors:
    """Hold out whole clusters. Repeats need no handling, since a row of a new cluster is new."""
    found = _measure(rows, clusters, refit, indicators)
    errors = found.errors.in_clusters(clusters[to_numpy(found.positions)[:, 0]])
    return HeldOutErrors.of(errors).with_categories(indicators, found.effects, found.is_known)


def errors_of_rows(rows: Rows, refit: Refit, indicators: list[slice]) -> HeldOutErrors:
    """Hold out random rows. If rows repeat, also measure with identical rows held out together."""
    found = _measure(rows, None, refit, indicators)
    errors, sample = HeldOutErrors.of(found.errors), rows.at(found.positions)
    repeats = Repeats.of(rows) if may_matter(rows, sample) else None
    if repeats is not None and len(repeated := repeats.repeated):
        found = _measure(rows, hash_features(rows.X), refit, indicators)
        is_repeated = look_up(repeated, hash_features(sample.X))[1][..., None]
        errors = errors.with_repeats(found.errors, is_repeated, repeated)
    return errors.with_categories(indicators, found.effects, found.is_known)


class _Measured(NamedTuple):
    """Some held-out rows. `HeldOutErrors.with_categories` explains the last two fields."""

    positions: Array
    errors: ErrorSet
    effects: np.ndarray
    is_known: np.ndarray


def _measure(
    rows: Rows, labels: np.ndarray | None, refit: Refit, indicators: list[slice]
) -> _Measured:
    weights, (*tasks, _, width) = rows.all_weights(), rows.X.shape
    masks = fold_masks(rows, labels, math.prod(tasks) * sample_size(width) // 2)
    held_out = rows._replace(weights=weights * sum(masks))
    positions = draw_positions(held_out)[0]
    sample = held_out.at(positions)
    errors, is_known = np.full(sample.y.shape, np.nan), np.ones(positions.shape, bool)
    effects = np.zeros((len(indicators), *errors.shape))
    for mask in masks:
        fitted = rows._replace(weights=weights * ~mask)
        coef, intercept = refit(fitted)
        is_in_fold = to_numpy(take(mask, positions, -2))
        np.copyto(errors, to_numpy(sample.y - sample.X @ coef - intercept), where=is_in_fold)
        is_absent = (rows.X.T @ fitted.weights == 0) if indicators else np.empty(0)
        for effect, columns in zip(effects, indicators, strict=True):
            np.copyto(effect, sample.X[:, columns] @ coef[columns], where=is_in_fold)
            is_known &= ~is_in_fold | (sample.X[:, columns] @ is_absent[columns] == 0)
    return _Measured(positions, ErrorSet(errors, to_numpy(sample.weights)), effects, is_known)
