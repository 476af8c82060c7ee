"""The RidgeCV estimator."""

from typing import Any, Self

import numpy as np
import torch

from torchml._inputs import as_numbers, check_flag, check_option
from torchml._torch.devices import result_dtype
from torchml._torch.transforms import needs_derivatives
from torchml.linear_model._base import LinearModel, naming_columns
from torchml.linear_model._data import read_training
from torchml.linear_model._fitting import tie_to_inputs
from torchml.linear_model._forward import look_ahead
from torchml.linear_model._selection import alphas_for, fit_chosen, held_out_scores


class RidgeCV(LinearModel):
    """Ridge regression that chooses the alpha with the lowest leave-one-out error.

    One factorisation gives the errors of all the alphas. The fit is differentiable with respect to
    `X`, `y` and `sample_weight`, with the chosen alpha held fixed. In a batch, each task chooses
    its own alpha.

    Parameters
    ----------
    alphas : "auto" or sequence of float, default="auto"
        The penalties to try, which must all be positive. "auto" tries three values for each power
        of ten, over a range that follows from the scales of the columns of `X`.
    fit_intercept, normalize, copy_X, solver, time
        As in `Ridge`.
    alpha_per_target : bool, default=False
        Whether each output chooses its own alpha.

    Attributes
    ----------
    alpha_ : float, ndarray or Tensor
        The chosen alpha. There is one for each task and, with `alpha_per_target`, each output.
    best_score_ : float, ndarray or Tensor
        The negative mean squared held-out error at `alpha_`. Each row's squared error is multiplied
        by its sample weight before the mean over rows is taken.
    weight, coef_, intercept_
        As in `Ridge`.
    """

    def __init__(
        self,
        *,
        alphas: Any = "auto",
        fit_intercept: bool = False,
        normalize: bool = False,
        copy_X: bool = True,
        solver: str = "auto",
        alpha_per_target: bool = False,
        time: str | int | None = "auto",
    ) -> None:
        super().__init__()
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.normalize = normalize
        self.copy_X = copy_X
        self.solver = solver
        self.alpha_per_target = alpha_per_target
        self.time = time

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Choose alpha and fit. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As in `Ridge.fit`. Leaving out a row removes all of its weight, not one unit of it.
        clusters : array-like of shape (rows,), optional
            A label that related rows share. If it is given, ten-fold cross-validation over whole
            clusters replaces leave-one-out, both to choose alpha and to calibrate quantiles and
            intervals.

        Returns
        -------
        RidgeCV
            This model.
        """
        settings, alphas = self._settings(), _check_alphas(self.alphas)
        per_target = check_flag(self.alpha_per_target, "alpha_per_target")
        data = read_training(X, y, sample_weight, self.time, clusters=clusters)
        if differentiable := needs_derivatives(X, y, sample_weight):
            data = data.for_backward()
        alphas = alphas_for(data.rows, settings) if alphas is None else alphas[None]
        with naming_columns(data.schema):
            scores, summary = held_out_scores(data.rows, data.clusters, alphas, settings)
            scores = scores if per_target else scores.mean(-1, keepdims=True)
            best = scores.argmin(-2, keepdims=True)
            alpha = np.take_along_axis(np.broadcast_to(alphas.mT, scores.shape), best, -2)
            solutions, errors, settings = fit_chosen(data, alpha, settings, summary)
        outlook = look_ahead(data, data.rows, errors, alpha, settings)
        if differentiable:
            given = X, y, sample_weight, None
            solutions = tie_to_inputs(solutions, data.rows, alpha, settings, given)
        outputs = slice(None) if per_target and not data.target.flat else 0
        selection = {"alpha": alpha[..., 0, outputs], "score": (-scores.min(-2))[..., outputs]}
        return self._keep(X, data, solutions, errors, outlook, selection=selection)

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
        if not fitted.state.from_tensor:
            return values
        device = fitted.buffers["weight"].device
        return torch.from_numpy(values).to(result_dtype(device, double=True)).to(device)


def _check_alphas(alphas: Any) -> np.ndarray | None:
    if isinstance(alphas, str):
        check_option(alphas, "alphas", ("auto",))
        return None
    values = np.atleast_1d(as_numbers(alphas, "alphas")).astype(np.float64)
    if values.ndim != 1 or not values.size or not ((values > 0) & (values < np.inf)).all():
        raise ValueError(f"alphas must be a sequence of positive finite numbers, got {alphas!r}.")
    return values
