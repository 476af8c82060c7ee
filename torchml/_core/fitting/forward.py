"""Prepare a fitted predictor for rows that are later than all its training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchml._core.fitting.forecast import Fits, fit_members
from torchml._core.forecast.backtest import History
from torchml._core.forecast.calibrate import measured, unmeasured_outlook
from torchml._core.forecast.common_trend import CommonTrend
from torchml._core.forecast.forecaster import AsOf, Forecaster
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook
from torchml._core.forecast.timeline import recent
from torchml._core.predictor import Predictor
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.calibrate import RunTrials
from torchml._core.validation.folds import Fold, at_most
from torchml._core.validation.trials import Trial

MOST_RECENT_TIMES, RECENT_ROWS = 12, 500


class Prepared(NamedTuple):
    predictor: Predictor[Any]
    outlook: Outlook | None


def with_refits(predictor: Predictor[Any], table: TrainingRows, run: RunTrials) -> Prepared:
    """Let the same learner predict later rows, and measure its errors on forward folds.

    A tuned learner predicts them as if they had a typical recent time. An untuned one takes their
    features unchanged.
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

    def measure(outlook: Outlook, history: History, folds: list[Fold]) -> Prepared:
        found = np.concatenate([quantiles(run([fold])[0], fold) for fold in folds])
        ready, backtest = predictor, history.backtest(folds)
        if is_tuned:
            encoded = replace(table, X=predictor.encoding.apply(table.X))
            ready = replace(predictor, as_of=as_of(predictor.learner, encoded, history.dated))
        final = ready.later_quantiles(
            table.X[backtest.rows], 0 * backtest.horizons, table.n_threads
        )
        return Prepared(ready, measured(outlook, backtest, found, final, has_trends=False))

    return _prepare(predictor, table, measure)


def with_forecaster(predictor: Predictor[Any], table: TrainingRows, fits: Fits) -> Prepared:
    """Give later rows learners of their own, on top of the trends of their series."""

    def measure(outlook: Outlook, history: History, folds: list[Fold]) -> Prepared:
        backtest, members, tables = history.backtest(folds), [], []
        for i in range(table.y.shape[1]):
            own = replace(table, y=table.y[:, [i]], output_scales=None)
            judged = replace(backtest, y=backtest.y[:, [i]])
            found = fit_members(own, history.dated, folds, judged, fits)
            members.append(found[0])
            tables.append(found[1])
        quantiles = np.stack(tables, axis=1)
        if not (is_known := ~np.isnan(quantiles).any(axis=(1, 2))).any():
            return Prepared(predictor, outlook)
        ready, backtest = (
            replace(predictor, forecaster=Forecaster(members)),
            backtest.take(is_known),
        )
        baselines = [own[0].baseline for own in members]
        if any(len(baseline.trends[0].series.features) for baseline in baselines):
            ready = replace(ready, common_trend=CommonTrend.of(baselines, table.y[table.weighted]))
        final = ready.later_quantiles(
            table.X[backtest.rows], 0 * backtest.horizons, table.n_threads
        )
        return Prepared(
            ready, measured(outlook, backtest, quantiles[is_known], final, has_trends=True)
        )

    return _prepare(predictor, table, measure)


def _prepare(
    predictor: Predictor[Any],
    table: TrainingRows,
    measure: Callable[[Outlook, History, list[Fold]], Prepared],
) -> Prepared:
    # Switching to an outlook at the end of training would break a constraint on the time column.
    if (timeline := table.timeline) is None or table.directions[timeline.feature]:
        return Prepared(predictor, None)
    history = History(
        timeline.feature, timeline.times(table.X), table.y, table.weights, table.clusters
    )
    outlook = unmeasured_outlook(history, predictor.reach, predictor.is_constrained)
    folds = history.folds(is_plain=predictor.calibration is None)
    return measure(outlook, history, folds) if folds else Prepared(predictor, outlook)


@np.errstate(all="ignore")
def _typical_time(learner: Any, table: TrainingRows, rows: np.ndarray, clocks: np.ndarray) -> AsOf:
    """Choose the recent values of the time features that best predict all the recent rows.

    `rows` are the recent rows, in order of time.
    """
    picks = rows[np.unique(np.linspace(0, len(rows) - 1, MOST_RECENT_TIMES).astype(int))][::-1]
    judges = at_most(rows, RECENT_ROWS, np.random.default_rng(0))
    X = np.tile(table.X[judges], (len(picks), 1, 1)).astype(np.float64)
    X[:, :, clocks] = table.X[picks][:, None, clocks]
    found = learner.distribution(learner.locate(X.reshape(-1, X.shape[-1])), None)
    medians = found.quantiles(np.array([0.5])).reshape(len(picks), len(judges), -1)
    errors = np.abs(medians / 2 - table.y[judges] / 2) / len(judges)
    best = (errors if table.output_scales is None else errors / table.output_scales).sum((1, 2))
    return AsOf(clocks, X[best.argmin(), 0, clocks])
