"""Grow a forest in groups of trees, each of which has a sample of its own on some worker."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from torchml._core.samples import Sample, Samples
from torchml._core.trees.bagging import Bagged
from torchml._core.trees.forest import Forest
from torchml._core.trees.presort import tame_weights
from torchml._core.trees.training import TrainingRows

# Grows some trees on a table, and sets the gains that feature importances are computed from.
Grow = Callable[[range, TrainingRows], Bagged]


class Group(NamedTuple):
    """Trees, and the rows of their sample."""

    trees: Bagged | None  # a warm start may add none to a sample
    y: np.ndarray
    weights: np.ndarray
    positions: np.ndarray


def grow_in_groups(
    grow: Grow, indices: range, like: TrainingRows, samples: Samples, earlier: Bagged | None
) -> tuple[Forest, np.ndarray]:
    """Return the forest, and the positions of its rows in the whole table.

    The trees are assigned to the samples in rotation. The forest lists its rows sample by sample,
    so the earlier trees of a warm start still point to the right rows.
    """
    numbers = range(min(samples.count, indices.stop))
    job = partial(_grow_group, grow, indices, samples.count)
    grown, *rows = zip(*samples.map_tables(job, numbers, like, like.encoding), strict=True)
    starts = np.cumsum([0, *map(len, rows[0][:-1])]).tolist()
    parts = [
        trees._replace(members=trees.members + start)
        for trees, start in zip(grown, starts, strict=True)
        if trees is not None
    ]
    y, weights, positions = map(np.concatenate, rows)
    trees = Bagged.join([earlier, *parts] if earlier else parts)
    return Forest(trees, y, tame_weights(weights)), positions


def _grow_group(
    grow: Grow, indices: range, n_groups: int, number: int, table: TrainingRows, sample: Sample
) -> Group:
    own = indices[(number - indices.start) % n_groups :: n_groups]
    return Group(grow(own, table) if own else None, *sample[1:])
