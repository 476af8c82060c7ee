"""R² and D² from sums over partitions."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np

from torchml._core.losses import row_losses
from torchml._core.scores import share_removed
from torchml._dask.partitions import Labels, Partitions, require_weight
from torchml._dask.tasks import compute, map_lazily, merge_lazily

_DIGIT_BITS = 16


def score_partitions(
    predict: Callable[[Any], np.ndarray], partitions: Partitions, levels: tuple[float, ...] | None
) -> float:
    """Score a function that returns (rows, outputs), with a last axis if there are `levels`."""
    totals, sums, lows, highs = zip(*compute(map_lazily(_outline, partitions.labels)), strict=True)
    require_weight(sum(totals))
    low, high = np.min(lows, 0), np.max(highs, 0)
    if levels is None:
        # Clipped, so that a constant y has a spread of exactly zero.
        constants = np.clip(sum(sums) / sum(totals), low, high)
    else:
        constants = _quantiles(partitions.labels, np.array(levels), len(low))
    losses = partial(_losses, predict, constants, levels, np.where(high > low, high - low, 1))
    return share_removed(*_sum_over(losses, partitions.X, partitions.labels))


def _sum_over(function: Callable[..., np.ndarray], *columns: list[Any]) -> np.ndarray:
    return compute(merge_lazily(add, map_lazily(function, *columns)))


def _outline(labels: Labels) -> tuple[Any, ...]:
    weights = labels.all_weights()
    y = labels.y[weights > 0]
    return weights.sum(), weights @ labels.y, y.min(0, initial=np.inf), y.max(0, initial=-np.inf)


def _losses(
    predict: Callable[[Any], np.ndarray],
    constants: np.ndarray,
    levels: tuple[float, ...] | None,
    unit: np.ndarray,
    X: Any,
    labels: Labels,
) -> np.ndarray:
    """Return each output's summed loss for the model, and for the best constants."""

    def loss(predicted: np.ndarray) -> np.ndarray:
        if levels is None:
            return ((labels.y - predicted) / unit) ** 2
        return row_losses(labels.y, predicted, np.array(levels))

    predicted = predict(X)
    if predicted.shape[1:] != constants.shape:
        raise ValueError(f"y has {len(constants)} outputs, not {predicted.shape[1]}.")
    return labels.all_weights() @ np.stack([loss(predicted), loss(constants)])


def _quantiles(labels: list[Any], levels: np.ndarray, n_outputs: int) -> np.ndarray:
    """Find exact weighted quantiles (outputs, levels) by radix selection, one pass per digit."""
    found = np.full((n_outputs, len(levels)), np.iinfo(np.int64).min)
    for shift in reversed(range(0, 64, _DIGIT_BITS)):
        below = _sum_over(partial(_weigh_digits, found, shift), labels).cumsum(-1)
        digits = (below >= levels[:, None] * below[..., -1:]).argmax(-1)
        found = ((found >> shift) + digits) << shift
    return _flip_negatives(found).view(np.float64)


def _weigh_digits(found: np.ndarray, shift: int, labels: Labels) -> np.ndarray:
    """Sum weights by the next digit. Rows with another prefix go in the first or last bin."""
    keys, size = _flip_negatives(labels.y.view(np.int64)) >> shift, 2**_DIGIT_BITS
    weights = np.empty((*found.shape, size))
    for (output, level), first in np.ndenumerate(found >> shift):
        digits = keys[:, output].clip(first, first + (size - 1)) - first
        weights[output, level] = np.bincount(digits, labels.weights, size)
    return weights


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that sort as the floats do, or back again."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
