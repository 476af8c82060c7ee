"""Target statistics that represent a column with too many categories to split into subsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchml._core import UNSEEN, Features
from torchml._core.saved import HUGE, fetch_within
from torchml._core.trees.forest import Forest


def category_slots(codes: np.ndarray) -> np.ndarray:
    """Return each code's row in a category table. Missing and unseen codes get the last row."""
    return np.fmax(codes, -1).astype(np.intp)


class CategoryStatistics(NamedTuple):
    """The statistics that represent the categories of one feature."""

    table: np.ndarray  # (categories + 1, statistics)
    # The statistics of a category, such as a store, also capture related features, such as its
    # region and size, so trees may never split on those. For an unseen category, this forest
    # predicts the statistics from the other features. It has one training row for each row of
    # `table`, and a weight of zero marks the rows whose statistics must be predicted.
    imputer: Forest | None = None

    def append_to(
        self, X: np.ndarray, feature: int, true_codes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return X with the statistics of this feature appended as columns.

        If categories were hidden, `true_codes` holds the real ones. Each row is then imputed only
        by the trees that were not fitted on its real category.
        """
        slots, imputer = category_slots(X[:, feature]), self.imputer
        added = self.table[slots]
        if (
            imputer
            and imputer.weights is not None
            and (is_new := imputer.weights[slots] == 0).any()
        ):
            leaves = imputer.locate(X[is_new])
            if true_codes is not None:
                own = category_slots(true_codes[is_new]) % len(self.table)
                leaves[imputer.out_of_bag_leaves(own) < 0] = -1
            added[is_new] = np.nan_to_num(imputer.all_means(leaves))
        return np.concatenate([X, added], axis=1)


@dataclass(frozen=True, eq=False)
class CategoryEncoding:
    """The statistics of all encoded features.

    They are appended after the columns of X, one feature at a time, so each imputer can use the
    statistics that were appended before its own.
    """

    statistics: dict[int, CategoryStatistics]

    @cached_property
    def sources(self) -> list[tuple[int, np.ndarray]]:
        """For each added feature, the feature that it encodes and its value for each category."""
        return [(f, column) for f, own in self.statistics.items() for column in own.table.T]

    def apply(self, X: Features) -> Features:
        for feature, statistics in self.statistics.items():
            X = statistics.append_to(X, feature)
        return X

    def hide(self, encoded: np.ndarray, features: Sequence[int]) -> np.ndarray:
        """Return encoded rows as they would be if their categories in these features were new."""
        X = encoded[:, : encoded.shape[1] - len(self.sources)].copy()
        X[:, features] = UNSEEN
        for feature, statistics in self.statistics.items():
            X = statistics.append_to(X, feature, encoded[:, feature])
        return X

    def widen(self, by_feature: np.ndarray) -> np.ndarray:
        """Append a zero for each added feature."""
        return np.append(by_feature, np.zeros(len(self.sources), by_feature.dtype))

    def export(self) -> dict[str, Any]:
        return {
            str(feature): {
                "table": table,
                "imputer": imputer and imputer.without_out_of_bag().export(),
            }
            for feature, (table, imputer) in self.statistics.items()
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "CategoryEncoding":
        statistics: dict[int, CategoryStatistics] = {}
        for key, own in saved.items():
            if int(key) < 0 or not (count := int(category_counts[int(key)])):
                raise ValueError("a feature that has no categories is encoded")
            table, imputer = fetch_within(own, "table", (count + 1, None), -HUGE, HUGE), None
            if own["imputer"] is not None:
                inputs = cls(statistics).widen(category_counts)
                imputer = Forest.restore(own["imputer"], inputs, table.shape[1])
                if len(imputer.y) != len(table):
                    raise ValueError("the imputer of a feature does not match its categories")
            statistics[int(key)] = CategoryStatistics(table, imputer)
        return cls(statistics)


NO_ENCODING = CategoryEncoding({})
