"""Find the rows that share their features, which a row with new features has no help from."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from torchml import _predictor
from torchml._core.validation.novelty import first_with_same_features
from torchml.linear_model._solvers.algebra import Array, convert, to_numpy
from torchml.linear_model._solvers.rows import Rows

_TASK_SALT = np.uint64(0x9E3779B97F4A7C15)


def most_distinct_rows(width: int) -> int:
    """Return the number of distinct rows beyond which repeats no longer matter.

    The leverages of all rows add up to at most d. Among over 100 d distinct ones, leaving out a
    row's repeats with it changes its error by under 1% on average.
    """
    return max(100 * width, 2000)


def hash_features(X: Array) -> np.ndarray:
    """Return a digest (..., n) of each row's features. No two tasks share one."""
    *tasks, count, width = X.shape
    if isinstance(X, torch.Tensor):
        X = to_numpy(X if X.dtype == torch.float32 else X.double()).reshape(-1, width)
    digests = _predictor.hash_features(X, np.zeros(width, bool)).reshape(*tasks, count)
    return digests + np.arange(math.prod(tasks), dtype=np.uint64).reshape(*tasks, 1) * _TASK_SALT


def may_matter(rows: Rows, sample: Rows) -> bool:
    """Whether there may be repeats that matter. Hashing all rows would cost far more than this."""
    limit = most_distinct_rows(rows.X.shape[-1])
    if rows.X.shape[-2] <= limit:
        return _count_ties(rows) > 0
    # With `limit` distinct rows that each occur twice, so many sampled ones hold about 16 ties.
    some = sample.part(slice(None, None, max(sample.X.shape[-2] // int(8 * limit**0.5), 1)))
    return _count_ties(some) > some.X.shape[-2] ** 2 / (16 * limit)


class Repeats(NamedTuple):
    """For each distinct row of features, totals over the rows of positive weight that have it."""

    digests: np.ndarray  # sorted
    totals: np.ndarray  # (digests, 2 + outputs): of 1, the weight, and the weight times y

    @classmethod
    def of(cls, rows: Rows) -> "Repeats | None":
        """Return None if there are too many distinct rows for repeats to matter."""
        weights, y = to_numpy(rows.all_weights()), to_numpy(rows.y)
        terms = np.concatenate([np.ones_like(weights), weights, weights * y], axis=-1)
        digests, kept = hash_features(rows.X).ravel(), np.flatnonzero(weights)
        return cls._add_up(digests, terms.reshape(len(digests), -1), kept, rows)

    def merge(self, other: "Repeats", like: Rows) -> "Repeats | None":
        digests, terms = (np.concatenate(pair) for pair in zip(self, other, strict=True))
        return self._add_up(digests, terms, np.arange(len(digests)), like)

    @classmethod
    def _add_up(
        cls, digests: np.ndarray, terms: np.ndarray, kept: np.ndarray, like: Rows
    ) -> "Repeats | None":
        first = first_with_same_features(digests, kept)
        distinct = np.flatnonzero(first == np.arange(len(first)))
        *tasks, _, width = like.X.shape
        if len(distinct) > math.prod(tasks) * most_distinct_rows(width):
            return None
        distinct = distinct[np.argsort(digests[kept[distinct]])]
        totals = [np.bincount(first, term[kept])[distinct] for term in terms.T]
        return cls(digests[kept[distinct]], np.stack(totals, axis=1))

    @property
    def repeated(self) -> np.ndarray:
        """The digests of the features that occur more than once."""
        return self.digests[self.totals[:, 0] > 1]

    def pooled(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        """Give each of some rows the mean y and total weight of all with its features.

        Also return which of them, as (..., n, 1), have repeats.
        """
        places, is_listed = look_up(self.digests, hash_features(rows.X))
        totals = self.totals[places]
        is_repeated = (is_listed & (totals[..., 0] > 1))[..., None]
        weights = np.where(is_repeated, totals[..., 1:2], to_numpy(rows.all_weights()))
        y = np.where(is_repeated, totals[..., 2:] / weights, to_numpy(rows.y))
        return Rows(rows.X, convert(y, rows.y), convert(weights, rows.y)), is_repeated


def look_up(listed: np.ndarray, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of digests among some sorted ones, and whether each is there."""
    places = np.minimum(listed.searchsorted(digests), len(listed) - 1)
    return places, listed[places] == digests


def _count_ties(rows: Rows) -> float:
    """Count, for the mean task, the rows whose projection on one direction equals another's."""
    X, direction = rows.X, _direction(rows.X.shape[-1])
    # Not by BLAS, whose rounding of a row depends on where the row stands.
    if isinstance(X, torch.Tensor):
        keys = to_numpy((X * convert(direction, X)).sum(-1))
    else:
        keys = X @ direction if rows.is_sparse else np.einsum("ij,j->i", X, direction)
    if rows.weights is not None:
        keys[to_numpy(rows.weights)[..., 0] == 0] = np.nan
    keys.sort()
    return np.count_nonzero(keys[..., 1:] == keys[..., :-1]) * keys.shape[-1] / keys.size


@lru_cache(maxsize=8)
def _direction(width: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.0, width)
