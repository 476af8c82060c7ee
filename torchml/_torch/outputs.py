"""Convert predictions to NumPy arrays or tensors, to match the user's input."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch

from torchml._inputs import Target
from torchml._torch.devices import result_dtype
from torchml._torch.transforms import refuse_transforms

Array: TypeAlias = np.ndarray | torch.Tensor


def deliver(values: Array, X: Any, target: Target, toward: float = 0.0) -> Any:
    """Return a tensor for a tensor X and NumPy otherwise.

    If `toward` is infinite, values that lose precision are rounded in that direction.
    """
    if type(X) is np.ndarray or not isinstance(X, torch.Tensor):
        return values if isinstance(values, np.ndarray) else values.numpy(force=True)
    if isinstance(values, np.ndarray):
        refuse_transforms("This prediction", X)
        # torch cannot view read-only or negatively strided arrays.
        shareable = values.flags.writeable and min(values.strides) >= 0
        values = torch.from_numpy(values if shareable else values.copy())
    device = X.device
    dtype = result_dtype(device, target.double or X.dtype == torch.float64)
    rounded = values if values.dtype == dtype else values.to(dtype)
    if toward and rounded.itemsize < values.itemsize:
        rounded = _step_outward(rounded, values, toward)
    return rounded if rounded.device == device else rounded.to(device)


def deliver_rows(values: Array, X: Any, target: Target, toward: float = 0.0) -> Any:
    """Deliver (..., rows, outputs) in the shape of the fitted y."""
    return deliver(values[..., 0] if target.flat else values, X, target, toward)


def deliver_several(values: Array, X: Any, target: Target) -> Any:
    """Deliver (..., rows, outputs, k) in the shape of the fitted y, with a last axis of k."""
    return deliver(values[..., 0, :] if target.flat else values, X, target)


def infinite_like(values: Array, end: float) -> Array:
    """Return the infinite end of a one-sided interval, with the shape and type of `values`."""
    if isinstance(values, np.ndarray):
        return np.full_like(values, end)
    return torch.full_like(values, end)


def _step_outward(rounded: torch.Tensor, exact: torch.Tensor, toward: float) -> torch.Tensor:
    inside = rounded < exact if toward == math.inf else rounded > exact
    stepped = torch.nextafter(rounded.detach(), rounded.new_tensor(toward))
    # The second term is zero; it carries the derivatives.
    return torch.where(inside, stepped + (exact - exact.detach()).to(rounded.dtype), rounded)


def deliver_indices(indices: np.ndarray, X: Any) -> Any:
    """Return integers as int64: a tensor for a tensor X and NumPy otherwise."""
    indices = indices.astype(np.int64)
    if not isinstance(X, torch.Tensor):
        return indices
    refuse_transforms("This prediction")
    return torch.from_numpy(indices).to(X.device)


def to_numpy(array: Any) -> np.ndarray:
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else array
