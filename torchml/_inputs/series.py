"""One column of any library, in one of three plain forms: floats, times or cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any, TypeAlias, cast

import narwhals.stable.v2 as nw
import numpy as np

from torchml import _predictor
from torchml._inputs.arrays import as_array, as_floats
from torchml._inputs.orders import Order, common_order
from torchml._inputs.times import Times, times_from_array, times_from_cells
from torchml._inputs.zones import find_zone


@dataclass
class Cells:
    """A column of Python values, stored so that each distinct value is processed only once.

    Row i holds `values[codes[i]]`, or nothing if its code is -1. Without codes, it holds
    `values[i]`.
    """

    values: list[Any]
    codes: np.ndarray | None = None
    # Whether the column has a categorical dtype.
    categorical: bool = False
    # For an ordered categorical dtype, all its categories from lowest to highest.
    order: Order = ()
    # The number of rows that hold each value. It is set when only the distinct values are here, as
    # in a summary of Dask partitions.
    counts: list[int] | None = None

    @cached_property
    def times(self) -> Times:
        return times_from_cells(self.values)

    def spread(self, encoded: Any) -> Any:
        """Expand one number per distinct value to one number per row."""
        return encoded if self.codes is None else np.append(encoded, np.nan).take(self.codes)

    def count_rows(self) -> list[int]:
        """Return the number of rows that hold each value."""
        if self.codes is None:
            return self.counts or [1] * len(self.values)
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values)).tolist()

    def by_row(self) -> list[Any]:
        if self.codes is None:
            return self.values
        return list(map([*self.values, None].__getitem__, self.codes.tolist()))


Contents: TypeAlias = np.ndarray | Times | Cells


def as_series(values: Any) -> Any:
    """Return a one-dimensional input in a form that `read_series` takes, or else None."""
    if isinstance(values, list | tuple | range):
        return np.fromiter(values, object, len(values))
    if nw.dependencies.is_pandas_series(values):
        return values
    if (pandas := nw.dependencies.get_pandas()) and isinstance(
        values, pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return pandas.Series(values)
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    if isinstance(series := nw.from_native(values, series_only=True, pass_through=True), nw.Series):
        return series
    return as_array(values, "X") if getattr(values, "ndim", 0) == 1 else None


def read_series(series: Any, as_cells: bool = False) -> Contents:
    """Return a column as floats or times if its dtype says so, and otherwise as cells."""
    if isinstance(series, np.ndarray):
        return _read_array(series, as_cells)
    if isinstance(series, nw.Series):
        return _read_narwhals(series, as_cells)
    return _read_pandas(series, as_cells)


def read_cells(series: Any) -> Cells:
    """Return a column as cells. It must not be an array of NumPy's times."""
    return cast(Cells, read_series(series, as_cells=True))


def distinct_cells(cells: Sequence[Any]) -> Cells:
    """Find the distinct values of a column, in the order of their first rows."""
    first_rows: dict[Any, int] = {}
    first = np.fromiter(map(first_rows.setdefault, cells, count()), np.intp, len(cells))
    if _has_zoned_times(first_rows):
        return Cells(list(cells))
    return Cells(list(first_rows), _number_by_first_row(first)[1])


def without_string_views(series: nw.Series[Any]) -> nw.Series[Any]:
    """Cast Arrow string views, which Polars exports but few functions take, to plain strings."""
    arrow, native = nw.dependencies.get_pyarrow(), series.to_native()
    if str(getattr(native.type, "value_type", native.type)) != "string_view":
        return series
    plain = arrow.large_string()
    if arrow.types.is_dictionary(native.type):
        plain = arrow.dictionary(native.type.index_type, plain, native.type.ordered)
    return nw.from_native(native.cast(plain), series_only=True).alias(series.name)


def to_numpy(series: nw.Series[Any]) -> np.ndarray:
    """Return a series as an array. 128-bit integers become floats, since NumPy lacks them."""
    return (
        series.cast(nw.Float64) if series.dtype in (nw.Int128, nw.UInt128) else series
    ).to_numpy()


def _read_array(values: np.ndarray, as_cells: bool) -> Contents:
    if values.dtype.kind in "mM":
        return times_from_array(np.ma.filled(values, values.dtype.type("NaT")))
    if values.dtype.kind in "fiuc" and not as_cells:
        return as_floats(values, "X")
    if values.dtype.kind in "iu" and type(values) is np.ndarray:
        distinct, codes = np.unique(values, return_inverse=True)
        return Cells(distinct.tolist(), codes)
    return distinct_cells(values.tolist())


def _read_pandas(series: Any, as_cells: bool) -> Contents:
    """Read a pandas series without Narwhals, which cannot factorize or inspect object columns."""
    dtype = series.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        arrow = nw.dependencies.get_pyarrow().chunked_array(series.array.__arrow_array__())
        return _read_narwhals(nw.from_native(arrow, series_only=True), as_cells)
    if dtype.kind in "fiu" and not as_cells:
        return series.to_numpy(np.float64, na_value=np.nan)
    if dtype.kind in "mM" and not as_cells:
        zone = getattr(dtype, "tz", None)
        return times_from_array(
            series.to_numpy(None if zone is None else f"M8[{dtype.unit}]"), zone
        )
    codes, values = series.factorize()
    if dtype == np.dtype(object) and _has_zoned_times(values):
        return Cells(series.tolist())
    order = tuple(dtype.categories) if getattr(dtype, "ordered", False) else ()
    return Cells(values.tolist(), codes, dtype.name == "category", order)


def _read_narwhals(series: nw.Series[Any], as_cells: bool) -> Contents:
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        cells = _factorize(_plainly_stored(series))
        return replace(cells, categorical=True, order=_declared_order(series))
    if dtype == nw.String:
        return _factorize(_plainly_stored(series))
    if dtype in (nw.Datetime, nw.Date, nw.Duration) and not as_cells:
        zone = getattr(dtype, "time_zone", None)
        return times_from_array(series.to_numpy(), find_zone(zone) if zone else None)
    if (dtype.is_float() or dtype.is_integer()) and not as_cells:
        return as_floats(to_numpy(series), "X")
    return _factorize(series)


def _declared_order(series: nw.Series[Any]) -> Order:
    if isinstance(dtype := series.dtype, nw.Enum):
        return tuple(dtype.categories)
    native = series.to_native()
    if series.implementation.is_pyarrow() and native.type.ordered:
        return common_order(tuple(chunk.dictionary.to_pylist()) for chunk in native.chunks)
    return ()


def _factorize(series: nw.Series[Any]) -> Cells:
    if series.dtype not in (nw.String, nw.Boolean) and not series.dtype.is_integer():
        return distinct_cells(series.to_list())
    native = series.to_native()
    if series.implementation.is_polars():
        return _hashed_cells(native)
    if series.implementation.is_pyarrow():
        encoded = native.dictionary_encode().combine_chunks()
        return Cells(encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())
    return distinct_cells(series.to_list())


def _hashed_cells(series: Any) -> Cells:
    """Factorize a Polars series by its 64-bit hashes, several times quicker than by its values."""
    rows, codes = _number_by_first_row(_predictor.first_equal(series.hash().to_numpy()))
    return Cells(series.gather(rows).to_list(), codes)


def _number_by_first_row(first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows where each distinct value first appears, and each row's code.

    `first[i]` is the first row that has the same value as row i.
    """
    is_first = first == np.arange(len(first))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1).take(first)


def _plainly_stored(series: nw.Series[Any]) -> nw.Series[Any]:
    """Undo dictionary encoding and string views."""
    if not series.implementation.is_pyarrow():
        return series.cast(nw.String)
    native = without_string_views(series).to_native()
    plain = getattr(native.type, "value_type", native.type)
    return nw.from_native(native.cast(plain), series_only=True)


def _has_zoned_times(distinct: Iterable[Any]) -> bool:
    """Whether the first few values include a time with a zone.

    Such times must not be deduplicated. When clocks go back an hour repeats, and Python treats the
    same clock time in both of those hours as equal.
    """
    return any(getattr(value, "tzinfo", None) is not None for value in islice(distinct, 16))
