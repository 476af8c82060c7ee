"""Held-out errors for each kind of row, and the interval bounds that follow from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.distributions import Errors
from torchml._core.memo import Memo
from torchml._core.robust import shares_of, tempered
from torchml._core.saved import HUGE, fetch, fetch_array, fetch_within
from torchml._core.validation.folds import at_most
from torchml._core.validation.novelty import (
    NEW_FEATURES,
    REPEATED_FEATURES,
    UNSEEN_CATEGORY,
    sets_to_hide,
)
from torchml._core.validation.ranks import RankedScores, effective_count
from torchml._inputs import check_integer

# A kind in addition to those of `Novelty`. It stands for any row drawn like the training rows,
# whether or not it repeats the features of one.
ANY_ROW = -1

_NO_DIGESTS = np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class ErrorSet:
    """The errors (..., m, outputs) of some held-out rows; NaN where unknown."""

    values: np.ndarray
    weights: np.ndarray | None  # (..., m, 1)
    n_clusters: float | None = None  # the effective number of clusters, if the rows are in clusters
    # Whether the largest weights are limited. It is False only for models from older files.
    is_tempered: bool = True

    def all_weights(self) -> np.ndarray:
        return np.ones((*self.values.shape[:-1], 1)) if self.weights is None else self.weights

    @cached_property
    def distribution(self) -> Errors:
        errors = Errors(self.values, self.all_weights())
        if self.weights is None or not self.is_tempered:
            return errors
        return Errors(self.values, _tempered(errors.weights))

    @cached_property
    def _count(self) -> np.ndarray:
        rows = effective_count(self.distribution.weights.mT)
        return rows if self.n_clusters is None else np.minimum(rows, self.n_clusters)

    def bounds(self, below: float, above: float) -> np.ndarray:
        """Return a lower and an upper bound on the error, with shape (2, ..., 1, outputs).

        `below` and `above` are the shares of new rows whose errors may fall below and above them.
        """
        values, weights = self.distribution.values.mT, self.distribution.weights.mT
        low = -RankedScores.of(-values, weights, self._count).bounds(below)
        high = RankedScores.of(values, weights, self._count).bounds(above)
        return np.stack([low, high])[..., None, :]

    def only(self, is_kept: np.ndarray) -> "ErrorSet":
        """Return a copy in which the rows that are not kept have weight zero."""
        return replace(self, weights=self.all_weights() * is_kept)

    def in_clusters(self, clusters: np.ndarray) -> "ErrorSet":
        weights = self.all_weights()[:, 0]
        if weights.any():
            weights = shares_of(weights / weights.max(), clusters)
        return ErrorSet(self.values, weights[:, None], float(effective_count(weights, clusters)))

    def unordered(self) -> "ErrorSet":
        """Replace the errors by evenly spaced quantiles, which cannot be traced back to rows.

        The number of quantiles is the effective sample size.
        """
        size = max(int(effective_count(self.distribution.weights[:, 0]) + 1e-6), 1)
        values = self.distribution.quantiles((np.arange(size) + 0.5) / size)[0].T
        if self.weights is None:
            return replace(self, values=values)
        typical = np.median(self.weights[self.weights > 0]) if self.weights.any() else 0.0
        return replace(self, values=values, weights=np.full((size, 1), typical))

    def at_most(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors and weights of at most `count` rows, chosen at random."""
        rows = at_most(np.arange(self.values.shape[-2]), count, random)
        return self.values[..., rows, :], self.all_weights()[..., rows, :]

    def export(self) -> dict[str, Any]:
        is_plain = self.weights is None or (self.weights == 1).all()
        return {
            "values": self.values,
            "weights": None if is_plain else self.weights,
            "n_clusters": self.n_clusters,
            "is_tempered": self.is_tempered,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], tasks: tuple[int, ...], n_outputs: int) -> "ErrorSet":
        values = fetch_array(saved, "values", np.float64, (*tasks, None, n_outputs))
        check_integer(values.shape[-2], "the number of errors", 1)
        weights, shape = saved["weights"], (*values.shape[:-1], 1)
        if weights is not None:
            weights = fetch_within(saved, "weights", shape, 0, np.finfo(float).max)
        n_clusters = fetch(saved, "n_clusters", float | None)
        if n_clusters is not None and not 0 <= n_clusters < HUGE:
            raise ValueError("the number of clusters is out of range")
        return cls(values, weights, n_clusters, fetch(saved, "is_tempered", bool))


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """The held-out errors, by kind of row.

    The errors of ANY_ROW give the quantiles. They also give the intervals of any kind that has no
    set of its own.
    """

    sets: dict[int, ErrorSet]
    repeated: np.ndarray  # the sorted hashes of the feature rows that were repeated in training
    _bounds: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, any_row: ErrorSet) -> "HeldOutErrors":
        return cls({ANY_ROW: any_row}, _NO_DIGESTS)

    def with_repeats(
        self, new_features: ErrorSet, is_repeated: np.ndarray, repeated: np.ndarray
    ) -> "HeldOutErrors":
        """Add the errors of rows that were held out together with all their repeats.

        `is_repeated` marks the rows of the ANY_ROW set that have repeats, and `repeated` holds the
        hashes of all repeated features.
        """
        sets, any_row = {**self.sets, NEW_FEATURES: new_features}, self.sets[ANY_ROW]
        if any_row.values.ndim > 2:  # In a batch of tasks, every row is treated as new.
            return HeldOutErrors(sets, _NO_DIGESTS)
        sets[REPEATED_FEATURES] = any_row.only(is_repeated)
        return HeldOutErrors(sets, repeated)

    def with_categories(
        self, indicators: list[slice], effects: np.ndarray, is_known: np.ndarray
    ) -> "HeldOutErrors":
        """Add separate sets of errors for rows with an unseen category.

        `effects` has shape (categorical columns, m, outputs), and holds what each column added to
        each held-out prediction. `is_known` has shape (m, 1), and says whether all of a row's
        categories also occur in the rows that were fitted.
        """
        if not len(effects):
            return self
        new, sets = self._set(NEW_FEATURES), dict(self.sets)
        for i, columns in enumerate(sets_to_hide([c.stop - c.start for c in indicators])):
            # Errors that stayed in the order of the rows would reveal the categories of each.
            hidden = replace(new, values=new.values + effects[columns].sum(axis=0))
            sets[UNSEEN_CATEGORY + i] = hidden.unordered()
        # Rows with new features are calibrated on the rows whose categories were known. If those
        # are under a quarter of the rows, they are too few, and all rows are used.
        has_weight = new.all_weights() > 0
        if has_weight.sum() / 4 <= (is_known & has_weight).sum() < has_weight.sum():
            sets[NEW_FEATURES] = new.only(is_known)
        return HeldOutErrors(sets, self.repeated)

    @property
    def distribution(self) -> Errors:
        return self.sets[ANY_ROW].distribution

    def bounds(self, kind: int, below: float, above: float) -> np.ndarray:
        """Return the errors (3, ..., 1, outputs) at the lower bound, median and upper bound."""

        def find() -> np.ndarray:
            ends = self._set(kind).bounds(below, above)
            # If repeats are too few for a finite bound, use the bound for new features.
            if kind == REPEATED_FEATURES:
                ends = np.where(np.isinf(ends), self._set(NEW_FEATURES).bounds(below, above), ends)
            median = self.distribution.quantiles(np.array([0.5]))[..., 0]
            return np.stack([ends[0], median, ends[1]])

        return self._bounds.recall((kind, below, above), find)

    def merge(self, later: "HeldOutErrors", counts: tuple[int, int], size: int) -> "HeldOutErrors":
        """Merge with the errors of later rows, keeping at most `size` errors of each kind.

        `counts` holds the numbers of earlier and later rows. Each side contributes errors in
        proportion to its count.
        """
        random = np.random.default_rng(sum(counts))
        # Round at random, so that small batches get their share on average.
        n_later = int(min(size / sum(counts), 1) * counts[1] + random.random())
        sets = {}
        for kind in sorted({*self.sets, *later.sets}):
            parts = [later._set(kind).at_most(n_later, random)]
            if kind < UNSEEN_CATEGORY or kind in self.sets:
                parts.append(self._set(kind).at_most(size - n_later, random))
            values, weights = (np.concatenate(p, axis=-2) for p in zip(*parts, strict=True))
            sets[kind] = ErrorSet(values, weights) if values.size else later.sets[kind]
        return HeldOutErrors(sets, np.union1d(self.repeated, later.repeated))

    def _set(self, kind: int) -> ErrorSet:
        return self.sets.get(kind, self.sets[ANY_ROW])

    def export(self) -> dict[str, Any]:
        sets = {str(kind): errors.export() for kind, errors in self.sets.items()}
        repeated = self.repeated.view(np.int64) if len(self.repeated) else None
        return {"sets": sets, "repeated": repeated}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], tasks: tuple[int, ...], n_outputs: int
    ) -> "HeldOutErrors":
        sets = {
            int(kind): ErrorSet.restore(errors, tasks, n_outputs)
            for kind, errors in saved["sets"].items()
        }
        if ANY_ROW not in sets:
            raise ValueError("the held-out errors are missing")
        if saved["repeated"] is None:
            return cls(sets, _NO_DIGESTS)
        return cls(sets, fetch_array(saved, "repeated", np.int64, (None,)).view(np.uint64))


def _tempered(weights: np.ndarray) -> np.ndarray:
    """Limit the influence of each task's heaviest rows. `weights` is (..., m, 1), and at most 1."""
    weights = weights.copy()
    for task in weights.reshape(-1, weights.shape[-2]):
        task[task > 0] = tempered(task[task > 0])
    return weights
