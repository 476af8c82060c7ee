"""The columns a model was fitted on, and the features they become."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torchml._inputs.arrays import (
    MAX_ROWS,
    NATIVE_FLOATS,
    Features,
    as_array,
    as_csr,
    as_floats,
    check_matrix_shape,
    is_sparse,
)


class Feature(NamedTuple):
    """One column of the encoded matrix.

    `kind` is "number", "category", "timestamp", "duration" or "time" (of day; the last three
    in seconds), or, derived from a timestamp, "hour", "weekday" or "day_of_year".
    Code k of a category stands for `categories[k]`.
    """

    name: str
    column: int
    kind: str
    categories: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Schema:
    """How input becomes a matrix of floats. `Schema(width)` stands for plain numbers."""

    n_columns: int

    @classmethod
    def learn(cls, X: Any) -> tuple["Schema", Features]:
        """Return the schema of training data, and the data encoded by it."""
        features = _as_features(X)
        for count, noun in zip(features.shape, ("sample", "feature"), strict=True):
            if count == 0:
                raise ValueError(
                    f"X has 0 {noun}(s) (shape={features.shape}) while a minimum of 1 is required."
                )
        return cls(features.shape[1]), features

    def encode(self, X: Any) -> Features:
        """Return the features of X, which may be X itself: never write to them."""
        features = _as_features(X)
        self.check_width(features.shape[1])
        return features

    def check_width(self, n_columns: int) -> None:
        """Refuse another number of columns."""
        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but torchml is expecting {self.n_columns} features "
                "as input: the number of columns seen by fit."
            )

    @property
    def names(self) -> tuple[Any, ...] | None:
        """The names of the columns, if they had any."""
        return None

    @property
    def is_numeric(self) -> bool:
        """Whether every column is a plain number, so that a numeric matrix needs no encoding."""
        return True

    @property
    def n_features(self) -> int:
        """The width of the encoded matrix."""
        return self.n_columns

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """One feature for each column, in order, then those derived from timestamps."""
        return tuple(Feature(f"x{i}", i, "number") for i in range(self.n_columns))

    @cached_property
    def category_counts(self) -> np.ndarray:
        """The number of categories of each feature; 0 for those that are ordered."""
        return np.zeros(self.n_columns, np.int32)

    def format_threshold(self, feature: int, threshold: float, digits: int = 6) -> str:
        """Write a threshold of an ordered feature in its column's own terms."""
        return f"{threshold:.{digits}g}"

    def export(self) -> dict[str, Any]:
        """Return the schema as plain values."""
        return {"n_columns": self.n_columns}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Schema":
        """Rebuild an exported schema."""
        return cls(saved["n_columns"])


def _as_features(X: Any) -> Features:
    if (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.dtype in NATIVE_FLOATS
        and X.flags.aligned
        and len(X) <= MAX_ROWS
    ):
        return X
    if is_sparse(X):
        check_matrix_shape(X.shape)
        return as_csr(X)
    array = as_array(X, "X")
    check_matrix_shape(array.shape)
    return as_floats(array, "X")
