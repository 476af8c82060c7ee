"""A table's dated rows, and the forward folds on which a model is tried."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from torchml._core.forecast.outlook import horizons, span_of
from torchml._core.forecast.timeline import dated_rows, forward_folds
from torchml._core.robust import shares_of
from torchml._core.trees.training import renumbered
from torchml._core.validation.folds import Fold

N_PERIODS = 9
# An untuned model is otherwise fitted only once, so each fold fits at most this share of a large
# table.
PLAIN_SHARE, PLAIN_ROWS = 0.35, 2000


@dataclass(frozen=True, eq=False)
class Backtest:
    """The held-out rows of forward folds, one fold after another."""

    rows: np.ndarray
    y: np.ndarray  # (rows, outputs)
    times: np.ndarray
    horizons: np.ndarray  # time since the end of the fold's fitted rows, in training spans
    folds: np.ndarray
    weights: np.ndarray
    units: np.ndarray | None  # the user's clusters

    def take(self, places: np.ndarray) -> "Backtest":
        arrays = {field.name: getattr(self, field.name)[places] for field in fields(self)[:-1]}
        return Backtest(**arrays, units=renumbered(self.units, places))

    @cached_property
    def shares(self) -> np.ndarray:
        return shares_of(self.weights / self.weights.max(), self.units)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Group the rows into a few periods, since rows close in time have correlated errors."""
        return np.sort(self.times).searchsorted(self.times) * N_PERIODS // len(self.times)


@dataclass(frozen=True, eq=False)
class History:
    """The training rows of any model, with their times."""

    feature: int
    times: np.ndarray
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None
    clusters: np.ndarray | None

    @cached_property
    def weighted(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @cached_property
    def dated(self) -> np.ndarray:
        return dated_rows(self.times, self.weighted)

    @cached_property
    def span(self) -> float:
        return span_of(self.times[self.dated])

    def folds(self, is_plain: bool, least_rows: int = PLAIN_ROWS) -> list[Fold]:
        """Return the forward folds, or none if the rows have fewer than three distinct times."""
        most = max(int(PLAIN_SHARE * len(self.dated)), least_rows) if is_plain else None
        return forward_folds(self.times, self.dated, self.clusters, most)

    def backtest(self, folds: Sequence[Fold]) -> Backtest:
        rows, times = np.concatenate([fold.held_out for fold in folds]), self.times
        ahead = [horizons(times[own], times[fitted].max(), self.span) for fitted, own in folds]
        return Backtest(
            rows,
            self.y[rows],
            times[rows],
            np.concatenate(ahead),
            np.repeat(np.arange(len(folds)), list(map(len, ahead))),
            np.ones(len(rows)) if self.weights is None else self.weights[rows],
            renumbered(self.clusters, rows),
        )
