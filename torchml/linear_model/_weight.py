"""Read the buffer `weight`, which users may cast or edit, and multiply by it in float64."""

import numpy as np
import torch

from torchml._io.state import Fitted
from torchml._torch.devices import with_float64
from torchml._torch.outputs import to_numpy
from torchml._torch.transforms import is_transforming, needs_derivatives
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.rows import CHUNK_VALUES


def user_weight(fitted: Fitted) -> Array:
    """Return the buffer with an axis of outputs, in the library of the X that was fitted."""
    weight = _with_outputs(fitted.buffers["weight"], fitted)
    if fitted.state.from_tensor:
        return weight
    return to_numpy(weight if weight.dtype != torch.bfloat16 else weight.float())


def _with_outputs(weight: Array, fitted: Fitted) -> Array:
    return weight[..., None] if fitted.target.flat else weight


def tensor_weight(fitted: Fitted) -> torch.Tensor:
    """Return the buffer `weight` in float64.

    Entries that the user has not edited get back the precision that they lost when the solution was
    rounded to the buffer's dtype.
    """
    weight = _with_outputs(with_float64(fitted.buffers["weight"]), fitted)
    if weight.dtype == torch.float64:
        return weight
    exact = convert(fitted.state.exact, weight)
    is_followed = is_transforming() or needs_derivatives(weight)
    restored = exact + (weight - weight.detach()) if is_followed else exact
    return torch.where(weight == exact.to(weight.dtype), restored, weight)


def array_weight(fitted: Fitted) -> np.ndarray:
    """Return `tensor_weight` as a NumPy array, with less overhead for float32 and float64."""
    buffer, exact = fitted.buffers["weight"], fitted.state.exact
    if buffer.dtype not in (torch.float64, torch.float32):
        return to_numpy(tensor_weight(fitted))
    weight = _with_outputs(buffer.numpy(force=True), fitted)
    if buffer.dtype == torch.float64:
        return weight
    return np.where(weight == exact.astype(np.float32), exact, weight)


def multiply(X: Array, weight: Array, has_intercept: bool) -> Array:
    """Return the predictions (..., rows, outputs) for a design matrix."""
    if weight.ndim > 2:
        _check_tasks(X.shape[:-2], weight.shape[:-2])
    if has_intercept:
        return _product(X, weight[..., 1:, :]) + weight[..., :1, :]
    return _product(X, weight)


def _product(X: Array, coef: Array) -> Array:
    """Multiply in float64, because large terms may cancel and autocast never lowers float64."""
    if isinstance(X, torch.Tensor):
        return X.double() @ coef
    if not isinstance(X, np.ndarray):  # It is sparse.
        return X @ coef if coef.ndim == 2 else X.toarray() @ coef
    if X.dtype == np.float64 or X.size <= CHUNK_VALUES:
        return X @ coef
    parts = np.array_split(X, min(X.size // CHUNK_VALUES, len(X)))
    return np.concatenate([part.astype(np.float64) @ coef for part in parts], axis=-2)


def _check_tasks(given: tuple[int, ...], fitted: tuple[int, ...]) -> None:
    try:
        np.broadcast_shapes(given, fitted)
    except ValueError:
        raise ValueError(
            f"X has tasks of shape {tuple(given)}, but the model was fitted on {tuple(fitted)}."
        ) from None
