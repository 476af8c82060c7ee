"""Checks of scalar arguments. Each returns a plain Python value, or names the bad argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import torch
from sklearn.utils import check_random_state


def check_integer(value: Any, name: str, low: int = 0, high: float = math.inf) -> int:
    """Return an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if not low <= int(value) <= high:
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {allowed}, got {value!r}.")
    return int(value)


def check_real(
    value: Any,
    name: str,
    low: float = 0.0,
    high: float = math.inf,
    closed: Literal["both", "left", "right", "neither"] = "both",
) -> float:
    """Return a finite number between `low` and `high`; `closed` says which ends are allowed."""
    if type(value) is not float:
        value = _as_float(value, name)
    left, right = closed in ("both", "left"), closed in ("both", "right") and high < math.inf
    if low < value < high or (left and value == low) or (right and value == high):
        return value
    interval = f"{'[' if left else '('}{low:g}, {high:g}{']' if right else ')'}"
    raise ValueError(f"{name} must be in {interval}, got {value!r}.")


def check_option(value: Any, name: str, options: Collection[str]) -> str:
    """Return one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    """Return True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_coverage(coverage: Any) -> float:
    """Return a share strictly between 0 and 1."""
    return check_real(coverage, "coverage", 0.0, 1.0, "neither")


def check_levels(levels: Any, name: str = "quantiles") -> tuple[list[float], bool]:
    """Return quantile levels in the order given, and whether they were one bare number."""
    if not isinstance(levels, list | tuple):
        if isinstance(levels, torch.Tensor):
            levels = (levels if levels.is_floating_point() else levels.double()).detach().cpu()
        if np.ndim(levels) == 0:
            return [check_real(levels, name, 0.0, 1.0, "neither")], True
        if not isinstance(levels, torch.Tensor):
            levels = np.asarray(levels)
        if levels.dtype == np.float64:
            levels = levels.tolist()
    if len(levels) == 0:
        raise ValueError(f"{name} must hold at least one level.")
    return [check_real(level, name, 0.0, 1.0, "neither") for level in levels], False


def rows_in_share(share: float, n_rows: int) -> int:
    """Return `share * n_rows` rounded up, ignoring float error, so that 0.55 of 100 is 55."""
    return math.ceil(share * n_rows * (1 - 1e-15))


def draw_seed(random_state: Any) -> int:
    """Return a seed from None, a number, a RandomState or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
    return check_integer(random_state, "random_state", 0, 2**64 - 1)


def _as_float(value: Any, name: str) -> float:
    if isinstance(value, torch.Tensor) and value.ndim == 0:
        value = np.float32(value.item()) if value.dtype == torch.float32 else value.item()
    elif isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    try:
        # Read a float32 0.9 as 0.9, not 0.89999998, so that it selects the same quantile as 0.9.
        return float(str(value) if isinstance(value, np.float32) else value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float.") from None
