"""Find rows with identical features.

A held-out row is easier to predict if its repeats stay in the fit. A row with new features has no
such help, so its errors are measured separately.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from torchml import _predictor
from torchml._core.validation.novelty import first_with_same_features
from torchml._torch.outputs import to_numpy
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.rows import Rows

_FIRST_COLUMNS = 16
_TASK_SALT = np.uint64(0x9E3779B97F4A7C15)


def most_distinct_rows(width: int) -> int:
    """Return the number of distinct rows beyond which repeats no longer matter.

    The leverages of all rows add up to at most d. With more than 100 d distinct rows, leaving out a
    row's repeats together with it changes its error by under 1% on average.
    """
    return max(100 * width, 2000)


def hash_features(X: Array) -> np.ndarray:
    """Return a hash (..., n) of each row's features. The hash also depends on the row's task."""
    *tasks, count, width = X.shape
    if isinstance(X, torch.Tensor):
        X = to_numpy(X if X.dtype == torch.float32 else X.double()).reshape(-1, width)
    digests = _predictor.hash_features(X, np.zeros(width, bool)).reshape(*tasks, count)
    return digests + np.arange(math.prod(tasks), dtype=np.uint64).reshape(*tasks, 1) * _TASK_SALT


def may_matter(rows: Rows, sample: Rows) -> bool:
    """Test cheaply whether there may be repeats that matter, to avoid hashing all the rows."""
    limit = most_distinct_rows(rows.X.shape[-1])
    if rows.X.shape[-2] <= limit:
        # Rows that differ in their first few columns differ, which spares reading the others.
        first = rows if rows.is_sparse else rows._replace(X=rows.X[..., :_FIRST_COLUMNS])
        is_whole = first.X.shape == rows.X.shape
        return _count_ties(first) > 0 and (is_whole or _count_ties(rows) > 0)
    # If there are at most `limit` distinct rows and each occurs at least twice, a sample of this
    # size is expected to hold about 16 ties or more.
    some = sample.part(slice(None, None, max(sample.X.shape[-2] // int(8 * limit**0.5), 1)))
    return _count_ties(some) > some.X.shape[-2] ** 2 / (16 * limit)


class Repeats(NamedTuple):
    """For each distinct row of features, totals over the rows of positive weight that have it."""

    digests: np.ndarray  # sorted
    # (digests, 2 + outputs): the count, the sum of weights, the sums of weight times y
    totals: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Repeats | None":
        """Total the rows by their features, or return None if there are too many distinct rows."""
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
        """Give each row the mean y and total weight of all the training rows with its features.

        Also return a mask (..., n, 1) of the rows that have repeats.
        """
        places, is_listed = look_up(self.digests, hash_features(rows.X))
        totals = self.totals[places]
        is_repeated = (is_listed & (totals[..., 0] > 1))[..., None]
        weights = np.where(is_repeated, totals[..., 1:2], to_numpy(rows.all_weights()))
        y = np.where(is_repeated, totals[..., 2:] / weights, to_numpy(rows.y))
        return Rows(rows.X, convert(y, rows.y), convert(weights, rows.y)), is_repeated


def look_up(listed: np.ndarray, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of `digests` in the sorted array `listed`, and whether each is there."""
    places = np.minimum(listed.searchsorted(digests), len(listed) - 1)
    return places, listed[places] == digests


def _count_ties(rows: Rows) -> float:
    """Count the rows whose projection on a fixed direction equals that of another row.

    Identical rows always tie in this way. For a batch, the result is the mean over the tasks.
    """
    X, direction = rows.X, _direction(rows.X.shape[-1])
    # Avoid BLAS, whose rounding depends on a row's position and could separate identical rows.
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
