"""The ways in which a row can be new to a model, judged from its features alone.

Each way needs its own intervals. Features that were seen a hundred times are predicted better than
new ones, and an unseen category is predicted worst.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._core import UNSEEN, Features
from torchml._core.saved import fetch_array
from torchml._core.trees.training import TrainingRows

# The kinds of row. From UNSEEN_CATEGORY on, there is one for each of `Novelty.unseen_sets`.
NEW_FEATURES, REPEATED_FEATURES, UNSEEN_CATEGORY = range(3)
# If a column had fewer missing values than this in training, one counts as an unseen category.
FEW_MISSING = 20


def category_keys(codes: np.ndarray) -> np.ndarray:
    """Number categories from 1, with 0 for a missing value and -1 for an unseen one."""
    return np.where(codes == UNSEEN, -1, np.nan_to_num(codes + 1)).astype(np.intp)


def sets_to_hide(sizes: Sequence[int]) -> list[list[int]]:
    """List the sets of columns to hide, given each column's number of categories.

    Each column comes alone, then the two with the most categories, then three, and so on. A row
    that is new in several columns takes the first set that holds them all. Columns with few
    categories are added last, since rows are seldom new in them.
    """
    order = sorted(range(len(sizes)), key=lambda column: -sizes[column])
    return [[i] for i in range(len(sizes))] + [order[:n] for n in range(2, len(sizes) + 1)]


def ignored_features(table: TrainingRows) -> np.ndarray:
    """Mark the features that must not decide a row's kind, lest a constraint on them break."""
    ignored = table.directions != 0
    ignored[list(table.unused)] = True
    return ignored


def feature_digests(table: TrainingRows) -> np.ndarray:
    return _predictor.hash_features(table.X, ignored_features(table))


def first_with_same_features(digests: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each of `rows` the position in `rows` of the first with the same features.

    Throughout the package, a repeated row is one with equal features, whatever its targets.
    """
    return _predictor.first_equal(digests.take(rows))


@dataclass(frozen=True, eq=False)
class Novelty:
    """What a model remembers of its training rows, to tell the kind of a row."""

    repeated: np.ndarray  # the sorted digests of features that occurred more than once
    ignored: np.ndarray  # for each feature, whether digests leave it out
    seen: dict[int, np.ndarray]  # for each feature of categories, whether each key occurred

    @classmethod
    def of(cls, table: TrainingRows, digests: np.ndarray | None) -> "Novelty":
        """Record a table that is not yet encoded. Without digests, no row counts as a repeat."""
        rows, repeated = table.weighted, np.empty(0, np.uint64)
        if digests is not None:
            is_repeated = (
                np.bincount(first_with_same_features(digests, rows), minlength=len(rows)) > 1
            )
            repeated = np.sort(digests.take(rows[is_repeated]))
        seen = {}
        for feature in np.flatnonzero(table.category_counts).tolist():
            keys = category_keys(table.X[:, feature].take(rows))
            counts = np.bincount(keys, minlength=table.category_counts[feature] + 2)
            seen[feature] = np.append(counts[0] >= FEW_MISSING, counts[1:] > 0)
        return cls(repeated, ignored_features(table), seen)

    @cached_property
    def unseen_sets(self) -> list[tuple[int, ...]]:
        """The features that are hidden for each kind, as `sets_to_hide` lists them."""
        features = list(self.seen)
        return [tuple(features[i] for i in columns) for columns in self._column_sets]

    @cached_property
    def _column_sets(self) -> list[list[int]]:
        return sets_to_hide([len(seen) for seen in self.seen.values()])

    @property
    def n_kinds(self) -> int:
        return UNSEEN_CATEGORY + len(self.unseen_sets)

    def kinds(self, X: Features, look_for_repeats: bool = True) -> np.ndarray | None:
        """Return the kind of each row, or None if every row must be `NEW_FEATURES`."""
        if not (self.seen or len(self.repeated)):
            return None
        kinds = np.full(X.shape[0], NEW_FEATURES)
        if look_for_repeats and len(self.repeated):
            digests = _predictor.hash_features(X, self.ignored)
            nearest = self.repeated.take(self.repeated.searchsorted(digests), mode="clip")
            kinds[nearest == digests] = REPEATED_FEATURES
        if self.seen:
            features, starts, seen = self._joined
            keys = category_keys(X[:, features])
            is_unseen = ~seen[starts + keys]
            n_unseen = is_unseen.sum(axis=1)
            kinds = np.where(n_unseen == 1, UNSEEN_CATEGORY + is_unseen.argmax(axis=1), kinds)
            if (is_several := n_unseen > 1).any():
                from_last = is_unseen[is_several][:, self._column_sets[-1][::-1]].argmax(axis=1)
                kinds[is_several] = self.n_kinds - 1 - from_last
        return kinds

    @cached_property
    def _joined(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """All of `seen` in one array. Key -1 reads the unused last place of the part before."""
        sizes = [len(seen) for seen in self.seen.values()]
        return list(self.seen), np.cumsum([0, *sizes[:-1]]), np.concatenate([*self.seen.values()])

    def export(self) -> dict[str, Any]:
        seen = {str(feature): seen for feature, seen in self.seen.items()}
        return {"repeated": self.repeated.view(np.int64), "ignored": self.ignored, "seen": seen}

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Novelty":
        seen = {}
        for key in saved["seen"]:
            if int(key) < 0 or not (count := int(category_counts[int(key)])):
                raise ValueError("a feature that has no categories lists some")
            seen[int(key)] = fetch_array(saved["seen"], key, np.bool_, (count + 2,))
        repeated = fetch_array(saved, "repeated", np.int64, (None,)).view(np.uint64)
        return cls(repeated, fetch_array(saved, "ignored", np.bool_, category_counts.shape), seen)
