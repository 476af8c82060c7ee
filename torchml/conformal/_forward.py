"""The outlook of a `ConformalRegressor`, for the later rows that its guarantee does not cover."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from torchml._core.forecast.calibrate import Backtest, measured, unmeasured_outlook
from torchml._core.forecast.ladder import table_of_bounds
from torchml._core.forecast.outlook import FORWARD_LEVELS, TRUSTED_LEVELS, Outlook
from torchml._core.forecast.timeline import dated_rows, forward_folds, rows_for_plain_folds
from torchml._core.validation.folds import Fold
from torchml._inputs import Schema, as_numbers
from torchml._inputs.rows import some_rows
from torchml._inputs.timeline import is_dated, read_timeline
from torchml.conformal._inner import Inner


class History:
    """The times of the rows that a `ConformalRegressor` is fitted or calibrated on."""

    def __init__(
        self,
        inner: Inner,
        schema: Schema,
        time: Any,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None,
        clusters: np.ndarray | None,
    ) -> None:
        self.inner, self.X, self.y, self.clusters = inner, X, y, clusters
        self.outlook: Outlook | None = None
        if not is_dated(time, schema):
            return
        features = schema.encode(X)
        timeline = read_timeline(time, schema, features, weights)
        if timeline is None or inner.is_constrained_in(timeline.feature):
            return
        self.times = timeline.times(features)
        rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        self.rows = rows = dated_rows(self.times, rows)
        self.outlook = unmeasured_outlook(
            timeline.feature, self.times[rows], y[rows], "intervals", inner.is_rigid
        )

    def after_fit(self, fit: Callable[[Inner, np.ndarray], None]) -> Outlook | None:
        """Refit the model to earlier rows, unless it has done so itself."""
        if self.outlook is None or self.inner.looks_ahead:
            return self.outlook
        most = rows_for_plain_folds(len(self.rows))
        if not (folds := forward_folds(self.times, self.rows, self.clusters, most)):
            return self.outlook
        tables = []
        for fitted, held_out in folds:
            earlier = Inner(copy.deepcopy(clone(self.inner.estimator)))
            fit(earlier, fitted)
            tables.append(later_quantiles(earlier, some_rows(self.X, held_out)))
        return self._measured(folds, np.concatenate(tables))

    def after_calibration(self) -> Outlook | None:
        """Nothing can be refitted, so the calibration rows stand in for forward folds."""
        outlook, inner = self.outlook, self.inner
        if outlook is None:
            return None
        if inner.looks_ahead:
            own = inner.outlook
            assert own is not None
            if inner.estimator is inner.model and own.time == outlook.time:
                outlook = replace(outlook, end=max(outlook.end, own.end))
            return outlook
        if not (folds := forward_folds(self.times, self.rows, None)):
            return outlook
        rows = np.concatenate([fold.held_out for fold in folds])
        return self._measured(folds, later_quantiles(inner, some_rows(self.X, rows)))

    def _measured(self, folds: list[Fold], table: np.ndarray) -> Outlook:
        assert self.outlook is not None
        backtest = Backtest.of(folds, self.times, self.y, None, self.clusters, self.outlook.span)
        return measured(self.outlook, backtest, np.nan_to_num(table))


def later_quantiles(inner: Inner, X: Any) -> np.ndarray:
    """Return the ladders of later rows: calibrated ones if the model looks ahead by itself."""
    if (model := inner.model) is None:
        return np.repeat(inner.predict(X)[..., None], len(FORWARD_LEVELS), axis=-1)
    fitted, X = model._require_fit(), inner.transform(X)
    with torch.no_grad():
        if inner.looks_ahead and fitted.outlook and fitted.outlook.reach == "intervals":
            return table_of_bounds(partial(model._answer_bounds, fitted, X), TRUSTED_LEVELS)
        levels = TRUSTED_LEVELS if inner.looks_ahead else FORWARD_LEVELS
        return as_numbers(model._answer(fitted, X).quantiles(levels), "X").astype(np.float64)
