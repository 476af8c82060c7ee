"""Read saved state, which is untrusted: compiled code will index with what it holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

# No fit has a weight, loss or scaled target near this, and sums of smaller ones stay finite.
HUGE = 1e250


def fetch_array(
    saved: Mapping[str, Any], name: str, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """Return a read-only contiguous array of untrusted state. None in `shape` is any length."""
    array = fetch(saved, name, np.ndarray)
    check_layout(name, array, [np.dtype(dtype)], shape)
    array = np.require(array, requirements=["C", "A", "E"]).view()
    array.flags.writeable = False
    return array


def fetch_within(
    saved: Mapping[str, Any], name: str, shape: tuple[int | None, ...], low: float, high: float
) -> np.ndarray:
    """Return a float64 array of untrusted state whose values all lie in a closed range."""
    array = fetch_array(saved, name, np.float64, shape)
    if not ((array >= low) & (array <= high)).all():
        raise ValueError(f"{name!r} holds a value out of range")
    return array


def fetch_targets(
    saved: Mapping[str, Any], n_rows: int | None, n_outputs: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return saved training targets and weights."""
    y = fetch_array(saved, "y", np.float64, (n_rows, n_outputs))
    if not np.isfinite(y).all():
        raise ValueError("a training target is not finite")
    if saved["weights"] is None:
        return y, None
    return y, fetch_within(saved, "weights", (len(y),), 0, HUGE)


def fetch(saved: Mapping[str, Any], name: str, kind: Any) -> Any:
    """Return an entry of untrusted state that is an instance of `kind`."""
    if name not in saved or not isinstance(saved[name], kind):
        raise ValueError(f"{name!r} is missing or has the wrong type")
    return saved[name]


def check_layout(name: str, array: Any, dtypes: list[Any], shape: tuple[int | None, ...]) -> None:
    if array.dtype not in dtypes:
        raise ValueError(f"{name!r} has dtype {array.dtype}, expected {dtypes[0]}")
    if array.ndim != len(shape) or any(
        expected not in (None, length) for length, expected in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(f"{name!r} has shape {tuple(array.shape)}, expected {tuple(shape)}")
