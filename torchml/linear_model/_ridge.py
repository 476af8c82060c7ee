"""The Ridge estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from torchml._core.forecast.outlook import Outlook
from torchml._inputs import is_dask
from torchml._io.state import Fitted
from torchml._torch.transforms import needs_derivatives, refuse_transforms
from torchml.linear_model._base import LinearModel, naming_columns
from torchml.linear_model._data import (
    Data,
    TimeColumn,
    indicator_columns,
    read_alpha,
    read_training,
)
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._fitting import fit_rows, tie_to_inputs
from torchml.linear_model._forward import look_ahead
from torchml.linear_model._partitioned import stream_partitions
from torchml.linear_model._solvers.algebra import Array, convert
from torchml.linear_model._solvers.direct import Settings, has_digits_for
from torchml.linear_model._stream import Stream


class Ridge(LinearModel):
    """Least squares with an L2 penalty: minimises ‖Xw - y‖² + alpha ‖w‖².

    The model computes in float64 on the device of the input. `weight` and the predictions are
    differentiable with respect to `X`, `y`, `sample_weight` and `alpha`. A tensor with extra
    leading axes is a batch of independent problems, called tasks, and one model is fitted to each.

    Parameters
    ----------
    alpha : float, array or tensor, default=1.0
        The strength of the penalty, which must not be negative. An array is broadcast against the
        shape (..., outputs), so each output or task can have its own value. With 0, the result is
        the least-squares solution of smallest norm.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is not penalised.
    normalize : bool, default=False
        Whether to apply the penalty as if each column had been scaled to unit L2 norm (after
        centring, if there is an intercept). `weight` stays in the units of `X`.
    copy_X : bool, default=True
        Has no effect. False would allow the model to overwrite `X`, but it never needs to.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        The method that solves the equations. "auto" chooses the fastest one that is accurate on the
        data. If the requested solver cannot find an accurate solution, `fit` raises a ValueError.
    time : str, int or None, default="auto"
        The name or position of the column that orders the rows in time. "auto" chooses the
        timestamp column that holds the latest time, and None ignores time. For rows later than all
        training rows, quantiles and intervals are calibrated on forward folds, which fit earlier
        rows and predict later ones. `weight` does not depend on this parameter.

    Attributes
    ----------
    weight : Tensor of shape (..., d) or (..., d, outputs)
        The solution. With `fit_intercept`, the intercept is an extra first row.
    coef_ : ndarray or Tensor of shape (..., d) or (..., outputs, d)
        The coefficients. They are a tensor if the model was fitted on a tensor.
    intercept_ : float, ndarray or Tensor of shape (...) or (..., outputs)
        The intercept, which is zero without `fit_intercept`.
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        fit_intercept: bool = False,
        normalize: bool = False,
        copy_X: bool = True,
        solver: str = "auto",
        time: str | int | None = "auto",
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.normalize = normalize
        self.copy_X = copy_X
        self.solver = solver
        self.time = time

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, d)
            The features. A tensor of shape (..., rows, d) is a batch of tasks. A Dask array or
            frame is summarised one partition at a time.
        y : array-like of shape (..., rows) or (..., rows, outputs)
            The targets.
        sample_weight : array-like of shape (..., rows), optional
            The weights that multiply the rows' squared errors. Rows of weight zero are ignored, so
            they can pad the tasks of a batch to the same length.
        clusters : array-like of shape (rows,), optional
            A label that related rows share, such as the patient in a table of visits. The rows of a
            cluster are held out together, so quantiles and intervals are calibrated for rows from
            new clusters. The labels do not affect `weight`.

        Returns
        -------
        Ridge
            This model.
        """
        if is_dask(X):
            if clusters is not None:
                raise TypeError("clusters cannot be used with a Dask X. Pass X.compute().")
            return self._fit_partitions(X, y, sample_weight)
        settings, data = (
            self._settings(),
            read_training(X, y, sample_weight, self.time, clusters=clusters),
        )
        alpha, given = read_alpha(self.alpha, data), (X, y, sample_weight, self.alpha)
        if differentiable := needs_derivatives(*given):
            data = data.for_backward()
        with naming_columns(data.schema):
            solutions, errors, stream = fit_rows(data, alpha, settings)
        outlook = look_ahead(data, data.rows, errors, alpha, settings)
        if differentiable:
            solutions = tie_to_inputs(solutions, data.rows, alpha, settings, given)
        return self._keep(X, data, solutions, errors, outlook, stream=stream)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Update the model with more rows.

        Afterwards, `weight` is what one call of `fit` on all the rows so far would give, except
        that it carries no gradients.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. The first call fixes the columns and their categories.

        Returns
        -------
        Ridge
            This model.
        """
        settings, fitted = self._settings(), self._fitted
        if settings.solver == "cg":
            raise ValueError("solver='cg' needs all rows at once. Use fit, or another solver.")
        before = None if fitted is None else fitted.outlook
        time = self.time if before is None or before.time is None else before.time
        data = read_training(X, y, sample_weight, time, None if fitted is None else fitted.schema)
        refuse_transforms("partial_fit", X, y, sample_weight, self.alpha)
        alpha, earlier = convert(read_alpha(self.alpha, data), data.rows.y), None
        if fitted is not None:
            earlier = _earlier_rows(fitted, data, alpha, settings)
            data = data.including(fitted.ends, fitted.state.categories)
        if before is not None and before.time is not None:
            data = data.until(TimeColumn(before.time, before.end))
        with naming_columns(data.schema):
            stream = Stream.of(data.rows, settings.fit_intercept, earlier.n_rows if earlier else 0)
        stream = stream if earlier is None else earlier.merge(stream)
        solutions, errors = stream.solve(alpha, settings, indicator_columns(data.schema))
        outlook: Outlook | None
        if stream.saved_errors is not None and before is not None and data.time is not None:
            # The earlier rows were not saved, so the outlook cannot be calibrated again.
            outlook = replace(before, end=data.time.end)
        else:
            outlook = _look_ahead_in_sample(data, stream, errors, alpha, settings)
        return self._keep(X, data, solutions, errors, outlook, stream=stream, streaming=True)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> Self:
        settings = self._settings()
        if settings.solver == "cg":
            raise ValueError("solver='cg' needs all rows at once. Use another for a Dask X.")
        if needs_derivatives(y, sample_weight, self.alpha):
            raise ValueError("No gradients flow with a Dask X: detach alpha, y and sample_weight.")
        data, stream = stream_partitions(X, y, sample_weight, self.time, settings.fit_intercept)
        alpha = read_alpha(self.alpha, data)
        solutions, errors = stream.solve(alpha, settings, indicator_columns(data.schema))
        outlook = _look_ahead_in_sample(data, stream, errors, alpha, settings)
        return self._keep(X, data, solutions, errors, outlook, stream=stream)


def _look_ahead_in_sample(
    data: Data, stream: Stream, errors: HeldOutErrors, alpha: Array, settings: Settings
) -> Outlook | None:
    assert stream.sample is not None
    return look_ahead(data, stream.sample.rows, errors, alpha, settings, stream.n_rows)


@np.errstate(all="ignore")
def _earlier_rows(fitted: Fitted, data: Data, alpha: Array, settings: Settings) -> Stream:
    """Return the stream of the rows fitted so far, if the new ones can join them."""
    state, before, now = fitted.state, fitted.target, data.target
    if state.stream is None:
        raise ValueError(
            "partial_fit cannot continue this model: fit keeps no summary of large wide X, with "
            "clusters or conjugate gradients, or in copies and saved files. Use partial_fit from "
            "the start."
        )
    if state.has_intercept != settings.fit_intercept:
        raise ValueError("fit_intercept must not change between calls of partial_fit.")
    same_outputs = (before.n_outputs, before.flat) == (now.n_outputs, now.flat)
    if not same_outputs or state.exact.shape[:-2] != data.rows.y.shape[:-2]:
        raise ValueError("y must have the same tasks and outputs in every call of partial_fit.")
    stream = state.stream.convert(data.rows.y)
    if not has_digits_for(stream.summary, alpha, settings.normalize):
        raise ValueError(
            "The summary that fit kept is too coarse for so small an alpha. "
            "Use partial_fit from the start."
        )
    return stream
