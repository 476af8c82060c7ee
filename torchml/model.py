"""The interface that every model shares."""

import math
import os
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from torchml._answers import Answering
from torchml._core.scores import explained_share
from torchml._dask.lazy import lazy_for_dask, predict_lazily, predict_lazily_at
from torchml._dask.partitions import Partitions
from torchml._dask.scores import score_partitions
from torchml._inputs import (
    as_numbers,
    check_aligned,
    check_coverage,
    check_integer,
    check_levels,
    check_option,
    check_real,
    check_sample_weight,
    draw_seed,
    is_dask,
)
from torchml._inputs.arrays import refuse_dask
from torchml._inputs.targets import check_finite
from torchml._io import files
from torchml._io.state import Fitted
from torchml._torch.outputs import Array, deliver, deliver_rows, deliver_several, infinite_like
from torchml._torch.transforms import refuse_transforms

Side = Literal["both", "upper", "lower"]


class Model(RegressorMixin, Answering):
    """Base of every model: a `torch.nn.Module` and a scikit-learn regressor.

    If `X` is a tensor, results are tensors on its device. Their dtype is the widest of float32 and
    the floating dtypes of `X` and the training `y`. A Dask array or frame gives lazy Dask arrays,
    and any other `X` gives NumPy arrays.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` was a data frame whose names are all text.
    n_outputs_ : int
        The number of targets.
    """

    # A subclass calls `super().__init__()`, ends `fit` with `return self._commit(Fitted(...))`,
    # and defines `_export_state`, `_restore_state` and the hooks of `Answering`.

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            Finite weights that are not negative.
        clusters : array-like of shape (rows,), optional
            A label shared by related rows, such as one patient's visits. Each cluster is held out
            whole, so that tuning and intervals are valid for rows from new clusters.

        Returns
        -------
        Model
            This model.
        """
        raise NotImplementedError

    def update(self, X: Any, y: Any) -> Self:
        """Recalibrate on newly observed rows, so that coverage follows drift without a refit.

        This adjusts the intervals of rows later than all training rows, or of all rows if there is
        no time column. It adjusts their quantiles too, except in a `ConformalRegressor` or in a
        tree or forest with a numeric `min_samples_leaf`. If it fails, the model stays as it was.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            Rows observed since the fit or the last update. A row is ignored if its time is missing
            or not after the training period, or if `fit` did not see its series.
        y : array-like of shape (rows,) or (rows, outputs)
            Their targets.

        Returns
        -------
        Model
            This model.
        """
        fitted = self._require_fit()
        refuse_transforms("update")
        refuse_dask(X, "The X of update")
        check_aligned(X, y=y)
        if fitted.ends is not None and fitted.ends.is_amount.ndim > 2:
            raise ValueError("update cannot be used with a batch of tasks. Fit each by itself.")
        self._take_in(fitted, X, y)
        return self

    @lazy_for_dask
    def predict(self, X: Any, quantiles: Any = None) -> Any:
        """Predict the given quantiles, or by default the trained quantile level or the mean.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features. A frame's columns are matched by name.
        quantiles : float or sequence of float, optional
            Levels strictly between 0 and 1. They need not be the levels that were trained.

        Returns
        -------
        ndarray or Tensor
            Of shape (rows,) or (rows, outputs), as `y` was. A sequence of levels adds a last
            axis, in the order given.
        """
        fitted = self._fit_for(X)
        if quantiles is None:
            return deliver_rows(self._answer_point(fitted, X), X, fitted.target)
        levels, bare = check_levels(quantiles)
        values = self._quantiles_in_order(fitted, X, levels)
        if bare:
            return deliver_rows(values[..., 0], X, fitted.target)
        return deliver_several(values, X, fitted.target)

    def forward(self, X: Any, quantiles: Any = None) -> Any:
        """The same as `predict`; this is what `model(X)` runs."""
        return self.predict(X, quantiles)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, side: Side = "both"
    ) -> tuple[Any, Any]:
        """Predict closed intervals that hold a given share of new rows.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        coverage : float, default=0.9
            The share of new rows to cover, strictly between 0 and 1.
        side : {"both", "upper", "lower"}, default="both"
            With "upper" only the high end is finite, with "lower" only the low end.

        Returns
        -------
        low, high : ndarray or Tensor
            Each has the shape of `predict(X)`. A two-sided interval contains the median. If no
            training target was negative, a finite low end is negative only where the median is.
        """
        return self._interval(X, coverage, side)

    @lazy_for_dask
    def predict_mean(self, X: Any) -> Any:
        """Predict the mean of each row's distribution, which may differ from plain `predict`.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.

        Returns
        -------
        ndarray or Tensor
            In the shape of `predict(X)`.
        """
        fitted = self._fit_for(X)
        return deliver_rows(self._answer(fitted, X).mean(), X, fitted.target)

    @lazy_for_dask
    def predict_tail_mean(
        self, X: Any, quantile: float, side: Literal["upper", "lower"] = "upper"
    ) -> Any:
        """Predict the expected shortfall: the mean of the quantiles beyond a level.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        quantile : float
            The level at which the tail starts, strictly between 0 and 1.
        side : {"upper", "lower"}, default="upper"
            Whether the tail is the levels above it or those below it.

        Returns
        -------
        ndarray or Tensor
            In the shape of `predict(X)`.
        """
        fitted, level = self._fit_for(X), check_real(quantile, "quantile", 0.0, 1.0, "neither")
        is_upper = check_option(side, "side", ("upper", "lower")) == "upper"
        tail = (level, 1.0) if is_upper else (0.0, level)
        return deliver_rows(self._answer(fitted, X).mean(*tail), X, fitted.target)

    def cdf(self, X: Any, y: Any) -> Any:
        """Predict the probability, for each row, of a target that is at most `y`.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : float, or array-like in the shape of `predict(X)`
            One threshold for all rows, or one for each.

        Returns
        -------
        ndarray or Tensor
            In the shape of `predict(X)`. It has no gradient.
        """
        fitted = self._require_fit()
        refuse_transforms("cdf", X, y)
        if is_dask(X):
            if is_dask(y) or np.ndim(y):
                return predict_lazily_at(self.cdf, X, y)
            return predict_lazily(lambda rows, _: self.cdf(rows, y), X)
        check_aligned(X, y=y)
        distribution = self._answer(fitted, X)
        thresholds = _values_for_rows(y, distribution.shape, allow_one=True)
        if np.isnan(thresholds).any():
            raise ValueError("y must not have missing values (NaN).")
        return deliver_rows(distribution.cdf(thresholds), X, fitted.target)

    def sample(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw targets from each row's distribution. Several outputs keep their dependence.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        n_samples : int, default=1
            The number of draws for each row.
        random_state : int, RandomState or Generator, optional
            Seeds the draws.

        Returns
        -------
        ndarray or Tensor
            The shape of `predict(X)`, with a last axis of `n_samples`.
        """
        refuse_transforms("Drawing samples")  # A trace would repeat the same draws for ever.
        fitted, seed = self._require_fit(), draw_seed(random_state)
        check_integer(n_samples, "n_samples", 1)
        if is_dask(X):
            return predict_lazily(
                lambda rows, i: self.sample(rows, n_samples, np.random.default_rng([seed, i])), X
            )
        distribution = self._answer(fitted, X)
        *rows, n_outputs = distribution.shape
        uniform = np.moveaxis(
            np.random.default_rng(seed).random((n_outputs, *rows, n_samples)), 0, -2
        )
        return deliver_several(distribution.sample(uniform), X, fitted.target)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D² of the pinball loss at the trained levels, or R² for a model of the mean.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, outputs)
            The true targets.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.

        Returns
        -------
        float
            1 for perfect predictions and 0 for the best constant, averaged over outputs
            (and over the tasks of a batch).
        """
        fitted = self._require_fit()
        refuse_transforms("score")
        if is_dask(X):
            partitions = Partitions.align(X, y, sample_weight)
            return score_partitions(self._predict_scored, partitions, fitted.levels)
        check_aligned(X, y=y, sample_weight=sample_weight)
        predicted = self._predict_scored(X, fitted)
        shape = predicted.shape if fitted.levels is None else predicted.shape[:-1]
        targets = _values_for_rows(y, shape)
        if targets.size == 0:
            raise ValueError("X and y have no rows to score.")
        check_finite(targets[..., 0] if fitted.target.flat else targets, "y")
        weights = check_sample_weight(sample_weight, shape[:-1])
        return explained_share(targets, predicted, fitted.levels, weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parameters and the fit to a file that `torchml.load` reads.

        Parameters
        ----------
        path : str or path-like
            Where to write. If saving fails, a file that was there stays whole.
        """
        files.save(self, path)

    @property
    def n_features_in_(self) -> int:
        return self._require_fit().schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._require_fit().schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("The columns seen by fit were not named by text.")
        return np.array(names, dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        if names is not None:  # shap sets None to silence a warning that arrays never raise here
            raise AttributeError("feature_names_in_ is set by fit. Rename the columns of X.")

    @property
    def n_outputs_(self) -> int:
        return self._require_fit().target.n_outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _fit_for(self, X: Any) -> Fitted:
        """Return the fit, but refuse a tensor X under a torch transform that is not supported."""
        fitted = self._require_fit()
        is_tensor = type(X) is not np.ndarray and isinstance(X, torch.Tensor)
        if is_tensor and not self._stays_tensor(fitted, X):
            refuse_transforms(f"A prediction of {type((*fitted.models, self)[0]).__name__}")
        return fitted

    def _predict_scored(self, X: Any, fitted: Fitted | None = None) -> np.ndarray:
        """Return the mean (..., rows, outputs), or the trained levels on a further axis."""
        fitted = fitted or self._require_fit()
        if fitted.levels is None:
            return deliver(self._answer_point(fitted, X), None, fitted.target)
        quantiles = self._quantiles_in_order(fitted, X, list(fitted.levels))
        return deliver(quantiles, None, fitted.target)

    def _quantiles_in_order(self, fitted: Fitted, X: Any, levels: list[float]) -> Array:
        rising = sorted(set(levels))
        values = self._answer(fitted, X).quantiles(np.array(rising))
        return values if rising == levels else values[..., np.searchsorted(rising, levels).tolist()]

    @lazy_for_dask
    def _interval(self, X: Any, coverage: float, side: Side, groups: Any = None) -> tuple[Any, Any]:
        """Do the work of `predict_interval`, within groups if the hook takes any."""
        fitted = self._fit_for(X)
        missed = min(1 - check_coverage(coverage), math.nextafter(1, 0))
        check_option(side, "side", ("both", "upper", "lower"))
        below = missed / 2 if side == "both" else missed if side == "lower" else 0.0
        low, _, high = self._answer_bounds(fitted, X, below, missed - below, groups)
        if side == "upper":
            low = infinite_like(high, -math.inf)
        elif side == "lower":
            high = infinite_like(low, math.inf)
        target = fitted.target
        return deliver_rows(low, X, target, -math.inf), deliver_rows(high, X, target, math.inf)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    Model
        The model, on the CPU. It predicts the same bits as the one that was saved.

    Raises
    ------
    ValueError
        If the file is not a torchml model, is damaged, or has a newer format.
    """
    return files.load(path)


def _values_for_rows(y: Any, shape: tuple[int, ...], allow_one: bool = False) -> np.ndarray:
    """Return y in the shape (..., rows, outputs) of the predictions."""
    values = as_numbers(y, "y").astype(np.float64, copy=False)
    if allow_one and not values.ndim:
        return np.full(shape, values)
    if shape not in (values.shape, (*values.shape, 1)):
        expected = shape[:-1] if shape[-1] == 1 else shape
        raise ValueError(f"y has shape {values.shape}, but the predictions have shape {expected}.")
    return values.reshape(shape)
