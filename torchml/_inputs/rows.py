"""Some rows of a table, matrix or target, in a form that a model reads as it would the whole."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch

from torchml._inputs.arrays import as_array, as_csr, is_sparse, refuse_dask
from torchml._inputs.tables import as_table


def as_rows(values: Any, name: str) -> Any:
    """Return the values in a form that has a `shape` and that `take_rows` takes."""
    refuse_dask(values, name)
    if name == "X" and is_sparse(values):
        return as_csr(values)
    if isinstance(values, torch.Tensor):
        return values.detach()
    table = as_table(values)
    return as_array(values, name) if table is None else table.data


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Return rows by position, whatever the index of a frame says."""
    if not isinstance(values, nw.DataFrame):
        return getattr(values, "iloc", values)[rows]
    if values.implementation.is_pyarrow():
        values = values.with_columns(_without_views(values[name]) for name in values.columns)
    return values[rows].to_native()


def _without_views(series: nw.Series[Any]) -> nw.Series[Any]:
    """Arrow cannot take rows of string views, which is how Polars hands text over."""
    arrow, native = nw.dependencies.get_pyarrow(), series.to_native()
    if "string_view" not in str(native.type):
        return series
    plain = arrow.large_string()
    if arrow.types.is_dictionary(native.type):
        plain = arrow.dictionary(native.type.index_type, plain)
    return nw.from_native(native.cast(plain), series_only=True).alias(series.name)
