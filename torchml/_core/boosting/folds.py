"""The rows that each fit of a centre leaves out."""

from typing import NamedTuple

import numpy as np

from torchml._core.trees.training import TrainingRows, renumbered
from torchml._core.validation.folds import N_FOLDS

MOST_IN_FOLD = 25_000  # rows
SHARED_PART, MOST_SHARED = 8, 100  # one in 8 of a fold's rows or clusters is shared, up to 100


class CrossFold(NamedTuple):
    """The rows of one fold, as positions among the rows that a stack is fitted to."""

    fitted: np.ndarray
    held_out: np.ndarray
    shared: np.ndarray  # a few rows of another fold, also left out, to compare two fits' errors


def cross_folds(
    table: TrainingRows, rows: np.ndarray, rows_boosted: int, random: np.random.Generator
) -> list[CrossFold]:
    """Hold out each fifth in turn. A larger table needs fewer folds, and smaller ones.

    Folds are added until their number times the number of rows reaches `rows_boosted`.
    """
    places = np.arange(len(rows))
    units = places if table.clusters is None else renumbered(table.clusters, rows)
    n_units = int(units.max()) + 1
    if (n_folds := min(max(N_FOLDS, len(rows) // MOST_IN_FOLD), n_units)) < 2:
        return []
    lots = random.permutation(n_units).take(units)
    folds, wanted = lots % n_folds, min(-(-rows_boosted // len(rows)), n_folds)
    n_shared = min(n_units // n_folds // SHARED_PART, MOST_SHARED) if wanted > 1 else 0
    # The next fit leaves these rows out too.
    second = np.where((lots < n_shared * n_folds) & (folds < wanted), (folds + 1) % wanted, -1)
    return [
        CrossFold(places[(folds != i) & (second != i)], places[folds == i], places[second == i])
        for i in range(wanted)
    ]
