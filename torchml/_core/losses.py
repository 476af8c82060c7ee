"""The losses that models minimise and are judged by."""

from collections.abc import Callable
from typing import Any

import numpy as np


def pinball(errors: Any, levels: Any, maximum: Callable[[Any, Any], Any] = np.maximum) -> Any:
    """Return the pinball loss of each error, which is the target less its predicted quantile."""
    return maximum(levels * errors, (levels - 1) * errors)


def row_losses(y: np.ndarray, predicted: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Return the pinball loss summed over the last axis of `predicted`, which `y` lacks.

    Without levels that axis has one element, a mean, and the loss is the squared error.
    """
    errors = y[..., None] - predicted
    return (np.square(errors) if levels is None else pinball(errors, levels)).sum(-1)
