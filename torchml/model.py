"""The interface that every model shares."""

import math
import os
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from torchml._core.scores import explained_share
from torchml._dask.lazy import predict_lazily
from torchml._dask.partitions import Partitions
from torchml._dask.scores import score_partitions
from torchml._inputs import (
    as_numbers,
    check_coverage,
    check_levels,
    check_option,
    check_sample_weight,
    is_dask,
)
from torchml._inputs.targets import check_finite
from torchml._io import files
from torchml._io.state import Fitted
from torchml._torch.module import FittedModule
from torchml._torch.outputs import Array, deliver, deliver_rows, deliver_several, infinite_like

Side = Literal["both", "upper", "lower"]


class Model(RegressorMixin, FittedModule):
    """Base of every model: a `torch.nn.Module` and a scikit-learn regressor.

    A tensor `X` gives tensors on its device, in the wider of its own and the fitted `y`'s
    floating dtypes and at least float32. A Dask array or frame gives lazy Dask arrays, and any
    other `X` NumPy arrays.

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
    # and defines `_export_state`, `_restore_state` and the three hooks below. The hooks get the
    # user's X, read nothing fitted from `self`, and return new arrays or tensors.

    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        """Return (..., rows, outputs)."""
        raise NotImplementedError

    def _predict_quantiles(self, fitted: Fitted, X: Any, levels: np.ndarray) -> Array:
        """Return (..., rows, outputs, levels), for strictly increasing float64 levels."""
        raise NotImplementedError

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float
    ) -> tuple[Any, Any]:
        """Return the ends (..., rows, outputs) that leave out these shares of new rows.

        The end whose share is 0 is made infinite by the caller, and may be None.
        """
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            Finite weights that are not negative.

        Returns
        -------
        Model
            This model.
        """
        raise NotImplementedError

    def predict(self, X: Any, quantiles: Any = None) -> Any:
        """Predict the trained level or the mean, or else any quantiles.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features. A frame's columns are matched by name.
        quantiles : float or sequence of float, optional
            Levels strictly between 0 and 1, whichever were trained.

        Returns
        -------
        ndarray or Tensor
            Of shape (rows,) or (rows, outputs), as `y` was. A sequence of levels adds a last
            axis, in the order given.
        """
        fitted = self._require_fit()
        if is_dask(X):
            return predict_lazily(partial(self.predict, quantiles=quantiles), X)
        if quantiles is None:
            return deliver_rows(self._predict_point(fitted, X), X, fitted.target)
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
            Each has the shape of `predict(X)`.
        """
        return self._interval(X, coverage, side)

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
        if is_dask(X):
            partitions = Partitions.align(X, y, sample_weight)
            return score_partitions(self._predict_scored, partitions, fitted.levels)
        predicted = self._predict_scored(X, fitted)
        shape = predicted.shape if fitted.levels is None else predicted.shape[:-1]
        weights = check_sample_weight(sample_weight, shape[:-1])
        return explained_share(_true_targets(y, shape), predicted, fitted.levels, weights)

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

    @property
    def n_outputs_(self) -> int:
        return self._require_fit().target.n_outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _predict_scored(self, X: Any, fitted: Fitted | None = None) -> np.ndarray:
        """Return the mean (..., rows, outputs), or the trained levels on a further axis."""
        fitted = fitted or self._require_fit()
        if fitted.levels is None:
            return deliver(self._predict_point(fitted, X), None, fitted.target)
        quantiles = self._quantiles_in_order(fitted, X, list(fitted.levels))
        return deliver(quantiles, None, fitted.target)

    def _quantiles_in_order(self, fitted: Fitted, X: Any, levels: list[float]) -> Array:
        rising = sorted(set(levels))
        values = self._predict_quantiles(fitted, X, np.array(rising))
        return values if rising == levels else values[..., np.searchsorted(rising, levels).tolist()]

    def _interval(self, X: Any, coverage: float, side: Side, **options: Any) -> tuple[Any, Any]:
        """Do the work of `predict_interval`, passing a subclass's `options` to its hook."""
        fitted = self._require_fit()
        if is_dask(X):
            if given := [name for name, value in options.items() if value is not None]:
                raise TypeError(f"{given[0]} cannot be used with a Dask X. Use map_partitions.")
            return predict_lazily(partial(self._interval, coverage=coverage, side=side), X)
        outside = min(1 - check_coverage(coverage), math.nextafter(1, 0))
        check_option(side, "side", ("both", "upper", "lower"))
        below = outside / 2 if side == "both" else outside if side == "lower" else 0.0
        low, high = self._predict_bounds(fitted, X, below, outside - below, **options)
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


def _true_targets(y: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = as_numbers(y, "y").astype(np.float64, copy=False)
    if shape not in (values.shape, (*values.shape, 1)):
        expected = shape[:-1] if shape[-1] == 1 else shape
        raise ValueError(f"y has shape {values.shape}, but the predictions have shape {expected}.")
    if values.size == 0:
        raise ValueError("X and y have no rows to score.")
    check_finite(values, "y")
    return values.reshape(shape)
