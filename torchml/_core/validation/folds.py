"""Which rows to hold out.

Rows are held out by unit: a row alone, a cluster, or all the rows that share their features.
`units` numbers them from 0, and says for each row which it belongs to.
"""

from typing import NamedTuple

import numpy as np

N_FOLDS = 5
MOST_HELD_OUT = 10_000  # rows; more would add little to any choice or calibration


class Fold(NamedTuple):
    """The rows to fit and the rows to judge by. Others may be in neither."""

    fitted: np.ndarray
    held_out: np.ndarray


def assign_folds(units: np.ndarray, n_folds: int, random: np.random.Generator) -> np.ndarray:
    """Deal the units out at random, and return each row's fold."""
    return random.permutation(units.max() + 1).take(units) % n_folds


def cross_validation_folds(
    rows: np.ndarray, units: np.ndarray | None, enough: int, random: np.random.Generator
) -> list[Fold]:
    """Hold out each fifth of the units, or less of a large table, until `enough` are held out."""
    units = np.arange(len(rows)) if units is None else units
    n_units = int(units.max()) + 1
    n_folds = min(max(N_FOLDS, n_units // MOST_HELD_OUT), n_units)
    folds = assign_folds(units, n_folds, random)
    wanted = min(-(-enough * n_folds // n_units), n_folds) if n_folds > 1 else 0
    return [Fold(rows[folds != fold], rows[folds == fold]) for fold in range(wanted)]


def split_once(
    rows: np.ndarray, units: np.ndarray, count: int, random: np.random.Generator
) -> Fold:
    """Hold out `count` units, chosen uniformly at random."""
    is_held_out = np.isin(units, random.choice(units.max() + 1, count, replace=False))
    return Fold(rows[~is_held_out], rows[is_held_out])


def at_most(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return the rows, or a sorted random sample of `count` of them if there are more."""
    return rows if len(rows) <= count else np.sort(random.choice(rows, count, replace=False))
