"""Select rows of a table, matrix or target, in a form that models read like the original."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch

from torchml._inputs.arrays import as_csr, is_sparse, refuse_dask
from torchml._inputs.schema import Encoded
from torchml._inputs.series import without_string_views
from torchml._inputs.tables import NamedColumns, as_table
from torchml._inputs.targets import as_dense


def as_rows(values: Any, name: str) -> Any:
    """Return the values in a form that has a `shape` and that `take_rows` takes."""
    refuse_dask(values, name)
    if name == "X" and is_sparse(values):
        return as_csr(values)
    if isinstance(values, torch.Tensor):
        return values.detach()
    table = as_table(values, name)
    return as_dense(values, name) if table is None else table.data


def some_rows(X: Any, rows: np.ndarray) -> Any:
    """Select rows of X by position. X may be in any form that a model accepts."""
    return Encoded(X.features[rows]) if isinstance(X, Encoded) else take_rows(as_rows(X, "X"), rows)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Return rows by position, whatever the index of a frame says."""
    if isinstance(values, NamedColumns):
        named = zip(values.names, values.columns, strict=True)
        return NamedColumns({name: take_rows(series, rows) for name, series in named})
    if isinstance(values, nw.Series) and values.implementation.is_pyarrow():
        values = without_string_views(values)
    if not isinstance(values, nw.DataFrame):
        return getattr(values, "iloc", values)[rows]
    if values.implementation.is_pyarrow():
        values = values.with_columns(without_string_views(values[name]) for name in values.columns)
    return values[rows].to_native()
