"""Losses and scores of quantiles and intervals.

If any argument is a tensor, the result is a tensor that gradients flow through. Otherwise it is a
float. With several outputs, the result is their unweighted average. Shapes must match, as nothing
is broadcast. pandas arguments that have the same index labels in different orders raise an error.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
import torch

from torchml._core.losses import pinball
from torchml._inputs import (
    as_numbers,
    check_aligned,
    check_coverage,
    check_levels,
    check_sample_weight,
)
from torchml._inputs.targets import check_finite
from torchml._torch.devices import has_float64, with_float64

__all__ = ["coverage", "crps", "interval_score", "pinball_loss"]

# The number of values processed at a time, so that temporary arrays stay in the CPU cache.
_BLOCK = 2**15

_Arguments = ParamSpec("_Arguments")


def _on_any_device(metric: Callable[_Arguments, Any]) -> Callable[_Arguments, Any]:
    """Compute on the CPU for a device without float64, and return the result to that device."""

    @wraps(metric)
    def compute(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        devices = {value.device for value in given if isinstance(value, torch.Tensor)}
        if len(devices) != 1 or has_float64(device := devices.pop()):
            return metric(*arguments, **options)
        options = {name: with_float64(value) for name, value in options.items()}
        result = metric(*map(with_float64, arguments), **options)
        return torch.as_tensor(result).float().to(device)

    return compute


@_on_any_device
def pinball_loss(y: Any, predicted: Any, quantile: Any, sample_weight: Any = None) -> Any:
    """Return the mean pinball loss, averaged over levels if there are several.

    Parameters
    ----------
    y : array-like of shape (rows,) or (rows, outputs)
        The true values.
    predicted : array-like
        The predictions. They have the shape of `y`, plus a last axis of levels if `quantile` is a
        sequence.
    quantile : float or sequence of float
        The levels that were predicted.
    sample_weight : array-like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float or Tensor
        The mean of `quantile * (y - predicted)` where `y` is higher, and of
        `(1 - quantile) * (predicted - y)` where it is lower.
    """
    levels, bare = check_levels(quantile, "quantile")
    shares = np.full(len(levels), 1 / len(levels))
    return _weighted_pinball(y, predicted, np.array(levels), bare, shares, sample_weight)


@_on_any_device
def crps(y: Any, predicted: Any, quantiles: Any, sample_weight: Any = None) -> Any:
    """Return the continuous ranked probability score of predicted quantiles.

    Parameters
    ----------
    y : array-like of shape (rows,) or (rows, outputs)
        The true values.
    predicted : array-like
        The predicted quantiles. They have the shape of `y`, plus a last axis of levels.
    quantiles : sequence of float
        The levels that were predicted, in any order.
    sample_weight : array-like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float or Tensor
        Twice the weighted mean of the pinball losses. Each level's weight is the length of the part
        of (0, 1) that is nearer to it than to any other level.
    """
    levels, bare = check_levels(quantiles)
    distinct, index, repeats = np.unique(levels, return_inverse=True, return_counts=True)
    widths = np.diff((distinct[:-1] + distinct[1:]) / 2, prepend=0, append=1)
    shares = 2 * (widths / repeats)[index]
    return _weighted_pinball(y, predicted, np.array(levels), bare, shares, sample_weight)


@_on_any_device
def coverage(y: Any, low: Any, high: Any, sample_weight: Any = None) -> Any:
    """Return the share of values inside their closed intervals.

    Parameters
    ----------
    y : array-like of shape (rows,) or (rows, outputs)
        The true values.
    low, high : array-like of the shape of `y`
        The ends of the intervals, which may be infinite.
    sample_weight : array-like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float or Tensor
        A fraction from 0 to 1. Coverage is a step function, so its gradient is zero.
    """
    y, low, high = _read_intervals(y, low, high, sample_weight)
    inside = (low <= y) & (y <= high)
    if isinstance(y, torch.Tensor):
        # These empty sums add zero, but connect the result to the arguments' autograd graph.
        inside = inside + (y[:0].sum() + low[:0].sum() + high[:0].sum())
    elif sample_weight is None:
        return int(np.count_nonzero(inside)) / inside.size
    return _average(inside, sample_weight)


@_on_any_device
@np.errstate(over="ignore")
def interval_score(y: Any, low: Any, high: Any, coverage: float, sample_weight: Any = None) -> Any:
    """Return the mean interval (Winkler) score of central intervals. Lower is better.

    Parameters
    ----------
    y : array-like of shape (rows,) or (rows, outputs)
        The true values.
    low, high : array-like of the shape of `y`
        The ends of the intervals. An infinite end gives an infinite score.
    coverage : float
        The share of rows that the intervals were meant to cover.
    sample_weight : array-like of shape (rows,), optional
        The weight of each row.

    Returns
    -------
    float or Tensor
        The mean score. A row's score is the width of its interval, plus `2 / (1 - coverage)` times
        the distance by which `y` lies outside that interval.
    """
    penalty = 2 / (1 - check_coverage(coverage))
    y, low, high = _read_intervals(y, low, high, sample_weight)
    if (low > high).any():
        raise ValueError("low must not be above high.")
    if low.max() == np.inf or high.min() == -np.inf:
        raise ValueError("low must not be inf, nor high -inf: such an interval has no width.")
    distance = (low - y).clip(min=0) + (y - high).clip(min=0)
    return _average(high - low + penalty * distance, sample_weight)


@np.errstate(over="ignore")
def _weighted_pinball(
    y: Any, predicted: Any, levels: np.ndarray, bare: bool, shares: np.ndarray, sample_weight: Any
) -> Any:
    y, predicted = _read({"y": y, "predicted": predicted}, sample_weight)
    _check_shape(predicted, "predicted", y.shape if bare else (*y.shape, len(levels)))
    losses: Any
    flat_y, flat_predicted = y.reshape(-1, 1), predicted.reshape(-1, len(levels))
    if isinstance(y, torch.Tensor):
        by_level = pinball(flat_y - flat_predicted, y.new_tensor(levels), torch.maximum)
        losses = (by_level * y.new_tensor(shares)).sum(1)
    else:
        losses = _pinball_in_blocks(flat_y, flat_predicted, levels, shares)
    return _average(losses.reshape(y.shape), sample_weight)


def _pinball_in_blocks(
    y: np.ndarray, predicted: np.ndarray, levels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    losses = np.empty(len(y))
    step = max(_BLOCK // len(levels), 1)
    for start in range(0, len(y), step):
        rows = slice(start, start + step)
        errors = np.subtract(y[rows], predicted[rows], dtype=np.float64)
        np.dot(pinball(errors, levels), shares, out=losses[rows])
    return losses


def _read_intervals(y: Any, low: Any, high: Any, sample_weight: Any) -> list[Any]:
    y, low, high = _read({"y": y, "low": low, "high": high}, sample_weight)
    _check_shape(low, "low", y.shape)
    _check_shape(high, "high", y.shape)
    if isinstance(y, torch.Tensor):
        return [y, low, high]
    return [values.astype(np.float64, copy=False) for values in (y, low, high)]


def _read(arguments: dict[str, Any], sample_weight: Any) -> list[Any]:
    """Check the arguments and return them in order, starting with y.

    They become tensors of one dtype if any of them is a tensor, and NumPy floats otherwise.
    """
    check_aligned(None, **arguments, sample_weight=sample_weight)
    tensors = [a for a in (*arguments.values(), sample_weight) if isinstance(a, torch.Tensor)]
    arrays: list[Any] = [
        value if isinstance(value, torch.Tensor) else as_numbers(value, name)
        for name, value in arguments.items()
    ]
    if tensors:
        arrays = _as_tensors(arrays, tensors, ", ".join(arguments))
    y = arrays[0]
    if y.ndim == 0 or 0 in y.shape:
        raise ValueError(f"y must have at least one row, got shape {tuple(y.shape)}.")
    if not (y.min() > -np.inf and y.max() < np.inf):
        check_finite(as_numbers(y, "y"), "y")
    for name, values in zip(list(arguments)[1:], arrays[1:], strict=True):
        # The maximum is NaN if any value is, and finding it needs no temporary.
        if 0 not in values.shape and not values.max() <= np.inf:
            raise ValueError(f"{name} must not have missing values (NaN).")
    return arrays


def _as_tensors(arrays: list[Any], given: list[torch.Tensor], names: str) -> list[torch.Tensor]:
    device = given[0].device
    if any(tensor.device != device for tensor in given):
        raise ValueError(f"{names} and sample_weight must be on one device.")
    if any(tensor.is_complex() for tensor in given):
        raise ValueError(f"Complex data not supported: {names} must hold real numbers.")
    tensors = [a if isinstance(a, torch.Tensor) else torch.from_numpy(a.copy()) for a in arrays]
    double = any(tensor.dtype == torch.float64 for tensor in tensors)
    return [tensor.to(device, torch.float64 if double else torch.float32) for tensor in tensors]


def _check_shape(values: Any, name: str, shape: tuple[int, ...]) -> None:
    if tuple(values.shape) != tuple(shape):
        raise ValueError(
            f"{name} must have shape {tuple(shape)} to match y, got {tuple(values.shape)}."
        )


def _average(values: Any, sample_weight: Any) -> Any:
    """Return the mean over outputs, then the weighted mean over rows."""
    weights: Any = check_sample_weight(sample_weight, len(values))
    is_tensor = isinstance(values, torch.Tensor)
    if weights is None:
        return values.mean() if is_tensor else float(values.mean())
    if values.ndim > 1:
        values = values.reshape(len(values), -1).mean(1)
    # A row of weight zero is dropped, even if its loss is infinite.
    if not is_tensor:
        weights = weights / weights.max()
        return float(np.where(weights > 0, values, 0) @ weights / weights.sum())
    if isinstance(sample_weight, torch.Tensor):
        weights = (sample_weight / weights.max()).expand(len(values)).to(values.dtype)
    else:
        weights = values.new_tensor(weights / weights.max())
    dropped = (weights == 0) & values.isinf()
    return (values.masked_fill(dropped, 0) * weights).sum() / weights.sum()
