"""The columns a model was fitted on, and the features they become."""

import math
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from torchml._core import Features
from torchml._inputs.arguments import check_integer, check_option
from torchml._inputs.arrays import (
    MAX_ROWS,
    NATIVE_FLOATS,
    as_array,
    as_csr,
    as_floats,
    check_matrix_shape,
    is_sparse,
)
from torchml._inputs.calendar import CALENDAR_KINDS, format_time
from torchml._inputs.cells import Label
from torchml._inputs.columns import KINDS, NUMBER, Column, describe
from torchml._inputs.series import Contents
from torchml._inputs.tables import LABEL_KINDS, Table, as_table, plain_name
from torchml._inputs.zones import find_zone

CELL_ERRORS = (TypeError, ValueError, OverflowError)


class Feature(NamedTuple):
    """One column of the encoded matrix.

    For an input column, `kind` is "number", "category", "ordinal" (an ordered category),
    "timestamp", "duration" or "time" (a time of day). The last three are in seconds. For a feature
    derived from a timestamp, it is "hour", "weekday" or "day_of_year". In a category or an ordinal,
    the value k stands for `categories[k]`.
    """

    name: str
    column: int
    kind: str
    categories: tuple[Label, ...] = ()


class Encoded:
    """Rows that `Schema.encode` has already encoded. A model accepts them in place of a table."""

    def __init__(self, features: Features) -> None:
        self.features, self.shape = features, features.shape


@dataclass(frozen=True)
class Schema:
    """Describes how to encode input as floats. `Schema(n)` describes n unnamed numeric columns."""

    n_columns: int
    names: tuple[str | int, ...] | None = None
    # There is one Column for each name. This is empty if the model was fitted on an array.
    columns: tuple[Column, ...] = ()

    @classmethod
    def learn(cls, X: Any) -> tuple["Schema", Features]:
        """Return the schema of training data, and the data encoded by it."""
        table = _frame_as_table(X)
        if table is None:
            features = _as_features(X)
            check_not_empty(features.shape)
            return cls(features.shape[1]), features
        check_not_empty((table.n_rows, table.n_columns))
        names = read_names(table)
        numbers = table.numbers()
        if numbers is not None:
            return cls(len(names), names, tuple(describe(x, len(x)) for x in numbers.T)), numbers
        contents, columns = zip(
            *(study_column(table, i, name) for i, name in enumerate(names)), strict=True
        )
        schema = cls(len(names), names, columns)
        return schema, schema._assemble(table.n_rows, contents.__getitem__)

    def encode(self, X: Any) -> Features:
        """Return the features of X, which may be X itself: never write to them."""
        if isinstance(X, Encoded):
            return X.features
        table = _frame_as_table(X)
        if table is not None:
            return self._encode_table(table)
        if self.is_numeric:
            features = _as_features(X)
            self.check_width(features.shape[1])
            return features
        if is_sparse(X):
            raise TypeError("X cannot be sparse: the model was fitted on categories or times.")
        return self._encode_table(Table(_as_matrix(X)))

    def check_width(self, n_columns: int) -> None:
        """Raise if the number of columns differs from the number that `fit` saw."""
        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but torchml is expecting {self.n_columns} features "
                "as input: the number of columns seen by fit."
            )

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every column is a plain number, so that a numeric matrix needs no encoding."""
        return all(column.kind in ("number", "empty") for column in self.columns)

    @cached_property
    def n_features(self) -> int:
        """The width of the encoded matrix."""
        return self.n_columns + len(CALENDAR_KINDS) * len(self.timestamps)

    @cached_property
    def timestamps(self) -> tuple[int, ...]:
        """The positions of the timestamp columns."""
        return tuple(i for i, column in enumerate(self.columns) if column.kind == "timestamp")

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """One feature for each column, in order, then those derived from timestamps."""
        if self.names is None:
            return tuple(Feature(f"x{i}", i, "number") for i in range(self.n_columns))
        own = [
            Feature(name, i, "number" if column.kind == "empty" else column.kind, column.categories)
            for i, (name, column) in enumerate(zip(self._keys, self.columns, strict=True))
        ]
        derived = [
            Feature(f"{feature.name} ({kind.replace('_', ' ')})", feature.column, kind)
            for feature in own
            if feature.kind == "timestamp"
            for kind in CALENDAR_KINDS
        ]
        return (*own, *derived)

    @cached_property
    def category_counts(self) -> np.ndarray:
        """The number of categories of each feature, or 0 for a numeric, time or ordinal feature."""
        counts = np.zeros(self.n_features, np.int32)
        counts[: len(self.columns)] = [
            len(c.categories) * (c.kind == "category") for c in self.columns
        ]
        return counts

    def format_threshold(self, feature: int, threshold: float, digits: int = 6) -> str:
        """Format a threshold as a value of its column: a number, a time or an ordered category.

        A number gets `digits` significant digits, or more if needed to show its first decimal.
        """
        _, position, kind, categories = self.features[feature]
        if kind == "ordinal":
            return str(categories[int(min(max(threshold, 0), len(categories) - 1))])
        if kind != "number" and abs(threshold) < 2**62:
            column = self.columns[position]
            return format_time(kind, float(threshold), column.origin, column.zone)
        if 1 <= abs(threshold) < 1e16:
            digits = max(digits, int(math.log10(abs(threshold))) + 2)
        return f"{threshold:.{digits}g}"

    def export(self) -> dict[str, Any]:
        """Return the schema as plain values."""
        columns = [(c.kind, c.categories, c.origin, c.zone) for c in self.columns]
        return {"n_columns": self.n_columns, "names": self.names, "columns": columns}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Schema":
        """Check and rebuild an exported schema."""
        n_columns = check_integer(saved["n_columns"], "n_columns", 1, MAX_ROWS)
        if saved["names"] is None:
            return cls(n_columns)
        names = tuple(map(plain_name, saved["names"]))
        columns = tuple(_restore_column(*column) for column in saved["columns"])
        if not len(names) == len(columns) == n_columns:
            raise ValueError("the names and columns of the schema differ in number")
        return cls(n_columns, names, columns)

    @cached_property
    def _keys(self) -> list[str]:
        """The column names as text, so that the name 0 matches "0" from a CSV file."""
        return list(map(str, self.names or ()))

    def _encode_table(self, table: Table) -> np.ndarray:
        positions = self.positions_in(table)
        if self.is_numeric and (numbers := table.numbers()) is not None:
            return numbers if isinstance(positions, range) else numbers[:, positions]
        columns = self.columns or (NUMBER,) * self.n_columns
        return self._assemble(
            table.n_rows, lambda i: table.column_as(positions[i], columns[i].kind)
        )

    def positions_in(self, table: Table) -> range | list[int]:
        """Find the fitted columns: by name if both sides have names, else by position."""
        if self.names is None or table.names is None or table.names == self._keys:
            self.check_width(table.n_columns)
            return range(self.n_columns)
        given = list(map(str, table.names))
        position_of = {name: position for position, name in enumerate(given)}
        refuse_lacking(self._keys, position_of)
        if len(position_of) < len(given):
            needed = set(self._keys)
            _check_distinct([name for name in given if name in needed])
        return [position_of[name] for name in self._keys]

    def _assemble(self, n_rows: int, read: Callable[[int], Contents]) -> np.ndarray:
        by_feature = np.empty((self.n_features, n_rows))
        next_derived = self.n_columns
        for i, column in enumerate(self.columns or (NUMBER,) * self.n_columns):
            try:
                by_feature[i], *derived = (
                    [np.nan] if column.kind == "empty" else column.encode(read(i))
                )
            except CELL_ERRORS as error:
                raise naming_column(error, self.names[i] if self.names else i) from error
            for feature in derived:
                by_feature[next_derived] = feature
                next_derived += 1
        return by_feature.T


def read_names(table: Table) -> tuple[str | int, ...]:
    names = tuple(map(plain_name, table.names or ()))
    _check_distinct(list(map(str, names)))
    return names


def refuse_lacking(needed: list[str], given: Container[str]) -> None:
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"X lacks columns that fit saw: {', '.join(map(repr, missing))}.")


def _frame_as_table(X: Any) -> Table | None:
    return None if isinstance(X, (np.ndarray, torch.Tensor)) else as_table(X)


def study_column(table: Table, position: int, name: str | int) -> tuple[Contents, Column]:
    try:
        contents = table.column(position)
        return contents, describe(contents, table.n_rows)
    except CELL_ERRORS as error:
        raise naming_column(error, name) from error


def naming_column(error: Exception, name: str | int) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"In column {name!r} of X: {str(error).rstrip('.')}.")


def _as_features(X: Any) -> Features:
    ready = type(X) is np.ndarray and X.ndim == 2 and X.dtype in NATIVE_FLOATS and X.flags.aligned
    if ready and len(X) <= MAX_ROWS:
        return X
    if is_sparse(X):
        check_matrix_shape(X.shape)
        return as_csr(X)
    return as_floats(_as_matrix(X), "X")


def _as_matrix(X: Any) -> np.ndarray:
    array = as_array(X, "X")
    check_matrix_shape(array.shape)
    return array


def check_not_empty(shape: tuple[int, ...]) -> None:
    for count, noun in zip(shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")


def _check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has duplicate column names: {', '.join(map(repr, repeated))}.")


def _restore_column(kind: str, categories: Any, origin: int, zone: str | None) -> Column:
    check_option(kind, "the kind of a column", KINDS)
    plain = all(isinstance(label, str | int | float) for label in categories)
    if (
        not plain
        or len(set(categories)) < len(categories)
        or bool(categories) != (kind in LABEL_KINDS)
    ):
        raise ValueError("the categories of a column are malformed")
    if zone is not None:
        find_zone(zone)
    return Column(
        kind, tuple(categories), check_integer(origin, "origin", -(2**63), 2**63 - 1), zone
    )
