"""Build hybrid rows, which take some columns from one row and the rest from another."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from torchml._inputs import Schema
from torchml._inputs.arrays import as_array, is_sparse
from torchml._inputs.rows import as_rows
from torchml._inputs.schema import Encoded
from torchml._inputs.tables import NamedColumns, Table, as_table
from torchml.conformal import ConformalRegressor
from torchml.model import Model


def innermost(model: Any) -> Any:
    """Return the estimator inside any `ConformalRegressor` wrappers."""
    return innermost(model.model_) if isinstance(model, ConformalRegressor) else model


class Hybrids(ABC):
    """Builds hybrids from the rows of several tables, which are numbered consecutively.

    Only the columns that `fit` saw are used.
    """

    def __init__(self, schema: Schema, tables: Mapping[str, Any]) -> None:
        self.schema = schema
        self.tables = [nw.to_native(as_rows(X, "X"), pass_through=True) for X in tables.values()]
        for name, X in zip(tables, self.tables, strict=True):
            if len(X.shape) != 2 or not X.shape[0]:
                raise ValueError(
                    f"{name} must be a table with at least one row, got shape {tuple(X.shape)}."
                )
        self.sizes = [X.shape[0] for X in self.tables]
        self.names = [feature.name for feature in schema.features[: schema.n_columns]]

    @staticmethod
    def of(model: Model, **tables: Any) -> "Hybrids":
        kind = _EncodedHybrids if isinstance(innermost(model), Model) else _RawHybrids
        return kind(model._require_fit().schema, tables)

    @abstractmethod
    def mix(self, rows: np.ndarray, others: np.ndarray, mask: np.ndarray) -> Any:
        """Take cells from `rows` where `mask` (hybrids, columns) is true, else from `others`."""

    @abstractmethod
    def differs(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return a mask (pairs, columns) of the cells that may differ within each pair of rows."""

    @abstractmethod
    def order_of(self, column: int) -> tuple[str, np.ndarray]:
        """Return a column's kind, and its values in the first table encoded as numbers."""

    @cached_property
    def cells(self) -> np.ndarray:
        """The first table's original values, as floats if all are numbers, or else as objects."""
        columns = [_as_objects(series) for series in self._columns_of(self.tables[0])]
        are_numbers = all(type(cell) in (int, float) for column in columns for cell in column)
        return np.stack(columns, axis=1).astype(float if are_numbers else object)

    def _columns_of(self, X: Any) -> list[Any]:
        table = _frame(X) or Table(_dense(X))
        return [table.series(position) for position in self.schema.positions_in(table)]


class _EncodedHybrids(Hybrids):
    """Hybrids for torchml models, made by encoding each table once and mixing the features.

    The features derived from a timestamp come from the same row as the timestamp itself.
    """

    @cached_property
    def _features(self) -> np.ndarray:
        parts = [_dense(self.schema.encode(X)) for X in self.tables]
        return np.ascontiguousarray(np.concatenate(parts), float)

    @cached_property
    def _sources(self) -> list[int] | slice:
        schema = self.schema
        is_plain = schema.n_features == schema.n_columns
        return slice(None) if is_plain else [feature.column for feature in schema.features]

    def mix(self, rows: np.ndarray, others: np.ndarray, mask: np.ndarray) -> Encoded:
        own, other = self._features.take(rows, 0), self._features.take(others, 0)
        return Encoded(np.where(mask[:, self._sources], own, other))

    def differs(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        bits = self._features.view(np.int64)[:, : self.schema.n_columns]  # so that NaN equals NaN
        return bits[rows] != bits[others]

    def order_of(self, column: int) -> tuple[str, np.ndarray]:
        return self.schema.features[column].kind, self._features[: self.sizes[0], column]

    @cached_property
    def cells(self) -> np.ndarray:
        if self.schema.is_numeric:
            return self._features[: self.sizes[0]].copy()
        return super().cells


class _RawHybrids(Hybrids):
    """Hybrids for another library's estimator, which needs the columns in their original types."""

    @cached_property
    def _joined(self) -> Any:
        """All the tables concatenated, as an array, a data frame or a dict of object arrays.

        The dict is used if there are data frames, but they are not all pandas or all Polars.
        """
        frames = [_frame(X) for X in self.tables]
        columns = [self._columns_of(X) for X in self.tables]
        if self.schema.names is None or not any(frames):
            return np.concatenate([np.stack(own, axis=1) for own in columns])
        named: list[dict[Any, Any]] = [
            dict(zip(self.schema.names, own, strict=True)) for own in columns
        ]
        if all(map(nw.dependencies.is_pandas_dataframe, self.tables)):
            pandas = nw.dependencies.get_pandas()
            parts = [pandas.concat(own, axis=1) for own in named]
            return nw.from_native(pandas.concat(parts, ignore_index=True))
        if all(map(nw.dependencies.is_polars_dataframe, self.tables)):
            parts = [nw.from_dict(own).to_native() for own in named]
            return nw.from_native(
                nw.dependencies.get_polars().concat(parts, how="vertical_relaxed")
            )
        return {
            name: np.concatenate([_as_objects(own[name]) for own in named]) for name in named[0]
        }

    def mix(self, rows: np.ndarray, others: np.ndarray, mask: np.ndarray) -> Any:
        joined, sources = self._joined, np.where(mask, rows[:, None], others[:, None])
        if isinstance(joined, np.ndarray):
            mixed = np.take_along_axis(joined, sources, 0)
            return sparse.csr_array(mixed) if is_sparse(self.tables[0]) else mixed
        pairs: Any = zip(self.schema.names or (), sources.T, strict=True)
        if isinstance(joined, dict):
            return NamedColumns({name: joined[name][own] for name, own in pairs})
        columns = {name: nw.maybe_reset_index(joined.get_column(name)[own]) for name, own in pairs}
        return nw.from_dict(columns).to_native()

    def differs(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (rows != others)[:, None].repeat(self.schema.n_columns, axis=1)

    def order_of(self, column: int) -> tuple[str, np.ndarray]:
        series = self._columns_of(self.tables[0])[column]
        schema, features = Schema.learn(NamedColumns({self.names[column]: series}))
        return schema.features[0].kind, features[:, 0]


def _frame(X: Any) -> Table | None:
    return None if is_sparse(X) else as_table(X)


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else as_array(X, "X")


def _as_objects(series: Any) -> np.ndarray:
    """Return a column's cells as Python values, with NaN for those that are missing."""
    if isinstance(series, np.ndarray):
        kind = series.dtype.kind
        cells = (series.astype(f"{kind}8[us]") if kind in "mM" else series).tolist()
    elif isinstance(series, nw.Series):
        cells = series.to_list()
    else:
        cells = series.astype(object).where(series.notna(), None).tolist()
    return np.fromiter((np.nan if cell is None else cell for cell in cells), object, len(cells))
