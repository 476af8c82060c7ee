"""A bounded, mergeable sample of rows, whose leave-one-out residuals give the quantiles."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from torchml.linear_model._algebra import Array, beside, namespace, take, to_numpy
from torchml.linear_model._rows import Rows

# Copies of a row hide its error from leave-one-out by about their number times d / n. Beyond this
# many rows per column that is too little to be worth looking for them.
_ROWS_PER_COLUMN = 100


def sample_size(width: int) -> int:
    """A sampled row costs twice what it does in the fit, so fewer are kept of wide data."""
    return 2000 if width <= 128 else 1000 if width <= 512 else 500


class Tally(NamedTuple):
    """The fingerprint and weight of every row, each (..., n)."""

    keys: np.ndarray
    weights: np.ndarray

    def copies(self) -> np.ndarray:
        """Return for each row the total weight of the rows that equal it."""
        keys = np.where(self.weights > 0, self.keys, np.nan)
        ordered, copies = np.sort(keys), self.weights.copy()
        for task in map(tuple, np.argwhere((ordered[..., 1:] == ordered[..., :-1]).any(-1))):
            groups = np.unique(keys[task], return_inverse=True)[1]
            copies[task] = np.bincount(groups, self.weights[task])[groups]
        return copies


class Sample(NamedTuple):
    """The rows of lowest random priority among `n_rows`, and their `positions` (..., m, 1)."""

    rows: Rows
    positions: Array
    priorities: np.ndarray
    n_rows: int
    tally: Tally | None

    def copies(self) -> Array:
        """Return the weight that leaves with each row: its own and that of its duplicates."""
        if self.tally is None:
            return self.rows.all_weights()
        copies = np.take_along_axis(self.tally.copies(), to_numpy(self.positions)[..., 0], -1)
        return beside(self.rows.y, copies[..., None])

    def merge(self, other: "Sample") -> "Sample":
        xp, width = namespace(self.rows.y), self.rows.X.shape[-1]
        count, tally = self.n_rows + other.n_rows, None
        if self.tally and other.tally and count <= _tally_limit(width):
            pairs = zip(self.tally, other.tally, strict=True)
            tally = Tally(*(np.concatenate(pair, axis=-1) for pair in pairs))
        columns = [
            (*sample.rows[:2], sample.rows.all_weights(), sample.positions + start)
            for sample, start in ((self, 0), (other, self.n_rows))
        ]
        X, y, weights, positions = (xp.concatenate(p, axis=-2) for p in zip(*columns, strict=True))
        priorities = np.concatenate([self.priorities, other.priorities], axis=-1)
        kept = np.argsort(priorities)[..., : sample_size(width)]
        chosen = beside(y, kept[..., None])
        return Sample(
            Rows(X, y, weights).at(chosen),
            take(positions, chosen, -2),
            np.take_along_axis(priorities, kept, -1),
            count,
            tally,
        )


def draw_sample(rows: Rows, seed: int = 0, borrow: bool = False) -> Sample:
    """Sample the rows, into a copy unless they may be borrowed. Seeds must differ to merge."""
    count, width = rows.X.shape[-2:]
    positions, priorities = draw_positions(rows, seed)
    if positions.shape[-2] < count:
        chosen = rows.at(positions).part(slice(None))
    else:
        X, y, _ = rows.part(slice(None))
        chosen = Rows(X if borrow else 1 * X, 1 * y, 1 * rows.all_weights())
    tally = None
    if count <= _tally_limit(width):
        tally = Tally(fingerprints(rows), to_numpy(rows.all_weights())[..., 0].copy())
    return Sample(chosen, positions, priorities, count, tally)


def draw_positions(rows: Rows, seed: int = 0) -> tuple[Array, np.ndarray]:
    """Choose rows of positive weight at random, or all rows in order if they are few."""
    shape, size = tuple(rows.y.shape[:-1]), sample_size(rows.X.shape[-1])
    count, rng = shape[-1], np.random.default_rng(seed)
    if count > size and rows.weights is None:
        # The lowest few of `count` uniform priorities can be drawn without the others.
        positions = np.sort(rng.choice(count, size, replace=False))
        lowest = -np.expm1(-np.cumsum(rng.exponential(size=size) / (count - np.arange(size))))
        positions, priorities = (
            np.tile(row, (*shape[:-1], 1)) for row in (positions, rng.permutation(lowest))
        )
    else:
        priorities = rng.random(count) + (to_numpy(rows.all_weights())[..., 0] == 0)
        if count > size:
            positions = np.argpartition(priorities, size)[..., :size].copy()
            priorities = np.take_along_axis(priorities, positions, -1)
        else:
            positions = np.tile(np.arange(count), (*shape[:-1], 1))
    return beside(rows.y, positions[..., None]), priorities


def fingerprints(rows: Rows) -> np.ndarray:
    """Return a number per row that is equal for equal rows and, all but surely, for no others."""
    x_key, y_key = (_project(matrix).view(np.uint64) for matrix in rows[:2])
    mixed = x_key * np.uint64(0x9E3779B97F4A7C15) + y_key
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(11)) / 2.0**53


def _project(matrix: Array) -> np.ndarray:
    # Not by BLAS, whose rounding of a row depends on where the row stands.
    direction = _direction(matrix.shape[-1])
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,j->i", matrix, direction)
    if isinstance(matrix, torch.Tensor):
        return to_numpy((matrix * beside(matrix, direction)).sum(-1))
    return matrix @ direction


@lru_cache(maxsize=8)
def _direction(width: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.0, width)


def _tally_limit(width: int) -> int:
    return max(_ROWS_PER_COLUMN * width, sample_size(width))
