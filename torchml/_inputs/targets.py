"""Targets and weights."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import torch

from torchml._inputs.arrays import as_array, as_floats, refuse_dask
from torchml._inputs.queries import collect
from torchml._inputs.series import to_numpy


class Target(NamedTuple):
    """The properties of the training `y` that set the shape and dtype of predictions."""

    n_outputs: int
    flat: bool  # y had no axis of outputs
    double: bool  # y had a floating dtype wider than float32


def as_numbers(values: Any, name: str) -> np.ndarray:
    """Return any dense array, series or frame as floats of the same shape, NaN where missing."""
    return as_floats(as_dense(values, name), name)


def check_targets(y: Any, n_rows: int, n_outputs: int | None = None) -> tuple[np.ndarray, Target]:
    """Return finite, C-contiguous float64 targets (rows, outputs), and a description of `y`.

    The array may share memory with `y`.
    """
    if y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    given = as_dense(y, "y")
    if given.ndim not in (1, 2) or 0 in given.shape[1:]:
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), got {given.shape}.")
    if len(given) != n_rows:
        raise ValueError(f"y has {len(given)} rows, but X has {n_rows}.")
    values = np.ascontiguousarray(as_floats(given, "y"), dtype=np.float64)
    check_finite(values, "y")
    double = given.dtype.kind in "fO" and given.itemsize > 4
    flat = values.ndim == 1
    values = values[:, None] if flat else values
    if n_outputs not in (None, values.shape[1]):
        raise ValueError(f"y has {values.shape[1]} outputs, not {n_outputs}.")
    return values, Target(values.shape[1], flat, double)


def check_sample_weight(sample_weight: Any, shape: int | tuple[int, ...]) -> np.ndarray | None:
    """Return contiguous float64 weights of this shape, or None. They are not always a copy."""
    if sample_weight is None:
        return None
    shape = shape if isinstance(shape, tuple) else (shape,)
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(shape, weights)
    if weights.shape != shape:
        raise ValueError(f"sample_weight must have shape {shape}, got {weights.shape}.")
    check_finite(weights, "sample_weight")
    if (weights < 0).any():
        raise ValueError("sample_weight must not be negative.")
    if not weights.any():
        raise ValueError("sample_weight must not be zero for every row.")
    return np.ascontiguousarray(weights, dtype=np.float64)


def check_finite(values: np.ndarray, name: str) -> None:
    """Refuse NaN and infinity, saying where the first one is."""
    finite = np.isfinite(values)
    if not finite.all():
        first = tuple(np.argwhere(~finite)[0].tolist())
        fault = "a missing value (NaN)" if np.isnan(values[first]) else "infinity"
        raise ValueError(f"{name} must be finite, but has {fault} at position {list(first)}.")


def as_dense(values: Any, name: str) -> np.ndarray:
    """Return any dense array, series or frame as an array of its own dtype."""
    if isinstance(values, np.ndarray | torch.Tensor | list | float | int):
        return as_array(values, name)
    refuse_dask(values, name)
    if nw.dependencies.is_pandas_dataframe(values) or nw.dependencies.is_pandas_series(values):
        return as_array(values, name)
    wrapped: Any = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = collect(wrapped, name)
    if isinstance(wrapped, nw.Series):
        return to_numpy(wrapped)
    if not isinstance(wrapped, nw.DataFrame) or not wrapped.columns:
        return as_array(values, name)
    # Asked for the whole frame, Polars would turn a date or a duration into its raw count.
    for column, dtype in wrapped.schema.items():
        if dtype.is_temporal() or dtype.is_nested():
            raise ValueError(f"{name} must hold numbers, but its column {column!r} is {dtype}.")
    return np.column_stack([to_numpy(wrapped.get_column(column)) for column in wrapped.columns])
