"""The Ridge estimator."""

from typing import Any, Self

from torchml._inputs import is_dask
from torchml._io.state import Fitted
from torchml.linear_model._algebra import beside
from torchml.linear_model._base import LinearModel, naming_columns
from torchml.linear_model._data import Data, read_alpha, read_training
from torchml.linear_model._fitting import needs_gradients, solve_rows, tie_to_inputs
from torchml.linear_model._partitioned import digest_partitions
from torchml.linear_model._solve import Digest, can_bear, digest_rows, solve_digest
from torchml.linear_model._state import moved_beside


class Ridge(LinearModel):
    """Least squares with an L2 penalty: minimises ‖Xw - y‖² + alpha ‖w‖².

    It computes in float64 on the input's device. Gradients flow from `weight` and predictions to
    `X`, `y`, `sample_weight` and `alpha`. Tensors with leading axes fit one model per index.

    Parameters
    ----------
    alpha : float, array or tensor, default=1.0
        The penalty, not negative. It broadcasts against (..., outputs): one value per output or
        per task. With 0, the result is the least-squares solution of smallest norm.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is not penalised.
    normalize : bool, default=False
        Penalise as if each column (centred, if there is an intercept) had unit L2 norm.
        `weight` stays in the units of `X`.
    copy_X : bool, default=True
        False permits writing to `X`, which is never needed.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        "auto" takes the quickest that the data allows. One that cannot reach the answer raises
        a ValueError.

    Attributes
    ----------
    weight : Tensor of shape (..., d) or (..., d, outputs)
        The solution. With `fit_intercept`, the intercept is an extra first row.
    coef_ : ndarray or Tensor of shape (..., d) or (..., outputs, d)
        The coefficients; a tensor if `X` was one.
    intercept_ : float, ndarray or Tensor of shape (...) or (..., outputs)
        The intercept, or zero.
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        fit_intercept: bool = False,
        normalize: bool = False,
        copy_X: bool = True,
        solver: str = "auto",
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.normalize = normalize
        self.copy_X = copy_X
        self.solver = solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, d)
            The features. A tensor (..., rows, d) is a batch of tasks. A Dask array or frame is
            summarised partition by partition.
        y : array-like of shape (..., rows) or (..., rows, outputs)
            The targets.
        sample_weight : array-like of shape (..., rows), optional
            Factors of the squared errors. Rows of weight zero are padding.

        Returns
        -------
        Ridge
            This model.
        """
        if is_dask(X):
            return self._fit_partitions(X, y, sample_weight)
        settings, data = self._settings(), read_training(X, y, sample_weight)
        alpha, given = read_alpha(self.alpha, data), (X, y, sample_weight, self.alpha)
        if differentiable := needs_gradients(*given):
            data = data.for_backward()
        with naming_columns(data.schema):
            solution, digest = solve_rows(data.rows, alpha, settings)
        if differentiable:
            solution = tie_to_inputs(solution, data, alpha, settings, given)
        return self._keep(X, data, solution, digest=digest)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. `weight` becomes that of one `fit` on all rows so far, without gradients.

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
        data = read_training(X, y, sample_weight, None if fitted is None else fitted.schema)
        alpha = beside(data.rows.y, read_alpha(self.alpha, data))
        earlier = None if fitted is None else _earlier_rows(fitted, data, settings.fit_intercept)
        if earlier is not None and not can_bear(earlier.summary, alpha, settings):
            raise ValueError(
                "The summary that fit kept is too coarse for so small an alpha. "
                "Use partial_fit from the start."
            )
        with naming_columns(data.schema):
            seed = 0 if earlier is None else earlier.sample.n_rows
            digest = digest_rows(data.rows, settings.fit_intercept, seed)
        if earlier is not None:
            digest = earlier.merge(digest)
        solution, digest = solve_digest(digest, alpha, settings)
        return self._keep(X, data, solution, digest=digest, streaming=True)

    def _fit_partitions(self, X: Any, y: Any, sample_weight: Any) -> Self:
        settings = self._settings()
        if settings.solver == "cg":
            raise ValueError("solver='cg' needs all rows at once. Use another for a Dask X.")
        if needs_gradients(y, sample_weight, self.alpha):
            raise ValueError("No gradients flow with a Dask X: detach alpha, y and sample_weight.")
        data, digest = digest_partitions(X, y, sample_weight, settings.fit_intercept)
        solution, digest = solve_digest(digest, read_alpha(self.alpha, data), settings)
        return self._keep(X, data, solution, digest=digest)


def _earlier_rows(fitted: Fitted, data: Data, fit_intercept: bool) -> Digest:
    """Return the digest of the rows fitted so far, if the new ones can join them."""
    state, before, now = fitted.state, fitted.target, data.target
    if state.digest is None:
        raise ValueError(
            "partial_fit cannot continue this model: fit keeps no summary of large wide X, with "
            "conjugate gradients, or in copies and saved files. Use partial_fit from the start."
        )
    if state.has_intercept != fit_intercept:
        raise ValueError("fit_intercept must not change between calls of partial_fit.")
    same_outputs = (before.n_outputs, before.flat) == (now.n_outputs, now.flat)
    if not same_outputs or state.exact.shape[:-2] != data.rows.y.shape[:-2]:
        raise ValueError("y must have the same tasks and outputs in every call of partial_fit.")
    return moved_beside(data.rows.y, state.digest)
