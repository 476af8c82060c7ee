"""The split conformal estimator."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from torchml._answers import Split
from torchml._core.distributions import Distribution, Errors, Shifted
from torchml._core.forecast.outlook import Outlook, Reach
from torchml._core.saved import fetch
from torchml._core.trees.training import renumbered
from torchml._core.validation.conformity import LEVELS, MEDIAN, Conformity, end_levels
from torchml._core.validation.folds import Fold, split_once
from torchml._inputs import (
    Schema,
    Target,
    as_numbers,
    check_aligned,
    check_integer,
    check_real,
    check_sample_weight,
    check_targets,
    draw_seed,
    is_dask,
    rows_in_share,
)
from torchml._inputs.arrays import check_matrix_shape
from torchml._inputs.groups import Group, find_groups, index_groups, read_groups
from torchml._inputs.rows import as_rows, take_rows
from torchml._io.state import Fitted
from torchml._torch.ends import EndRules
from torchml._torch.outputs import Array
from torchml._torch.transforms import refuse_transforms
from torchml.conformal._forward import (
    later_quantiles,
    outlook_after_calibration,
    outlook_after_fit,
    read_history,
)
from torchml.conformal._inner import Inner
from torchml.model import Model, Side


@dataclass(frozen=True, eq=False)
class _State:
    inner: Inner
    conformity: Conformity
    labels: list[Group] | None  # the distinct group labels, if groups were given

    @cached_property
    def group_index(self) -> dict[Group, int]:
        return index_groups(self.labels or ())

    @cached_property
    def errors(self) -> Errors:
        """The signed errors of a model that has no quantiles of its own."""
        y, predicted = self.conformity.y, self.conformity.quantiles[..., 0]
        return Errors(y - predicted, np.ones((len(y), 1)))


class ConformalRegressor(Model):
    """Split conformal quantile regression (Romano, Patterson and Candès, 2019).

    If new rows are exchangeable with the calibration rows, `predict_interval` covers them with at
    least the requested probability, however poor the model is. With several outputs, this holds for
    each output separately. `predict` and `score` give the wrapped model's results.

    Parameters
    ----------
    model : estimator
        Any torchml model, scikit-learn regressor or `Pipeline`. It is copied, never changed. If it
        predicts no quantiles, those of its calibration errors are added to its prediction.
    calibration_size : float or int, default=0.25
        The fraction or number of rows (or of clusters, if given) that `fit` holds out to calibrate.
    time : str, int or None, default="auto"
        The name or position of the time column. "auto" picks the timestamp column with the latest
        value. Rows later than all training rows are not exchangeable with them, so their intervals
        are calibrated on time-ordered folds and have no guarantee. `fit` passes this value on to a
        wrapped torchml model whose own `time` is "auto".
    random_state : int, RandomState or Generator, optional
        Seeds the choice of the calibration rows.

    Attributes
    ----------
    model_ : estimator
        The fitted copy of `model` that predicts.
    feature_importances_ : ndarray of shape (columns,)
        The feature importances of `model_`, if it has any.
    """

    def __init__(
        self,
        model: Any,
        *,
        calibration_size: float = 0.25,
        time: str | int | None = "auto",
        random_state: Any = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.calibration_size = calibration_size
        self.time = time
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, clusters: Any = None
    ) -> Self:
        """Fit a copy of the model on some rows, and calibrate it on the others.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            Weights for fitting. Calibration ignores them, but leaves out rows of weight zero.
        groups : array-like of shape (rows,), optional
            A label of any kind for each row, to allow coverage within each group.
        clusters : array-like of shape (rows,), optional
            A label that related rows share. The guarantee is then for a row of a new cluster.

        Returns
        -------
        ConformalRegressor
            This model.
        """
        refuse_transforms("Fitting", X, y, sample_weight)
        check_aligned(X, y=y, sample_weight=sample_weight, groups=groups, clusters=clusters)
        # A clone shares tensor parameters with the original.
        inner = Inner(copy.deepcopy(clone(self._checked_model())))
        inner.pass_on(self.time)
        X = as_rows(X, "X")
        if inner.estimator is inner.model or not X.shape:
            check_matrix_shape(X.shape)
        n_rows = X.shape[0]
        targets, target = check_targets(y, n_rows)
        weights = check_sample_weight(sample_weight, n_rows)
        labels, groups = (None, None) if groups is None else read_groups(groups, n_rows)
        clusters = None if clusters is None else read_groups(clusters, n_rows, "clusters")[1]
        rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
        fitted, held_out = self._hold_out(rows, clusters)

        def fit(model: Inner, rows: np.ndarray) -> None:
            own = (None if values is None else values[rows] for values in (weights, clusters))
            model.fit(take_rows(X, rows), take_rows(as_rows(y, "y"), rows), *own)

        fit(inner, fitted)
        if labels is not None:
            labels = [labels[position] for position in np.unique(groups[held_out])]
        conformity = Conformity(
            targets[held_out],
            _predict_grid(inner, take_rows(X, held_out)),
            renumbered(groups, held_out),
            renumbered(clusters, held_out),
            (targets[fitted] >= 0).all(axis=0),
        )
        X = nw.to_native(X, pass_through=True)
        schema, state = inner.schema(X, self.time), _State(inner, conformity, labels)
        history = read_history(inner, schema, self.time, X, targets, weights, clusters)
        outlook = outlook_after_fit(inner, history, X, fit) if history else None
        return self._commit(_fitted(schema, target, state, outlook))

    def calibrate(self, X: Any, y: Any, groups: Any = None, *, clusters: Any = None) -> Self:
        """Calibrate a copy of a model that is already fitted.

        Parameters
        ----------
        X : array, tensor, sparse matrix or data frame of shape (rows, columns)
            Rows that the model was not fitted on.
        y : array-like of shape (rows,) or (rows, outputs)
            Their targets.
        groups : array-like of shape (rows,), optional
            A label of any kind for each row, to allow coverage within each group.
        clusters : array-like of shape (rows,), optional
            A label that related rows share. The guarantee is then for a row of a new cluster.

        Returns
        -------
        ConformalRegressor
            This model.
        """
        refuse_transforms("Calibrating", X, y)
        check_aligned(X, y=y, groups=groups, clusters=clusters)
        inner = Inner(copy.deepcopy(self._checked_model()))
        check_is_fitted(
            inner.estimator,
            msg="calibrate needs a %(name)s that is already fitted. Call fit instead.",
        )
        quantiles = _predict_grid(inner, X)
        n_rows, n_outputs = quantiles.shape[:2]
        targets, target = check_targets(y, n_rows, n_outputs)
        if not n_rows:
            raise ValueError("X and y have no rows to calibrate on.")
        labels, groups = (None, None) if groups is None else read_groups(groups, n_rows)
        clusters = None if clusters is None else read_groups(clusters, n_rows, "clusters")[1]
        ends = None if inner.model is None else inner.model._require_fit().ends
        may_stop = np.ones(n_outputs, bool) if ends is None else ends.is_amount[0]
        conformity = Conformity(targets.copy(), quantiles, groups, clusters, may_stop)
        schema, state = inner.schema(X, self.time), _State(inner, conformity, labels)
        history = read_history(inner, schema, self.time, X, targets, None, clusters)
        outlook = outlook_after_calibration(inner, history, X) if history else None
        return self._commit(_fitted(schema, target, state, outlook))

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
            Each row's group label, as given to `fit` or `calibrate`. With labels, the guarantee
            holds within each group. Without them, it holds over all rows together.

        Returns
        -------
        low, high : ndarray or Tensor
            Each has the shape of `predict(X)`. They are infinite if the number of calibration rows
            is below `coverage / (1 - coverage)`, as happens for a group that was not seen.
        """
        if groups is not None and is_dask(X):
            raise TypeError("groups cannot be used with a Dask X. Use map_partitions.")
        check_aligned(X, groups=groups)
        return self._interval(X, coverage, side, groups=groups)

    @property
    def model_(self) -> Any:
        return self._require_fit().state.inner.estimator

    @property
    def feature_importances_(self) -> np.ndarray:
        return self.model_.feature_importances_

    def _checked_model(self) -> Any:
        if not (isinstance(self.model, BaseEstimator) and hasattr(self.model, "predict")):
            raise TypeError(
                "model must be a torchml model, a scikit-learn regressor or a Pipeline that ends "
                f"with one, got {type(self.model).__name__}."
            )
        if get_tags(self.model).estimator_type == "classifier":
            raise TypeError(f"model must be a regressor, got {type(self.model).__name__}.")
        return self.model

    def _hold_out(self, rows: np.ndarray, clusters: np.ndarray | None) -> Fold:
        """Hold out rows or clusters uniformly at random, as the coverage guarantee requires."""
        units = np.arange(len(rows)) if clusters is None else renumbered(clusters, rows)
        n_units, size = int(units.max(initial=-1)) + 1, self.calibration_size
        if isinstance(size, Integral):
            count = check_integer(size, "calibration_size", 1)
        else:
            count = rows_in_share(
                check_real(size, "calibration_size", 0.0, 1.0, "neither"), n_units
            )
        if count >= n_units:
            raise ValueError(
                f"X has {n_units} {'sample' if clusters is None else 'cluster'}(s) with weight, "
                f"which leaves none to fit at calibration_size={size}."
            )
        return split_once(rows, units, count, np.random.default_rng(draw_seed(self.random_state)))

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        inner = fitted.state.inner
        if inner.model is None or _is_empty(inner, X):
            return Shifted(self._predict_point(fitted, X), fitted.state.errors)
        return inner.model._answer(inner.model._require_fit(), inner.transform(X))

    def _predict_point(self, fitted: Fitted, X: Any) -> Array:
        inner = fitted.state.inner
        if _is_empty(inner, X):
            return np.empty((0, fitted.target.n_outputs))
        if inner.model is None:
            return inner.predict(X)
        return inner.model._answer_point(inner.model._require_fit(), inner.transform(X))

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float, groups: Any = None
    ) -> Any:
        state, model = fitted.state, fitted.state.inner.model
        if groups is not None and state.labels is None:
            raise ValueError("groups were not given to fit or calibrate, so none has a guarantee.")
        distribution: Any = self._distribution(fitted, X)
        first, last = end_levels(below, above)
        found = distribution.quantiles(LEVELS[[first, MEDIAN, last]])
        low, median, high = (found[..., i] for i in range(3))
        if model is None:  # the margins already include its errors, so do not add them twice
            low = high = distribution.centre
        margins = state.conformity.margins(below, above, groups is not None)
        margins = margins[
            0 if groups is None else find_groups(groups, low.shape[-2], state.group_index)
        ]
        if not (model is state.inner.estimator and model._same_bits_in_any_batch):
            margins = margins + state.conformity.rounding
        if isinstance(low, torch.Tensor):
            margins = low.new_tensor(margins)
        with np.errstate(over="ignore"):
            ends = low - margins, high + margins
        if below and above:
            # A negative margin can make the ends cross. Using the midpoint then loses no coverage.
            middle = low / 2 + high / 2
            ends = ends[0].clip(max=middle), ends[1].clip(min=middle)
        return ends[0], median, ends[1]

    def _read_rows(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> Split:
        if fitted.state.inner.estimator is fitted.state.inner.model:
            return super()._read_rows(fitted, X, outlook)
        if outlook is None or outlook.time is None:
            return Split(X, None, np.ones(as_rows(X, "X").shape[0], bool))
        return super()._read_rows(fitted, X, outlook)._replace(rows=X)

    def _ladders(self, fitted: Fitted, X: Any, outlook: Outlook | None) -> np.ndarray:
        inner = fitted.state.inner
        if outlook and (outlook.is_measured or (outlook.time is not None and inner.looks_ahead)):
            return later_quantiles(inner, X)
        return super()._ladders(fitted, X, outlook)

    def _outlook_rules(self, fitted: Fitted) -> tuple[Reach, bool]:
        return "intervals", fitted.state.inner.is_rigid

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        state = fitted.state
        return {"model": state.inner.estimator, "labels": state.labels, **state.conformity.export()}

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        inner, labels = (
            Inner(fetch(saved, "model", BaseEstimator)),
            fetch(saved, "labels", list | None),
        )
        n_levels = 1 if inner.model is None else len(LEVELS)
        conformity = Conformity.restore(saved, target.n_outputs, n_levels)
        n_groups = 0 if conformity.groups is None else conformity.groups.max() + 1
        if n_groups != len(set(labels or ())) or labels == []:
            raise ValueError("the groups do not match their labels")
        fitted = _fitted(schema, target, _State(inner, conformity, labels))
        if fitted.target != target or (
            inner.estimator is inner.model and inner.schema(None) != schema
        ):
            raise ValueError("the model inside was fitted on other columns or targets")
        return fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.model, BaseEstimator):
            inner = get_tags(self.model)
            tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
            tags.regressor_tags = inner.regressor_tags or tags.regressor_tags
        return tags


def _fitted(
    schema: Schema, target: Target, state: _State, outlook: Outlook | None = None
) -> Fitted:
    conformity, model = state.conformity, state.inner.model
    ends = EndRules(EndRules.of(conformity.y, None).is_amount & conformity.may_stop_at_zero)
    if outlook is not None:
        is_amount = outlook.support.is_amount & ends.is_amount[0]
        outlook = replace(outlook, support=outlook.support._replace(is_amount=is_amount))
    if model is None:
        return Fitted(schema, target, state, None, ends, outlook=outlook)
    inner = model._require_fit()
    return Fitted(schema, inner.target, state, inner.levels, ends, models=(model,), outlook=outlook)


def _is_empty(inner: Inner, X: Any) -> bool:
    """Whether X has no rows. Dask passes such inputs, but scikit-learn estimators reject them."""
    return inner.estimator is not inner.model and getattr(X, "shape", (1,))[:1] == (0,)


def _predict_grid(inner: Inner, X: Any) -> np.ndarray:
    """Return the quantiles (rows, outputs, LEVELS), or else the prediction (rows, outputs, 1)."""
    if inner.model is None:
        quantiles = inner.predict(X)[..., None]
    else:
        with torch.no_grad():
            found = inner.model._answer(inner.model._require_fit(), inner.transform(X))
            quantiles = as_numbers(found.quantiles(LEVELS), "X")
    if quantiles.ndim != 3:
        raise ValueError("X and the model must hold one task: a batch cannot be calibrated.")
    if not np.isfinite(quantiles).all():
        raise ValueError("The model's predictions for X are not all finite.")
    return quantiles.astype(np.float64, copy=False)
