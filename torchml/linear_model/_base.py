"""What Ridge and RidgeCV share: a fitted weight, and predictions from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from torchml._core.distributions import Distribution
from torchml._inputs import Schema, Target, check_flag, check_option
from torchml._io.state import Fitted
from torchml._torch.distributions import shifted
from torchml.linear_model._algebra import EPSILON, Array, beside, namespace, to_numpy
from torchml.linear_model._data import Data, column_names, read_matrix, read_tensor, stays_in_torch
from torchml.linear_model._fitting import needs_gradients
from torchml.linear_model._rows import CHUNK_VALUES, NotFiniteError, require_finite
from torchml.linear_model._solve import Settings, Solution
from torchml.linear_model._state import LinearState, export_state, restore_state
from torchml.model import Model


class LinearModel(Model):
    """A model whose prediction is X @ weight, with the intercept as an extra first row."""

    fit_intercept: bool
    normalize: bool
    copy_X: bool
    solver: str

    @property
    def coef_(self) -> Any:
        fitted = self._require_fit()
        coef = _user_weight(fitted)[..., int(fitted.state.has_intercept) :, :]
        return coef[..., 0] if fitted.target.flat else coef.mT

    @property
    def intercept_(self) -> Any:
        fitted = self._require_fit()
        first = _user_weight(fitted)[..., 0, :]
        intercept = first if fitted.state.has_intercept else namespace(first).zeros_like(first)
        return intercept[..., 0][()] if fitted.target.flat else intercept

    def _settings(self) -> Settings:
        check_flag(self.copy_X, "copy_X")
        return Settings(
            check_flag(self.fit_intercept, "fit_intercept"),
            check_flag(self.normalize, "normalize"),
            check_option(self.solver, "solver", ("auto", "cholesky", "qr", "svd", "cg")),
        )

    def _keep(self, X: Any, data: Data, solution: Solution, **extras: Any) -> Self:
        """Make a solution the fit of this model; `extras` are further fields of its state."""
        weight, from_tensor = solution.coef, isinstance(X, torch.Tensor)
        if self.fit_intercept:
            weight = namespace(weight).concatenate([solution.intercept, weight], axis=-2)
        exact = to_numpy(weight).copy()
        if not np.isfinite(exact).all():
            raise ValueError("The solution overflows. Rescale X, y or sample_weight.")
        state = LinearState(
            exact, bool(self.fit_intercept), from_tensor, solution.residuals, **extras
        )
        wide_X = X.dtype == torch.float64 if from_tensor else data.rows.X.dtype == np.float64
        buffer = torch.as_tensor(weight[..., 0] if data.target.flat else weight).to(
            X.device if from_tensor else "cpu",
            torch.float64 if wide_X or data.target.double else torch.float32,
        )
        buffers = {"weight": buffer.contiguous()}
        return self._commit(Fitted(data.schema, data.target, state, buffers=buffers))

    @np.errstate(over="ignore", invalid="ignore")
    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        in_torch = isinstance(X, torch.Tensor) and (
            stays_in_torch(X) or needs_gradients(X, fitted.buffers["weight"])
        )
        matrix = read_tensor(X, fitted.schema) if in_torch else read_matrix(X, fitted.schema)
        weight = _tensor_weight(fitted).to(X.device) if in_torch else _array_weight(fitted)
        if weight.ndim > 2:
            _check_tasks(matrix.shape[:-2], weight.shape[:-2])
        if fitted.state.has_intercept:
            predicted = _product(matrix, weight[..., 1:, :]) + weight[..., :1, :]
        else:
            predicted = _product(matrix, weight)
        if not namespace(predicted).isfinite(predicted).all():
            with naming_columns(fitted.schema):
                require_finite(matrix)
            raise ValueError("The prediction overflows: X is too large, or weight is not finite.")
        return predicted

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        return shifted(self._predict_point(fitted, X), fitted.state.residuals.distribution)

    @np.errstate(over="ignore")
    def _predict_bounds(self, fitted: Fitted, X: Any, below: float, above: float) -> Any:
        mean = self._predict_point(fitted, X)
        low, median, high = beside(mean, fitted.state.residuals.bounds(below, above))
        # Rounding must not move an end off a tied target.
        margin = 8 * EPSILON * abs(mean)
        return (
            mean + low - (margin + 8 * EPSILON * abs(low)),
            mean + median,
            mean + high + (margin + 8 * EPSILON * abs(high)),
        )

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        return export_state(fitted.state)

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        return restore_state(saved, schema, target)


@contextmanager
def naming_columns(schema: Schema) -> Iterator[None]:
    """Report a bad column of the design matrix by the user's name for it."""
    try:
        yield
    except NotFiniteError as error:
        raise NotFiniteError(column_names(schema)[int(error.column)]) from None


def _user_weight(fitted: Fitted) -> Array:
    weight = _with_outputs(fitted.buffers["weight"], fitted)
    if fitted.state.from_tensor:
        return weight
    return to_numpy(weight if weight.dtype != torch.bfloat16 else weight.float())


def _with_outputs(weight: Array, fitted: Fitted) -> Array:
    return weight[..., None] if fitted.target.flat else weight


def _tensor_weight(fitted: Fitted) -> torch.Tensor:
    """Return the buffer in float64, with the digits that rounding took unless it was edited."""
    weight = _with_outputs(fitted.buffers["weight"], fitted)
    if weight.dtype == torch.float64:
        return weight
    exact = beside(weight, fitted.state.exact)
    restored = exact + (weight - weight.detach()) if weight.requires_grad else exact
    return torch.where(weight == exact.to(weight.dtype), restored, weight)


def _array_weight(fitted: Fitted) -> np.ndarray:
    """Do the same with less overhead, for the usual dtypes."""
    buffer, exact = fitted.buffers["weight"], fitted.state.exact
    if buffer.dtype not in (torch.float64, torch.float32):
        return to_numpy(_tensor_weight(fitted))
    weight = _with_outputs(buffer.numpy(force=True), fitted)
    if buffer.dtype == torch.float64:
        return weight
    return np.where(weight == exact.astype(np.float32), exact, weight)


def _product(X: Array, coef: Array) -> Array:
    """Multiply in float64: large offsets cancel, and autocast leaves it alone."""
    if isinstance(X, torch.Tensor):
        return X.double() @ coef
    if sparse.issparse(X):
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
