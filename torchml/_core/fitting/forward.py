"""Prepare a fitted predictor for rows that are later than all its training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchml._core.fitting.forecast import Fits, fit_members
from torchml._core.forecast.calibrate import Backtest, measured, unmeasured_outlook
from torchml._core.forecast.forecaster import AsOf, Forecaster
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook
from torchml._core.forecast.timeline import dated_rows, forward_folds, recent, rows_for_plain_folds
from torchml._core.predictor import Predictor
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.calibrate import RunTrials
from torchml._core.validation.folds import Fold, at_most
from torchml._core.validation.trials import Trial

MOST_RECENT_TIMES, RECENT_ROWS = 12, 500


class Prepared(NamedTuple):
    predictor: Predictor[Any]
    outlook: Outlook | None


class _Forward(NamedTuple):
    rows: np.ndarray  # those that have a time and a weight
    folds: list[Fold]
    backtest: Backtest


def with_refits(predictor: Predictor[Any], table: TrainingRows, run: RunTrials) -> Prepared:
    """Let the same learner predict later rows, and measure its errors on forward folds.

    One that tuned itself reads them as of a typical recent time, and a plain one as they are.
    """
    is_tuned, timeline = predictor.calibration is not None, table.timeline

    def as_of(learner: Any, encoded: TrainingRows, rows: np.ndarray) -> AsOf:
        assert timeline is not None
        rows = rows[np.argsort(timeline.times(table.X)[rows], kind="stable")]
        clocks = timeline.clocks(table.X[rows], table.category_counts == 0)
        clocks = [feature for feature in clocks if not table.directions[feature]]
        rows = rows[recent(timeline.times(table.X)[rows])]
        return _typical_time(learner, encoded, rows, np.array(clocks, np.int64))

    def quantiles(trial: Trial, fold: Fold) -> np.ndarray:
        learner, X = trial.learner, trial.table.X[fold.held_out]
        X = as_of(learner, trial.table, fold.fitted).apply(X) if is_tuned else X
        found = learner.distribution(learner.locate(X), predictor.calibration)
        return found.quantiles(FORWARD_LEVELS)

    def measure(outlook: Outlook, forward: _Forward) -> Prepared:
        found = np.concatenate([quantiles(run([fold])[0], fold) for fold in forward.folds])
        outlook = measured(outlook, forward.backtest, found)
        if not is_tuned:
            return Prepared(predictor, outlook)
        encoded = replace(table, X=predictor.encoding.apply(table.X))
        typical = as_of(predictor.learner, encoded, forward.rows)
        return Prepared(replace(predictor, as_of=typical), outlook)

    most = None if is_tuned else rows_for_plain_folds(len(table.weighted))
    return _prepare(predictor, table, measure, most)


def with_forecaster(predictor: Predictor[Any], table: TrainingRows, fits: Fits) -> Prepared:
    """Give later rows learners of their own, on top of the trends of their series."""

    def measure(outlook: Outlook, forward: _Forward) -> Prepared:
        rows, folds, backtest = forward
        members, tables = [], []
        for i in range(table.y.shape[1]):
            own = replace(table, y=table.y[:, [i]], output_scales=None)
            judged = replace(backtest, y=backtest.y[:, [i]])
            found = fit_members(own, rows, folds, judged, fits)
            members.append(found[0])
            tables.append(found[1])
        quantiles = np.stack(tables, axis=1)
        if not (is_known := ~np.isnan(quantiles).any(axis=(1, 2))).any():
            return Prepared(predictor, outlook)
        outlook = measured(outlook, backtest.take(is_known), quantiles[is_known], has_trends=True)
        return Prepared(replace(predictor, forecaster=Forecaster(members)), outlook)

    return _prepare(predictor, table, measure)


def _prepare(
    predictor: Predictor[Any],
    table: TrainingRows,
    measure: Callable[[Outlook, _Forward], Prepared],
    most_fitted: int | None = None,
) -> Prepared:
    # Nothing may switch along a constrained feature, as the future would along the time.
    if (timeline := table.timeline) is None or table.directions[timeline.feature]:
        return Prepared(predictor, None)
    times = timeline.times(table.X)
    rows = dated_rows(times, table.weighted)
    outlook = unmeasured_outlook(
        timeline.feature, times[rows], table.y[rows], predictor.reach, predictor.is_constrained
    )
    outlook = replace(outlook, is_amount=(table.y[table.weighted] >= 0).all(axis=0))
    if not (folds := forward_folds(times, rows, table.clusters, most_fitted)):
        return Prepared(predictor, outlook)
    backtest = Backtest.of(folds, times, table.y, table.weights, table.clusters, outlook.span)
    return measure(outlook, _Forward(rows, folds, backtest))


@np.errstate(all="ignore")
def _typical_time(learner: Any, table: TrainingRows, rows: np.ndarray, clocks: np.ndarray) -> AsOf:
    """Of recent rows in order of time, take the clocks that suit them all best."""
    picks = rows[np.unique(np.linspace(0, len(rows) - 1, MOST_RECENT_TIMES).astype(int))][::-1]
    judges = at_most(rows, RECENT_ROWS, np.random.default_rng(0))
    X = np.tile(table.X[judges], (len(picks), 1, 1)).astype(np.float64)
    X[:, :, clocks] = table.X[picks][:, None, clocks]
    found = learner.distribution(learner.locate(X.reshape(-1, X.shape[-1])), None)
    medians = found.quantiles(np.array([0.5])).reshape(len(picks), len(judges), -1)
    errors = np.abs(medians / 2 - table.y[judges] / 2) / len(judges)
    best = (errors if table.output_scales is None else errors / table.output_scales).sum((1, 2))
    return AsOf(clocks, X[best.argmin(), 0, clocks])
