"""The RidgeCV estimator."""

from typing import Any, Self

import numpy as np

from torchml._inputs import as_numbers, check_flag
from torchml.linear_model._algebra import beside, to_numpy
from torchml.linear_model._base import LinearModel, naming_columns
from torchml.linear_model._data import read_training
from torchml.linear_model._fitting import needs_gradients, solve_rows, tie_to_inputs
from torchml.linear_model._rows import Rows
from torchml.linear_model._selection import dense_equivalent, leave_one_out_errors
from torchml.linear_model._solve import Settings, summarise
from torchml.linear_model._summary import Summary


class RidgeCV(LinearModel):
    """Ridge with the alpha of least leave-one-out error, from one factorisation for all.

    Gradients flow to `X`, `y` and `sample_weight`, at the alpha chosen. In a batch, each task
    chooses its own.

    Parameters
    ----------
    alphas : sequence of float, default=(0.1, 1.0, 10.0)
        The penalties to try, all positive.
    fit_intercept, normalize, copy_X, solver
        As in `Ridge`.
    alpha_per_target : bool, default=False
        Whether each output chooses its own alpha.

    Attributes
    ----------
    alpha_ : float, ndarray or Tensor
        The alpha chosen: one per task, and per output with `alpha_per_target`.
    best_score_ : float, ndarray or Tensor
        Minus the mean over rows of weight times squared leave-one-out error, at `alpha_`.
    weight, coef_, intercept_
        As in `Ridge`.
    """

    def __init__(
        self,
        *,
        alphas: Any = (0.1, 1.0, 10.0),
        fit_intercept: bool = False,
        normalize: bool = False,
        copy_X: bool = True,
        solver: str = "auto",
        alpha_per_target: bool = False,
    ) -> None:
        super().__init__()
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.normalize = normalize
        self.copy_X = copy_X
        self.solver = solver
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose alpha and fit. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As in `Ridge.fit`. A row is left out with its whole weight.

        Returns
        -------
        RidgeCV
            This model.
        """
        settings, alphas = self._settings(), _check_alphas(self.alphas)
        per_target = check_flag(self.alpha_per_target, "alpha_per_target")
        data = read_training(X, y, sample_weight)
        if differentiable := needs_gradients(X, y, sample_weight):
            data = data.for_backward()
        with naming_columns(data.schema):
            errors, summary = _errors_of(alphas, data.rows, settings)
            errors = errors if per_target else errors.mean(-1, keepdims=True)
            alpha = alphas[errors.argmin(-2, keepdims=True)]
            solution, _ = solve_rows(data.rows, alpha, settings, summary)
        if differentiable:
            solution = tie_to_inputs(solution, data, alpha, settings, (X, y, sample_weight, None))
        outputs = slice(None) if per_target and not data.target.flat else 0
        selection = {"alpha": alpha[..., 0, outputs], "score": (-errors.min(-2))[..., outputs]}
        return self._keep(X, data, solution, selection=selection)

    @property
    def alpha_(self) -> Any:
        return self._selected("alpha")

    @property
    def best_score_(self) -> Any:
        return self._selected("score")

    def _selected(self, name: str) -> Any:
        fitted = self._require_fit()
        if fitted.state.selection is None:
            raise AttributeError("This fit was loaded from a Ridge, which chooses no alpha.")
        values = fitted.state.selection[name].copy()
        if values.ndim == 0:
            return float(values)
        return beside(fitted.buffers["weight"], values) if fitted.state.from_tensor else values


def _check_alphas(alphas: Any) -> np.ndarray:
    values = np.atleast_1d(as_numbers(alphas, "alphas")).astype(np.float64)
    if values.ndim != 1 or not values.size or not ((values > 0) & (values < np.inf)).all():
        raise ValueError(f"alphas must be a sequence of positive finite numbers, got {alphas!r}.")
    return values


def _errors_of(
    alphas: np.ndarray, rows: Rows, settings: Settings
) -> tuple[np.ndarray, Summary | None]:
    """Return the errors (..., alphas, outputs), and a summary if the final fit can use it."""
    if settings.solver == "cg":
        settings = settings._replace(solver="auto")  # Leaving rows out takes a factorisation.
    if rows.is_sparse and rows.is_wide:
        dense = dense_equivalent(rows, settings)
        return _errors_of(alphas, dense, settings._replace(normalize=False))[0], None
    errors, summary = leave_one_out_errors(rows, summarise(rows, settings), alphas, settings)
    return to_numpy(errors), summary
