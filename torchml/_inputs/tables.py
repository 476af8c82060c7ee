"""Columns of pandas, Polars and Arrow frames and of arrays, in three plain forms."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from torchml import _predictor
from torchml._inputs.arrays import as_floats, check_row_count, refuse_dask
from torchml._inputs.times import Times, times_from_array, times_from_cells
from torchml._inputs.zones import find_zone, zone_name

# Up to this many rows, reading cell by cell costs less than calling a frame library.
_FEW_ROWS = 8
# As Polars and Arrow spell them.
_FLOAT_TYPES = ("Float64", "Float32", "double", "float")


@dataclass
class Cells:
    """Python values, so that each distinct one need be looked at only once.

    Row i holds `values[codes[i]]`, or nothing if its code is -1. Without codes, it holds
    `values[i]`.
    """

    values: list[Any]
    codes: np.ndarray | None = None
    # The dtype itself says that these are categories.
    categorical: bool = False

    @cached_property
    def times(self) -> Times:
        return times_from_cells(self.values)

    def spread(self, encoded: Any) -> Any:
        """Turn one number for each value into one for each row."""
        return encoded if self.codes is None else np.append(encoded, np.nan).take(self.codes)


Contents: TypeAlias = np.ndarray | Times | Cells


class Table:
    """Columns that are read by position. This base class reads a 2-D array."""

    names: list[Any] | None = None

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n_rows, self.n_columns = data.shape
        check_row_count(self.n_rows)

    def numbers(self) -> np.ndarray | None:
        """Return the whole table as floats, if it has only plain numbers and that is quick."""
        return None

    def column(self, position: int, as_cells: bool = False) -> Contents:
        """Return a column as floats or times if its dtype says so, and otherwise as cells."""
        values = self.data[:, position]
        if values.dtype.kind in "mM":
            return times_from_array(np.ma.filled(values, values.dtype.type("NaT")))
        if values.dtype.kind in "fiuc" and not as_cells:
            return as_floats(values, "X")
        return _distinct_cells(values.tolist())

    def column_as(self, position: int, kind: str) -> Contents:
        """Return a column in the form that is quickest to encode as `kind`."""
        return self.column(position, kind == "category")


class _PandasTable(Table):
    """Read directly: Narwhals cannot factorize, nor tell what a column of objects holds."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.names = data.columns.tolist()

    def numbers(self) -> np.ndarray | None:
        dtypes = set(self.data.dtypes.tolist())
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
            return as_floats(self.data.to_numpy(), "X")
        return None

    @cached_property
    def _objects(self) -> list[list[Any]]:
        return self.data.to_numpy(dtype=object).T.tolist()

    def column_as(self, position: int, kind: str) -> Contents:
        if self.n_rows <= _FEW_ROWS:
            return Cells(self._objects[position])
        return super().column_as(position, kind)

    def column(self, position: int, as_cells: bool = False) -> Contents:
        series = self.data.iloc[:, position]
        dtype = series.dtype
        if hasattr(dtype, "pyarrow_dtype"):
            arrow = nw.dependencies.get_pyarrow().chunked_array(series.array.__arrow_array__())
            return _read_series(nw.from_native(arrow, series_only=True), as_cells)
        if dtype.kind in "fiu" and not as_cells:
            return series.to_numpy(np.float64, na_value=np.nan)
        if dtype.kind in "mM" and not as_cells:
            zone = getattr(dtype, "tz", None)
            if zone is None:
                return times_from_array(series.to_numpy())
            return times_from_array(series.to_numpy(f"M8[{dtype.unit}]"), zone_name(zone))
        codes, values = series.factorize()
        if dtype == np.dtype(object) and _has_zoned_times(values):
            return Cells(series.tolist())
        return Cells(values.tolist(), codes, dtype.name == "category")


class _NarwhalsTable(Table):
    def __init__(self, data: nw.DataFrame[Any]) -> None:
        super().__init__(data)
        self.names: list[str] = data.columns

    def numbers(self) -> np.ndarray | None:
        # Asked of the frame itself: Narwhals would cost more than predicting a row.
        native, library = self.data.to_native(), self.data.implementation
        if library.is_polars() and _are_one_float_type(native.dtypes):
            return as_floats(native.to_numpy(), "X")
        if library.is_pyarrow() and _are_one_float_type(native.schema.types):
            return as_floats(np.array([column.to_numpy() for column in native.columns]).T, "X")
        return None

    def column(self, position: int, as_cells: bool = False) -> Contents:
        return _read_series(self.data.get_column(self.names[position]), as_cells)

    def column_as(self, position: int, kind: str) -> Contents:
        # Times stay in their arrays: as Python objects they would lose their nanoseconds.
        if self.n_rows <= _FEW_ROWS and kind in ("number", "category"):
            return Cells(self.data.get_column(self.names[position]).to_list())
        return super().column_as(position, kind)


def as_table(X: Any) -> Table | None:
    """Return a data frame as a table, and None for anything else."""
    refuse_dask(X, "X")
    if nw.dependencies.is_pandas_dataframe(X):
        return _PandasTable(X)
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has duplicate column names. {error}") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return _NarwhalsTable(frame) if isinstance(frame, nw.DataFrame) else None


def plain_name(name: Any) -> str | int:
    """Return a column's name as a value that can be saved."""
    return int(name) if isinstance(name, Integral) else str(name)


def without_string_views(series: nw.Series[Any]) -> nw.Series[Any]:
    """Recast Arrow's string views: Polars hands text over so, and few functions take them."""
    arrow, native = nw.dependencies.get_pyarrow(), series.to_native()
    if str(getattr(native.type, "value_type", native.type)) != "string_view":
        return series
    plain = arrow.large_string()
    if arrow.types.is_dictionary(native.type):
        plain = arrow.dictionary(native.type.index_type, plain)
    return nw.from_native(native.cast(plain), series_only=True).alias(series.name)


def _are_one_float_type(dtypes: Iterable[Any]) -> bool:
    distinct = set(dtypes)
    return len(distinct) == 1 and str(distinct.pop()) in _FLOAT_TYPES


def _read_series(series: nw.Series[Any], as_cells: bool) -> Contents:
    dtype = series.dtype
    categorical = dtype in (nw.Categorical, nw.Enum)
    if categorical or dtype == nw.String:
        series = _plainly_stored(series)
    elif dtype in (nw.Datetime, nw.Date, nw.Duration) and not as_cells:
        zone = getattr(dtype, "time_zone", None)
        return times_from_array(series.to_numpy(), zone and zone_name(find_zone(zone)))
    elif (dtype.is_float() or dtype.is_integer()) and not as_cells:
        wide = dtype in (nw.Int128, nw.UInt128)
        return as_floats((series.cast(nw.Float64) if wide else series).to_numpy(), "X")
    if series.dtype not in (nw.String, nw.Boolean):
        return _distinct_cells(series.to_list(), categorical)
    if series.implementation.is_polars():
        return _hashed_cells(series.to_native(), categorical)
    values = series.unique().drop_nulls().to_list()
    if not values:
        return Cells([], np.full(len(series), -1), categorical)
    codes = series.replace_strict(values, range(len(values)), return_dtype=nw.Int32)
    return Cells(values, codes.fill_null(-1).to_numpy(), categorical)


def _hashed_cells(series: Any, categorical: bool) -> Cells:
    """Factorize a Polars series by its 64-bit hashes, several times quicker than by its values."""
    first = _predictor.first_equal(series.hash().to_numpy())
    is_first = first == np.arange(len(first))
    codes = (np.cumsum(is_first) - 1).take(first)
    return Cells(series.gather(np.flatnonzero(is_first)).to_list(), codes, categorical)


def _plainly_stored(series: nw.Series[Any]) -> nw.Series[Any]:
    """Undo dictionary encoding and string views."""
    if not series.implementation.is_pyarrow():
        return series.cast(nw.String)
    native = without_string_views(series).to_native()
    plain = getattr(native.type, "value_type", native.type)
    return nw.from_native(native.cast(plain), series_only=True)


def _distinct_cells(cells: list[Any], categorical: bool = False) -> Cells:
    code_of: dict[Any, int] = {}
    codes = [code_of.setdefault(cell, len(code_of)) for cell in cells]
    if _has_zoned_times(code_of):
        return Cells(cells, None, categorical)
    return Cells(list(code_of), np.array(codes, np.intp), categorical)


def _has_zoned_times(distinct: Iterable[Any]) -> bool:
    """Zoned times must not be merged: Python holds both passes of a repeated hour equal."""
    return any(getattr(value, "tzinfo", None) is not None for value in islice(distinct, 16))
