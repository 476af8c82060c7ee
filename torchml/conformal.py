"""Intervals with a finite-sample guarantee, around any model."""

import copy
from numbers import Integral
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags

from torchml._conformity import LEVELS, Conformity, end_levels
from torchml._copies import originals
from torchml._core.saved import fetch
from torchml._inputs import (
    Schema,
    Target,
    as_numbers,
    check_integer,
    check_real,
    check_sample_weight,
    check_targets,
    draw_seed,
    rows_in_share,
)
from torchml._inputs.arrays import check_matrix_shape
from torchml._inputs.groups import find_groups, read_groups
from torchml._inputs.rows import as_rows, take_rows
from torchml._io.state import Fitted
from torchml._torch.outputs import Array
from torchml.ensemble import ExtraTreesRegressor, RandomForestRegressor
from torchml.model import Model, Side
from torchml.tree import DecisionTreeRegressor
from torchml.tree._training import Training

__all__ = ["ConformalRegressor"]

# These give a row the same bits in any batch. A matrix product need not.
_REPEATABLE = (DecisionTreeRegressor, RandomForestRegressor, ExtraTreesRegressor)


class _State(NamedTuple):
    model: Model
    conformity: Conformity


class ConformalRegressor(Model):
    """Split conformal quantile regression (Romano, Patterson and Candès, 2019).

    If new rows are exchangeable with the calibration rows, `predict_interval` covers them with
    at least the probability asked, however poor the model. With several outputs this holds for
    each on its own. `predict` and `score` are the model's own.

    Parameters
    ----------
    model : Model
        Any torchml model. It is never changed.
    calibration_size : float or int, default=0.25
        The share, or the number, of rows that `fit` holds out.
    random_state : int, RandomState or Generator, optional
        Seeds the choice of those rows.

    Attributes
    ----------
    model_ : Model
        The fitted copy of `model` that predicts.
    feature_importances_ : ndarray of shape (columns,)
        Those of `model_`, if it has any.
    """

    def __init__(
        self, model: Model, *, calibration_size: float = 0.25, random_state: Any = None
    ) -> None:
        super().__init__()
        self.model = model
        self.calibration_size = calibration_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a copy of the model on some rows, and calibrate it on the others.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            Weights for fitting. Calibration counts rows, and leaves out those of weight zero.
        groups : array-like of shape (rows,), optional
            A label of any kind for each row, to allow coverage within each group.

        Returns
        -------
        ConformalRegressor
            This model.
        """
        # A clone shares tensor parameters with the original.
        model = copy.deepcopy(clone(self._checked_model()))
        X = as_rows(X, "X")
        check_matrix_shape(X.shape)
        n_rows = X.shape[0]
        targets, _ = check_targets(y, n_rows)
        weights = check_sample_weight(sample_weight, n_rows)
        grouping = None if groups is None else read_groups(groups, n_rows)
        kept, held_out = self._split(
            Training.read(nw.to_native(X, pass_through=True), targets, weights)
        )
        with torch.no_grad():
            model.fit(
                take_rows(X, kept),
                take_rows(as_rows(y, "y"), kept),
                None if weights is None else weights[kept],
            )
        quantiles = _grid_quantiles(model, take_rows(X, held_out))
        if grouping is None:
            return self._commit(_fitted(model, Conformity(targets[held_out], quantiles)))
        present, codes = np.unique(grouping[1][held_out], return_inverse=True)
        labels = [grouping[0][position] for position in present]
        return self._commit(_fitted(model, Conformity(targets[held_out], quantiles, labels, codes)))

    def calibrate(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Calibrate a copy of a model that is already fitted.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            Rows that the model was not fitted on.
        y : array-like of shape (rows,) or (rows, outputs)
            Their targets.
        groups : array-like of shape (rows,), optional
            A label of any kind for each row, to allow coverage within each group.

        Returns
        -------
        ConformalRegressor
            This model.
        """
        model = copy.deepcopy(self._checked_model())
        if not model.__sklearn_is_fitted__():
            raise NotFittedError(
                "calibrate needs a model that is already fitted. Call fit instead."
            )
        quantiles = _grid_quantiles(model, X)
        targets, _ = check_targets(y, len(quantiles), model.n_outputs_)
        if not len(targets):
            raise ValueError("X and y have no rows to calibrate on.")
        labels, codes = (None, None) if groups is None else read_groups(groups, len(targets))
        return self._commit(_fitted(model, Conformity(targets.copy(), quantiles, labels, codes)))

    def predict_interval(
        self, X: Any, coverage: float = 0.9, side: Side = "both", groups: Any = None
    ) -> tuple[Any, Any]:
        """Predict closed intervals that hold new rows with at least a given probability.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        coverage : float, default=0.9
            The probability, strictly between 0 and 1.
        side : {"both", "upper", "lower"}, default="both"
            With "upper" only the high end is finite, with "lower" only the low end.
        groups : array-like of shape (rows,), optional
            Each row's label, matched by value to those given at calibration. The guarantee then
            holds within each group; without them it holds over all rows together.

        Returns
        -------
        low, high : ndarray or Tensor
            Each has the shape of `predict(X)`. They are infinite where fewer than
            `coverage / (1 - coverage)` rows calibrated, as in a group that was not seen.
        """
        return self._interval(X, coverage, side, groups=groups)

    @property
    def model_(self) -> Model:
        return self._require_fit().state.model

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._require_fit().state.model.feature_importances_

    def _checked_model(self) -> Model:
        if not isinstance(self.model, Model):
            raise TypeError(f"model must be a torchml model, got {type(self.model).__name__}.")
        return self.model

    def _split(self, data: Training) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to fit and the rows to calibrate on. No replica of these is fitted."""
        rows, original = data.weighted_rows(), np.arange(len(data.y))
        if (first := originals(data.X, data.digests(), rows)) is not None:
            original[rows] = rows[first]
        eligible, size = rows[original[rows] == rows], self.calibration_size
        if isinstance(size, Integral):
            count = check_integer(size, "calibration_size", 1)
        else:
            share = check_real(size, "calibration_size", 0.0, 1.0, "neither")
            count = rows_in_share(share, len(eligible))
        if count >= len(eligible):
            raise ValueError(
                f"X has {len(eligible)} sample(s) with weight, which leaves none to fit at "
                f"calibration_size={size}."
            )
        random = np.random.default_rng(draw_seed(self.random_state))
        held_out = np.sort(random.choice(eligible, count, replace=False))
        return np.flatnonzero(~np.isin(original, held_out)), held_out

    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        model = fitted.state.model
        return model._predict_point(model._require_fit(), X)

    def _predict_quantiles(self, fitted: Fitted, X: Any, levels: np.ndarray) -> Array:
        model = fitted.state.model
        return model._predict_quantiles(model._require_fit(), X, levels)

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float, groups: Any = None
    ) -> tuple[Array, Array]:
        model, conformity = fitted.state
        if groups is not None and conformity.labels is None:
            raise ValueError("groups were not given to fit or calibrate, so none has a guarantee.")
        ends: Any = self._predict_quantiles(fitted, X, LEVELS[sorted({*end_levels(below, above)})])
        margins = conformity.margins(below, above, groups is not None)
        if groups is None:
            margins = margins[0]
        else:
            margins = margins[find_groups(groups, ends.shape[-3], conformity.group_index)]
        if not isinstance(model, _REPEATABLE):
            margins = margins + conformity.rounding
        if isinstance(ends, torch.Tensor):
            margins = ends.new_tensor(margins)
        with np.errstate(over="ignore"):
            low, high = ends[..., 0] - margins, ends[..., -1] + margins
        if not (below and above):
            return low, high
        # A negative margin can empty an interval; a point in its place loses no coverage.
        middle = ends[..., 0] / 2 + ends[..., -1] / 2
        return low.clip(max=middle), high.clip(min=middle)

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        return {"model": fitted.state.model, **fitted.state.conformity.export()}

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        fitted = _fitted(fetch(saved, "model", Model), Conformity.restore(saved, target.n_outputs))
        if (fitted.schema, fitted.target) != (schema, target):
            raise ValueError("the model inside was fitted on other columns or targets")
        return fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.model, Model):
            inner = get_tags(self.model)
            tags.input_tags, tags.regressor_tags = inner.input_tags, inner.regressor_tags
        return tags


def _fitted(model: Model, conformity: Conformity) -> Fitted:
    inner = model._require_fit()
    state = _State(model, conformity)
    return Fitted(inner.schema, inner.target, state, inner.levels, models=(model,))


def _grid_quantiles(model: Model, X: Any) -> np.ndarray:
    with torch.no_grad():
        quantiles = as_numbers(model._predict_quantiles(model._require_fit(), X, LEVELS), "X")
    if quantiles.ndim != 3:
        raise ValueError("X and the model must hold one task: a batch cannot be calibrated.")
    if not np.isfinite(quantiles).all():
        raise ValueError("The model's quantiles for X are not all finite.")
    return quantiles.astype(np.float64, copy=False)
