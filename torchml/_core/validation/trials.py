"""Fits that left some rows out, and those rows, ready to be predicted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.learner import Learner
from torchml._core.robust import shares_of
from torchml._core.threads import even_slices, thread_map
from torchml._core.trees.forest import Forest
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import Fold, at_most
from torchml._core.validation.ranks import effective_count


class Trial:
    """A learner, the table in the form that it saw, and the rows that it did not see."""

    learner: Learner
    table: TrainingRows
    held_out: np.ndarray

    def times_fitted(self, keys: np.ndarray) -> np.ndarray:
        """Count for each held-out row the fitted rows with its key, a small whole number.

        Unless a subclass knows better, all the other rows of the table count as fitted.
        """
        return np.bincount(keys[self.table.weighted])[keys[self.held_out]] - 1

    def locate(self, rows: np.ndarray, unseen: Sequence[int] = ()) -> Any:
        """Return the places of held-out rows, as if some of their categories were new."""
        return self.learner.locate(self._features(rows, unseen))

    def _features(self, rows: np.ndarray, unseen: Sequence[int]) -> Any:
        X = self.table.X[rows]
        return self.table.encoding.hide(X, unseen) if unseen else X


class FoldTrial(Trial):
    """A fit without one fold."""

    learner: Any  # of whichever kind the caller fitted

    def __init__(self, learner: Learner, table: TrainingRows, fold: Fold) -> None:
        self.learner, self.table, (self.fitted, self.held_out) = learner, table, fold

    def times_fitted(self, keys: np.ndarray) -> np.ndarray:
        return np.bincount(keys[self.fitted], minlength=keys.max() + 1)[keys[self.held_out]]


class OtherRowsTrial(Trial):
    """A fit to other samples of the same data, which has seen no row of the table.

    The table's other rows stand in for those samples when categories are counted.
    """

    def __init__(self, learner: Learner, table: TrainingRows, rows: np.ndarray) -> None:
        self.learner, self.table, self.held_out = learner, table, rows


class OutOfBagTrial(Trial):
    """A forest, in which each row meets only the trees that did not draw it."""

    learner: Forest

    def __init__(self, forest: Forest, table: TrainingRows, rows: np.ndarray) -> None:
        leaves = forest.out_of_bag_places(rows)
        has_tree = leaves.max(axis=1) >= 0
        self.learner, self.table = forest, table
        self.held_out, self._leaves = rows[has_tree], leaves[has_tree]

    def locate(self, rows: np.ndarray, unseen: Sequence[int] = ()) -> np.ndarray:
        leaves = self._leaves[self.held_out.searchsorted(rows)]
        return self.learner.locate(self._features(rows, unseen), leaves) if unseen else leaves


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some of the held-out rows of some trials. Results list them trial by trial."""

    table: TrainingRows
    parts: list[tuple[Trial, np.ndarray]]
    unseen: tuple[int, ...] = ()  # features whose categories count as new

    @classmethod
    def of(cls, table: TrainingRows, trials: Sequence[Trial]) -> "HeldOut":
        return cls(table, [(trial, trial.held_out) for trial in trials])

    def where(self, keep: Callable[[Trial], np.ndarray]) -> "HeldOut":
        """Keep the rows that a mask of each trial's `held_out` marks."""
        parts = [
            (trial, rows[keep(trial)[trial.held_out.searchsorted(rows)]])
            for trial, rows in self.parts
        ]
        return HeldOut(self.table, parts, self.unseen)

    def at_most(self, count: int, random: np.random.Generator) -> "HeldOut":
        if len(self) <= count:
            return self
        parts = [
            (trial, at_most(rows, -(-count * len(rows) // len(self)), random))
            for trial, rows in self.parts
        ]
        return HeldOut(self.table, parts, self.unseen)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([self.table.weighted[:0], *(rows for _, rows in self.parts)])

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's tempered weight, scaled to a sum of 1."""
        weights = self.table.weights
        return shares_of(
            np.ones(len(self)) if weights is None else weights[self.rows], self.clusters
        )

    @cached_property
    def clusters(self) -> np.ndarray | None:
        return self.table.clusters_of(self.rows)

    @cached_property
    def count(self) -> float:
        """The effective number of independent rows."""
        return float(effective_count(self.shares, self.clusters))

    def map(self, ask: Callable[[Any, Any, np.ndarray], np.ndarray]) -> np.ndarray:
        """Join `ask(learner, places, rows)` over blocks of the rows."""
        found = thread_map(lambda block: ask(*block), self._blocks, self._n_threads)
        return np.concatenate(found)

    def quantiles(self, calibration: QuantileCalibration, levels: np.ndarray) -> np.ndarray:
        """Return (rows, outputs, levels)."""
        return self.map(
            lambda learner, places, _: learner.distribution(places, calibration).quantiles(levels)
        )

    @property
    def _n_threads(self) -> int:
        return (
            self.table.n_threads if len(self) > self.parts[0][0].learner.rows_per_block // 8 else 1
        )

    @cached_property
    def _blocks(self) -> list[tuple[Learner, Any, np.ndarray]]:
        n_threads = -(-self._n_threads // len(self.parts))
        blocks = [
            (trial, rows[run])
            for trial, rows in self.parts
            for run in even_slices(len(rows), trial.learner.rows_per_block, n_threads)
        ]

        def locate(block: tuple[Trial, np.ndarray]) -> tuple[Learner, Any, np.ndarray]:
            trial, rows = block
            return trial.learner, trial.locate(rows, list(self.unseen)), rows

        return thread_map(locate, blocks, self._n_threads)
