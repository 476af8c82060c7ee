"""The rows that trees are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.forecast.timeline import Timeline
from torchml._core.robust import tempered
from torchml._core.trees.bagging import Bagging
from torchml._core.trees.encoding import NO_ENCODING, CategoryEncoding
from torchml._core.trees.presort import SortedRows, presort
from torchml._core.trees.rules import Rules


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Checked arrays, and what is known of their features."""

    X: Features  # this and the next two include the features that `encoding` adds
    category_counts: np.ndarray  # of each feature; 0 for those that are ordered
    directions: np.ndarray  # of each feature's monotonic constraint
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None  # rescaled; None if all are equal
    clusters: np.ndarray | None = None
    unused: tuple[int, ...] = ()  # features that no split may use
    encoding: CategoryEncoding = NO_ENCODING
    output_scales: np.ndarray | None = None  # splits are chosen on y divided by these
    n_threads: int = 1
    timeline: Timeline | None = None

    @cached_property
    def weighted(self) -> np.ndarray:
        """The rows that have any weight. No others take part in a fit."""
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of the tempered weight, for choices that affect all rows."""
        return tempered(np.ones(len(self.y)) if self.weights is None else self.weights)

    @property
    def scaled_y(self) -> np.ndarray:
        return self.y if self.output_scales is None else self.y / self.output_scales

    def take(self, rows: np.ndarray) -> "TrainingRows":
        weights = None if self.weights is None else self.weights[rows]
        clusters = self.clusters_of(rows)
        return replace(self, X=self.X[rows], y=self.y[rows], weights=weights, clusters=clusters)

    def presort(self) -> SortedRows:
        sample = presort(
            self.X, self.scaled_y, self.weights, self.category_counts > 0, self.n_threads
        )
        sample.features["direction"] = self.directions
        for feature in (*self.unused, *self.encoding.statistics):
            sample.make_constant(feature)
        return sample

    @cached_property
    def sorted(self) -> SortedRows:
        """One presort for many trees, each of which must grow on its own `resample` of it."""
        return self.presort()

    def clusters_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the clusters of some rows, numbered from 0."""
        return renumbered(self.clusters, rows)

    def bagging(self, rules: Rules, seed: int, draws: float | None, rows: np.ndarray) -> Bagging:
        """Plan a forest of some of these rows."""
        return Bagging(self.sorted, rules, seed, draws, rows, self.clusters_of(rows))


def renumbered(numbers: np.ndarray | None, rows: np.ndarray) -> Any:
    """Return the clusters or groups of some rows, numbered from 0; None if there are none."""
    if numbers is None:
        return None
    return np.unique(numbers[rows], return_inverse=True)[1].astype(np.int64, copy=False)
