"""Frames of pandas, Polars and Arrow, dicts, records and arrays, as columns read by position."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from torchml._inputs.alignment import check_aligned
from torchml._inputs.arrays import as_floats, check_row_count, is_sparse, refuse_dask
from torchml._inputs.queries import collect
from torchml._inputs.series import Cells, Contents, as_series, read_series

# Up to this many rows, reading cell by cell costs less than calling a frame library.
_FEW_ROWS = 8
# The names of the float dtypes in Polars and Arrow.
_FLOAT_TYPES = ("Float64", "Float32", "double", "float")
LABEL_KINDS = ("category", "ordinal")


class Table:
    """Columns that are read by position. This base class reads a 2-D array."""

    names: list[Any] | None = None

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n_rows, self.n_columns = data.shape
        check_row_count(self.n_rows)

    def numbers(self) -> np.ndarray | None:
        """Return the table as floats if it is all numeric and quick to convert, or else None."""
        return None

    def series(self, position: int) -> Any:
        """Return a column in a form that `read_series` takes."""
        return self.data[:, position]

    def column(self, position: int) -> Contents:
        """Return a column as floats or times if its dtype says so, and otherwise as cells."""
        return read_series(self.series(position))

    def column_as(self, position: int, kind: str) -> Contents:
        """Return a column in the form that is quickest to encode as `kind`."""
        return read_series(self.series(position), kind in LABEL_KINDS)


class _PandasTable(Table):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.names = data.columns.tolist()

    def numbers(self) -> np.ndarray | None:
        dtypes = set(self.data.dtypes.tolist())
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
            return as_floats(self.data.to_numpy(), "X")
        return None

    def series(self, position: int) -> Any:
        return self.data.iloc[:, position]

    def column_as(self, position: int, kind: str) -> Contents:
        if self.n_rows <= _FEW_ROWS:
            cells = self._objects[position]
            # If a value is missing, integer categories are converted to floats, which rounds large
            # ones. Such columns take the slower path below.
            if kind not in LABEL_KINDS or float not in map(type, cells):
                return Cells(cells)
        return super().column_as(position, kind)

    @cached_property
    def _objects(self) -> list[list[Any]]:
        return self.data.to_numpy(dtype=object).T.tolist()


class _NarwhalsTable(Table):
    def __init__(self, data: nw.DataFrame[Any]) -> None:
        super().__init__(data)
        self.names: list[str] = data.columns

    def numbers(self) -> np.ndarray | None:
        # Use the native frame, since going through Narwhals takes longer than predicting a row.
        native, library = self.data.to_native(), self.data.implementation
        if library.is_polars() and _are_one_float_type(native.dtypes):
            return as_floats(native.to_numpy(), "X")
        if library.is_pyarrow() and _are_one_float_type(native.schema.types):
            return as_floats(np.array([column.to_numpy() for column in native.columns]).T, "X")
        return None

    def series(self, position: int) -> Any:
        return self.data.get_column(self.names[position])

    def column_as(self, position: int, kind: str) -> Contents:
        # Times stay in their arrays: as Python objects they would lose their nanoseconds.
        if self.n_rows <= _FEW_ROWS and (kind == "number" or kind in LABEL_KINDS):
            return Cells(self.series(position).to_list())
        return super().column_as(position, kind)


class NamedColumns(Table):
    """A table built from a dict or from records, without a frame library. `data` is `self`."""

    def __init__(self, columns: dict[Any, Any]) -> None:
        self.columns = list(columns.values())
        self.names: list[Any] = list(columns)
        lengths = {len(series): name for name, series in columns.items()}
        if len(lengths) > 1:
            found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ValueError(f"The columns of X must have the same number of rows, but {found}.")
        self.shape = max(lengths, default=0), len(columns)
        super().__init__(self)

    def series(self, position: int) -> Any:
        return self.columns[position]

    def column_as(self, position: int, kind: str) -> Contents:
        series = self.columns[position]
        if self.n_rows <= _FEW_ROWS and type(series) is np.ndarray and series.dtype == object:
            return Cells(series.tolist())
        return super().column_as(position, kind)


def as_table(X: Any, name: str = "X") -> Table | None:
    """Return a data frame, a dict or records as a table, and None for anything else."""
    if isinstance(X, list | tuple):
        return _from_records(X) if X and isinstance(X[0], Mapping) else None
    refuse_dask(X, name)
    if nw.dependencies.is_pandas_dataframe(X):
        return _PandasTable(X)
    if isinstance(X, Mapping) and not is_sparse(X):
        return _from_dict(X)
    if isinstance(X, Table):
        return X
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has duplicate column names. {error}") from error
    if isinstance(frame, nw.LazyFrame):
        frame = collect(frame, name)
    return _NarwhalsTable(frame) if isinstance(frame, nw.DataFrame) else None


def plain_name(name: Any) -> str | int:
    """Return a column's name as a value that can be saved, and that prints as the name does."""
    if isinstance(name, bool):
        return name
    return int(name) if isinstance(name, Integral) else str(name)


def _from_dict(X: Mapping[Any, Any]) -> Table:
    """Read a dict of columns, or one record if any value is a single cell."""
    columns = {}
    for name, values in X.items():
        if np.isscalar(values) or (series := as_series(values)) is None:
            return _from_records([X])
        columns[name] = series
    check_aligned(columns)
    return NamedColumns(columns)


def _from_records(records: Sequence[Any]) -> Table:
    """Read one dict for each row. A key that only some of them have is missing in the others."""
    if not all(isinstance(record, Mapping) for record in records):
        raise TypeError("X mixes dicts with rows of another kind. Make every row a dict.")
    names = dict.fromkeys(chain.from_iterable(records))
    return NamedColumns({name: as_series([row.get(name) for row in records]) for name in names})


def _are_one_float_type(dtypes: Iterable[Any]) -> bool:
    distinct = set(dtypes)
    return len(distinct) == 1 and str(distinct.pop()) in _FLOAT_TYPES
