"""Numbers that stand in for the categories of a column that has too many to split as sets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.saved import HUGE, fetch_within


def category_slots(codes: np.ndarray) -> np.ndarray:
    """Return indices into a table by category, whose last row is for missing and unseen ones."""
    return np.fmax(codes, -1).astype(np.intp)


@dataclass(frozen=True, eq=False)
class CategoryEncoding:
    """For some features, a table (categories + 1, statistics). The statistics follow X's own."""

    tables: dict[int, np.ndarray]

    @cached_property
    def sources(self) -> list[tuple[int, np.ndarray]]:
        """For each added feature, the feature that it stands for, and its value by category."""
        return [(feature, column) for feature, table in self.tables.items() for column in table.T]

    def apply(self, X: Features) -> Features:
        if not self.tables:
            return X
        added = (table[category_slots(X[:, feature])] for feature, table in self.tables.items())
        return np.concatenate([X, *added], axis=1)

    def widen(self, by_feature: np.ndarray) -> np.ndarray:
        """Append a zero for each added feature."""
        return np.append(by_feature, np.zeros(len(self.sources), by_feature.dtype))

    def export(self) -> dict[str, Any]:
        return {str(feature): table for feature, table in self.tables.items()}

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "CategoryEncoding":
        tables = {}
        for key in saved:
            if int(key) < 0 or not (count := int(category_counts[int(key)])):
                raise ValueError("a feature that has no categories is encoded")
            tables[int(key)] = fetch_within(saved, key, (count + 1, None), -HUGE, HUGE)
        return cls(tables)


NO_ENCODING = CategoryEncoding({})
