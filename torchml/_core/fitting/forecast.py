"""Fit a forecaster: forward folds choose the form of its trends, and how far to trust them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from torchml._core.fitting.common import Fit
from torchml._core.forecast.calibrate import Backtest
from torchml._core.forecast.detrend import Detrender, Form
from torchml._core.forecast.forecaster import Member
from torchml._core.forecast.outlook import FORWARD_LEVELS, horizons
from torchml._core.forecast.series import MOST_COLUMNS, SeriesSearch
from torchml._core.forecast.timeline import Timeline
from torchml._core.losses import row_losses
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import Fold
from torchml._core.validation.selection import simplest_within_noise

# A column names series if it leaves under the first share of the loss. Rows of a series have a
# drift of their own if that leaves under the second.
SERIES_SHARE, DRIFT_SHARE = 0.85, 0.99
LINEAR_SHARE = 0.8  # a linear model is tried if it leaves under this share of the error
DAMPINGS = (0.0, 0.5, 1.0)  # the share of a slope that goes on
HALF_LIFE = 0.7  # of a row's weight in the learner, as a share of the history


def fit_members(
    table: TrainingRows,
    timeline: Timeline,
    rows: np.ndarray,
    folds: Sequence[Fold],
    backtest: Backtest,
    fits: tuple[Fit, Fit],
) -> tuple[list[Member], np.ndarray]:
    """Forecast a table's one output from its dated rows, with a full fit and a cheaper one.

    Also return the quantiles that the cheaper fits gave the backtest; NaN for a new series.
    """
    dated = table.take(rows)
    keys, forms = _plan(dated, timeline)
    whole = Detrender(dated, timeline, keys)
    if whole.linear_terms[1] < LINEAR_SHARE:
        forms.append("linear")
    found = np.concatenate(
        [_try(table, timeline, keys, forms, fold, fits[1]) for fold in folds], axis=2
    )
    is_known = ~np.isnan(found[0, 0, :, 0])
    chosen: tuple[int, ...] = (0,)
    damping = 0
    if is_known.any():
        held_out = np.concatenate([fold.held_out for fold in folds])[is_known]
        sizes = whole._sizes(whole.y)[whole.series[0].find(table.X[held_out])]
        chosen, damping = _choose(found[:, :, is_known], backtest.take(is_known), sizes)
    members = [_fit(whole, forms[i], fits[0], DAMPINGS[damping]) for i in chosen]
    return members, (found[list(chosen), damping] / len(chosen)).sum(axis=0)


def _plan(table: TrainingRows, timeline: Timeline) -> tuple[list[tuple[int, ...]], list[Form]]:
    """Return the keys for a `Detrender`, and the forms that the targets allow."""
    y, clocks = table.y[:, 0], timeline.clocks(table.X, table.category_counts == 0)
    forms: list[Form] = ["additive"]
    if y.min() >= 0 and y.max() > 0:
        forms.append("multiplicative")
    # A trend must not switch along a constrained feature.
    free = np.setdiff1d(np.flatnonzero(table.directions == 0), [*clocks, *table.unused]).tolist()
    search = SeriesSearch(table, timeline.times(table.X), free)
    with np.errstate(over="ignore"):
        sizes = np.abs(y[y != 0])
        unit = np.quantile(sizes, 0.05) if len(sizes) else 1.0
        compressed = np.arcsinh((y / unit).clip(-1e300, 1e300))
    key: tuple[int, ...] = ()
    columns = [feature for feature in free if feature not in timeline.calendar]
    while len(key) < MOST_COLUMNS and (
        longer := search.extend(compressed, [key], columns, SERIES_SHARE)
    ):
        key = longer
    unexplained = Detrender(table, timeline, [key]).fit(forms[-1]).unexplained
    other = search.extend(unexplained, list({(), key}), free, DRIFT_SHARE)
    return [key] if other is None or other == key else [key, other], forms


def _fit(detrender: Detrender, form: Form, fit: Fit, damping: float = 1.0) -> Member:
    baseline, rest, _ = detrender.fit(form)
    table, weights = detrender.table, 2.0 ** (detrender.times / HALF_LIFE)
    weights = weights if table.weights is None else weights * table.weights
    learner = fit(replace(table, y=rest[:, None], weights=weights), np.arange(len(rest)))
    trends = [own._replace(lines=own.lines * [1, damping]) for own in baseline.trends]
    return Member(replace(baseline, trends=trends), learner)


def _try(
    table: TrainingRows,
    timeline: Timeline,
    keys: list[tuple[int, ...]],
    forms: list[Form],
    fold: Fold,
    fit: Fit,
) -> np.ndarray:
    """Return the quantiles (forms, DAMPINGS, rows, levels) of a fold's held-out rows."""
    detrender, X = Detrender(table.take(fold.fitted), timeline, keys), table.X[fold.held_out]
    ahead = horizons(timeline.times(X), detrender.end, detrender.span)
    found = np.empty((len(forms), len(DAMPINGS), len(X), len(FORWARD_LEVELS)))
    for own, form in zip(found, forms, strict=True):
        member = _fit(detrender, form, fit)
        rest = member.rest(X)
        own[:] = [member.baseline.apply(X, ahead * damping, rest) for damping in DAMPINGS]
    found[:, :, detrender.series[0].find(X) < 0] = np.nan
    return found


@np.errstate(all="ignore")
def _choose(
    found: np.ndarray, backtest: Backtest, sizes: np.ndarray
) -> tuple[tuple[int, ...], int]:
    """Return the one or two forms to average, and the damping. All series count alike."""
    forms = range(len(found))
    options = [*combinations(forms, 2), *combinations(forms, 1)]
    y, found = backtest.y[:, 0] / sizes, found / sizes[:, None]
    losses = np.array([row_losses(y, found[list(o)].mean(axis=0), FORWARD_LEVELS) for o in options])
    best = simplest_within_noise(losses.reshape(-1, len(y)), backtest, n_errors=0)
    option = best // len(DAMPINGS)
    return options[option], simplest_within_noise(losses[option], backtest, 1)
