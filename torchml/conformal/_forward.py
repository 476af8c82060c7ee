"""Calibrate a `ConformalRegressor` for rows that are later than all its training rows.

The conformal guarantee does not cover those rows, so an `Outlook` sets their intervals instead.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from torchml._core.forecast.backtest import History
from torchml._core.forecast.calibrate import measured, unmeasured_outlook
from torchml._core.forecast.ladder import table_of_bounds
from torchml._core.forecast.outlook import FORWARD_LEVELS, TRUSTED_LEVELS, Outlook
from torchml._inputs import Schema, as_numbers
from torchml._inputs.rows import some_rows
from torchml._inputs.timeline import is_dated, read_timeline
from torchml.conformal._inner import Inner

N_BATCHES = 20  # the calibration rows are fed to the outlook in this many batches


def read_history(
    inner: Inner, schema: Schema, time: Any, X: Any, y: np.ndarray, weights: Any, clusters: Any
) -> History | None:
    if not is_dated(time, schema):
        return None
    features = schema.encode(X)
    timeline = read_timeline(time, schema, features, weights)
    if timeline is None or inner.is_constrained_in(timeline.feature):
        return None
    # Calibration gives equal weight to all rows whose weight is not zero.
    has_weight = None if weights is None else 1.0 * (weights > 0)
    return History(timeline.feature, timeline.times(features), y, has_weight, clusters)


def outlook_after_fit(
    inner: Inner, history: History, X: Any, fit: Callable[[Inner, np.ndarray], None]
) -> Outlook:
    """Build the outlook by refitting on earlier rows and measuring the errors on later ones.

    A model that has its own time column has done this already, so it is not refitted.
    """
    outlook = unmeasured_outlook(history, "intervals", inner.is_rigid)
    if inner.looks_ahead or not (folds := history.folds(is_plain=True)):
        return outlook
    tables, backtest = [], history.backtest(folds)
    for fitted, held_out in folds:
        earlier = Inner(copy.deepcopy(clone(inner.estimator)))
        fit(earlier, fitted)
        tables.append(later_quantiles(earlier, some_rows(X, held_out)))
    final = later_quantiles(inner, some_rows(X, backtest.rows))
    return measured(outlook, backtest, np.concatenate(tables), final, has_trends=False)


def outlook_after_calibration(inner: Inner, history: History, X: Any) -> Outlook:
    """Build the outlook from the errors on the calibration rows, as `calibrate` cannot refit."""
    outlook = unmeasured_outlook(history, "intervals", inner.is_rigid)
    if not inner.looks_ahead:
        if not (folds := replace(history, clusters=None).folds(is_plain=True)):
            return outlook
        backtest = history.backtest(folds)
        table = later_quantiles(inner, some_rows(X, backtest.rows))
        return measured(outlook, backtest, table, table, has_trends=False)
    rows, times, own = history.dated, history.times, inner.outlook
    if own is not None and inner.estimator is inner.model and own.time == outlook.time:
        rows, outlook = rows[times[rows] > own.end], replace(outlook, end=max(outlook.end, own.end))
    if not len(rows := rows[times[rows].argsort(kind="stable")]):
        return outlook
    table = later_quantiles(inner, some_rows(X, rows))
    for batch in np.array_split(np.arange(len(rows)), min(N_BATCHES, len(rows))):
        outlook = outlook.update(table[batch], None, history.y[rows[batch]])
    return outlook


def later_quantiles(inner: Inner, X: Any) -> np.ndarray:
    """Return the quantiles (rows, outputs, levels) that the outlook adjusts for later rows.

    If the model has its own time column, these are already calibrated for later rows.
    """
    if (model := inner.model) is None:
        return np.repeat(np.nan_to_num(inner.predict(X))[..., None], len(FORWARD_LEVELS), axis=-1)
    fitted, X = model._require_fit(), inner.transform(X)
    with torch.no_grad():
        if inner.looks_ahead and fitted.outlook and fitted.outlook.reach == "intervals":
            return table_of_bounds(partial(model._answer_bounds, fitted, X), TRUSTED_LEVELS)
        levels = TRUSTED_LEVELS if inner.looks_ahead else FORWARD_LEVELS
        return as_numbers(model._answer(fitted, X).quantiles(levels), "X").astype(np.float64)
