"""The base class of Ridge and RidgeCV, which stores the fitted weight and predicts from it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch

from torchml._core.distributions import Distribution
from torchml._core.forecast.outlook import Outlook, Reach
from torchml._core.validation.novelty import NEW_FEATURES, REPEATED_FEATURES
from torchml._inputs import Features, Schema, Target, check_flag, check_option
from torchml._inputs.arrays import as_csr, is_sparse
from torchml._io.state import Fitted
from torchml._torch.devices import result_dtype, with_float64
from torchml._torch.distributions import shifted
from torchml._torch.outputs import to_numpy
from torchml._torch.transforms import is_transforming, needs_derivatives, refuse_transforms
from torchml.linear_model._data import (
    Data,
    column_names,
    design_width,
    read_matrix,
    read_tensor,
    stays_in_torch,
)
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._errors.repeats import hash_features, look_up
from torchml.linear_model._fitting import coefficients
from torchml.linear_model._solvers.algebra import EPSILON, Array, all_finite, convert, namespace
from torchml.linear_model._solvers.direct import Settings
from torchml.linear_model._solvers.rows import NotFiniteError, require_finite
from torchml.linear_model._solvers.solution import Solution
from torchml.linear_model._state import LinearState, export_state, restore_state
from torchml.linear_model._weight import array_weight, multiply, tensor_weight, user_weight
from torchml.model import Model

_CPU = torch.device("cpu")


class LinearModel(Model):
    """A model whose prediction is X @ weight, with the intercept as an extra first row."""

    fit_intercept: bool
    normalize: bool
    copy_X: bool
    solver: str
    time: str | int | None

    _predicts_in_torch = True

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            self._require_fit()
        return super().__getattr__(name)

    @property
    def coef_(self) -> Any:
        fitted = self._require_fit()
        _refuse_selector(fitted.schema, caller=sys._getframe(1).f_globals.get("__name__", ""))
        coef = user_weight(fitted)[..., int(fitted.state.has_intercept) :, :]
        return coef[..., 0] if fitted.target.flat else coef.mT

    @property
    def intercept_(self) -> Any:
        fitted = self._require_fit()
        first = user_weight(fitted)[..., 0, :]
        intercept = first if fitted.state.has_intercept else namespace(first).zeros_like(first)
        return intercept[..., 0][()] if fitted.target.flat else intercept

    def _settings(self) -> Settings:
        check_flag(self.copy_X, "copy_X")
        return Settings(
            check_flag(self.fit_intercept, "fit_intercept"),
            check_flag(self.normalize, "normalize"),
            check_option(self.solver, "solver", ("auto", "cholesky", "qr", "svd", "cg")),
        )

    def _keep(
        self,
        X: Any,
        data: Data,
        solutions: list[Solution],
        errors: HeldOutErrors,
        outlook: Outlook | None,
        **extras: Any,
    ) -> Self:
        """Store `solutions` as the model's fit. `extras` are further fields of `LinearState`."""
        (weight, intercept), from_tensor = coefficients(solutions), isinstance(X, torch.Tensor)
        if has_intercept := bool(self.fit_intercept):
            weight = namespace(weight).concatenate([intercept, weight], axis=-2)
        exact = to_numpy(weight).copy()
        if not all_finite(exact):
            raise ValueError("The solution overflows. Rescale X, y or sample_weight.")
        state = LinearState(exact, has_intercept, from_tensor, errors, data.categories, **extras)
        is_double = X.dtype == torch.float64 if from_tensor else data.rows.X.dtype == np.float64
        device = X.device if from_tensor else _CPU
        weight = weight[..., 0] if data.target.flat else weight
        buffer = weight if isinstance(weight, torch.Tensor) else torch.from_numpy(weight)
        buffer = buffer.to(result_dtype(device, is_double or data.target.double)).to(device)
        buffers = {"weight": buffer.contiguous()}
        return self._commit(
            Fitted(data.schema, data.target, state, None, data.ends, buffers, outlook=outlook)
        )

    def _exact_buffers(self, fitted: Fitted) -> dict[str, torch.Tensor]:
        return {"weight": tensor_weight(fitted).reshape(fitted.buffers["weight"].shape)}

    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        return _predict(fitted, X)[0]

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        return shifted(self._predict_point(fitted, X), fitted.state.errors.distribution)

    @np.errstate(over="ignore")
    def _predict_bounds(self, fitted: Fitted, X: Any, below: float, above: float) -> Any:
        mean, matrix, features = _predict(fitted, X)
        errors, kinds = fitted.state.errors, _kinds(fitted.state, matrix, features)
        if kinds is None:
            ends = errors.bounds(NEW_FEATURES, below, above)
        else:
            ends = np.empty((3, *mean.shape))
            for kind in set(kinds.ravel().tolist()):
                ends[:, kinds == kind] = errors.bounds(kind, below, above)
        low, median, high = convert(ends, mean)
        # Widen the interval slightly, so that rounding cannot exclude a target that lies exactly on
        # one of its ends.
        margin = 8 * EPSILON * abs(mean)
        return (
            mean + low - (margin + 8 * EPSILON * abs(low)),
            mean + median,
            mean + high + (margin + 8 * EPSILON * abs(high)),
        )

    def _outlook_rules(self, _fitted: Fitted, /) -> tuple[Reach, bool]:
        return "quantiles", False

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


@np.errstate(over="ignore", invalid="ignore")
def _predict(fitted: Fitted, X: Any) -> tuple[Array, Array, Features | None]:
    """Return the predicted means, the design matrix, and the features as the schema encodes them.

    The features are None if the prediction is computed in torch.
    """
    matrix: Array
    weight: Array
    is_symbolic = in_torch = False
    if isinstance(X, torch.Tensor):
        X, is_symbolic = with_float64(X), is_transforming()
        buffer = fitted.buffers["weight"]
        in_torch = is_symbolic or stays_in_torch(X) or needs_derivatives(X, buffer)
    if in_torch:
        features, matrix = None, read_tensor(X, fitted.schema)
        weight = tensor_weight(fitted).to(X.device)
    else:
        (features, matrix), weight = read_matrix(X, fitted.schema), array_weight(fitted)
    mean = multiply(matrix, weight, fitted.state.has_intercept)
    if not (is_symbolic or all_finite(mean)):
        with naming_columns(fitted.schema):
            require_finite(matrix)
        raise ValueError("The prediction overflows: X is too large, or weight is not finite.")
    return mean, matrix, features


def _kinds(state: LinearState, matrix: Array, features: Features | None) -> np.ndarray | None:
    """Return each row's kind of novelty, such as an unseen category or repeated features.

    The result may be None if every row is of the default kind, NEW_FEATURES.
    """
    kinds = None if features is None or not state.categories else state.categories.kinds(features)
    if not len(state.errors.repeated):
        return kinds
    rows: Array = matrix
    if isinstance(matrix, torch.Tensor):
        refuse_transforms("Telling repeated rows from new ones, for predict_interval,")
        rows = as_csr(matrix) if is_sparse(matrix) else matrix.flatten(end_dim=-2)
    is_repeated = look_up(state.errors.repeated, hash_features(rows))[1].reshape(matrix.shape[:-1])
    kinds = np.full(is_repeated.shape, NEW_FEATURES) if kinds is None else kinds
    return np.where(is_repeated & (kinds == NEW_FEATURES), REPEATED_FEATURES, kinds)


def _refuse_selector(schema: Schema, caller: str) -> None:
    """Raise if a scikit-learn feature selector reads `coef_` after categories were expanded.

    The selectors assume, without checking, that `coef_` has one entry for each column of X.
    """
    if caller.startswith("sklearn.feature_selection") and design_width(schema) != schema.n_columns:
        raise ValueError(
            "coef_ has one entry for each category, so it cannot select among the columns of a "
            "frame with categories. Encode them first, with OneHotEncoder in a Pipeline, or "
            "select with a tree or forest."
        )
