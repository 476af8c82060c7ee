"""Held-out errors for each kind of row, and the ends of intervals that they give."""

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

# One more kind than `Novelty` has: a row like the fitted ones, whether it repeats one or not.
ANY_ROW = -1

_NO_DIGESTS = np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class ErrorSet:
    """The errors (..., m, outputs) of some held-out rows; NaN where unknown."""

    values: np.ndarray
    weights: np.ndarray | None  # (..., m, 1)
    n_clusters: float | None = None  # their effective number, if the rows are not independent
    is_tempered: bool = True  # False only in a model that was saved before weights were tempered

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
        """Return the errors (2, ..., 1, outputs) that leave out these shares of new rows."""
        values, weights = self.distribution.values.mT, self.distribution.weights.mT
        low = -RankedScores.of(-values, weights, self._count).bounds(below)
        high = RankedScores.of(values, weights, self._count).bounds(above)
        return np.stack([low, high])[..., None, :]

    def only(self, is_kept: np.ndarray) -> "ErrorSet":
        """Leave the other rows without weight."""
        return replace(self, weights=self.all_weights() * is_kept)

    def in_clusters(self, clusters: np.ndarray) -> "ErrorSet":
        weights = self.all_weights()[:, 0]
        if weights.any():
            weights = shares_of(weights / weights.max(), clusters)
        return ErrorSet(self.values, weights[:, None], float(effective_count(weights, clusters)))

    def unordered(self) -> "ErrorSet":
        """Return as many evenly spaced quantiles as the rows are worth, which name no row."""
        size = max(int(effective_count(self.distribution.weights[:, 0]) + 1e-6), 1)
        values = self.distribution.quantiles((np.arange(size) + 0.5) / size)[0].T
        if self.weights is None:
            return replace(self, values=values)
        typical = np.median(self.weights[self.weights > 0]) if self.weights.any() else 0.0
        return replace(self, values=values, weights=np.full((size, 1), typical))

    def at_most(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors and weights of some of the rows."""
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
    """The errors of ANY_ROW, which give the quantiles, and of each kind that differs from it."""

    sets: dict[int, ErrorSet]
    repeated: np.ndarray  # the sorted digests of the features of kind REPEATED_FEATURES
    _bounds: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, any_row: ErrorSet) -> "HeldOutErrors":
        return cls({ANY_ROW: any_row}, _NO_DIGESTS)

    def with_repeats(
        self, new_features: ErrorSet, is_repeated: np.ndarray, repeated: np.ndarray
    ) -> "HeldOutErrors":
        """Add the errors of rows held out with their repeats; `is_repeated` is for ANY_ROW's."""
        sets, any_row = {**self.sets, NEW_FEATURES: new_features}, self.sets[ANY_ROW]
        if any_row.values.ndim > 2:  # The tasks of a batch take every row to be new.
            return HeldOutErrors(sets, _NO_DIGESTS)
        sets[REPEATED_FEATURES] = any_row.only(is_repeated)
        return HeldOutErrors(sets, repeated)

    def with_categories(
        self, indicators: list[slice], effects: np.ndarray, is_known: np.ndarray
    ) -> "HeldOutErrors":
        """Tell rows with an unseen category from the other rows with new features.

        `effects` (columns of categories, m, outputs) is what each column added to a held-out
        prediction. `is_known` (m, 1) is whether other rows had all of a row's categories.
        """
        if not len(effects):
            return self
        new, sets = self._set(NEW_FEATURES), dict(self.sets)
        for i, columns in enumerate(sets_to_hide([c.stop - c.start for c in indicators])):
            # Errors that stayed in the order of the rows would reveal the categories of each.
            hidden = replace(new, values=new.values + effects[columns].sum(axis=0))
            sets[UNSEEN_CATEGORY + i] = hidden.unordered()
        # If nearly every row has a category of its own, those rows are all there is to go by.
        has_weight = new.all_weights() > 0
        if has_weight.sum() / 4 <= (is_known & has_weight).sum() < has_weight.sum():
            sets[NEW_FEATURES] = new.only(is_known)
        return HeldOutErrors(sets, self.repeated)

    @property
    def distribution(self) -> Errors:
        return self.sets[ANY_ROW].distribution

    def bounds(self, kind: int, below: float, above: float) -> np.ndarray:
        """Return errors (3, ..., 1, outputs): the low end's, the median and the high end's."""

        def find() -> np.ndarray:
            ends = self._set(kind).bounds(below, above)
            if kind == REPEATED_FEATURES:  # where repeats are few, rows that are newer stand in
                ends = np.where(np.isinf(ends), self._set(NEW_FEATURES).bounds(below, above), ends)
            median = self.distribution.quantiles(np.array([0.5]))[..., 0]
            return np.stack([ends[0], median, ends[1]])

        return self._bounds.recall((kind, below, above), find)

    def merge(self, later: "HeldOutErrors", counts: tuple[int, int], size: int) -> "HeldOutErrors":
        """Keep `size` errors of each kind, in proportion to the counts of rows they stand for."""
        random = np.random.default_rng(sum(counts))
        # Rounded at random, so that small parts get their share in the long run.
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
    """Limit the say of each task's heaviest rows. `weights` is (..., m, 1), and at most 1."""
    weights = weights.copy()
    for task in weights.reshape(-1, weights.shape[-2]):
        task[task > 0] = tempered(task[task > 0])
    return weights
