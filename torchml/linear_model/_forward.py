"""A linear model's errors on later rows, from fits to the rows before them."""

from dataclasses import replace
from functools import partial

import numpy as np

from torchml._core.forecast.calibrate import Backtest, measured, unmeasured_outlook
from torchml._core.forecast.ladder import table_of_bounds
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook
from torchml._core.forecast.timeline import dated_rows, forward_folds, rows_for_plain_folds
from torchml._core.robust import typical_size
from torchml._core.validation.folds import at_most
from torchml._core.validation.novelty import NEW_FEATURES
from torchml.linear_model._data import Data, design_column
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._fitting import refit_for
from torchml.linear_model._solvers.algebra import Array, to_numpy
from torchml.linear_model._solvers.direct import Settings
from torchml.linear_model._solvers.rows import Rows

SIZED_ROWS = 1000
ROWS_PER_COLUMN = 20  # with fewer, a fold would be much worse than the whole fit


@np.errstate(all="ignore")
def look_ahead(
    data: Data, rows: Rows, errors: HeldOutErrors, alpha: Array, settings: Settings, n_rows: int = 0
) -> Outlook | None:
    """Start the outlook of a fit, from its rows or from a sample of so many."""
    if data.time is None:
        return None
    X: Array = rows.X if rows.is_sparse else to_numpy(rows.X)
    y, weights = to_numpy(rows.y), None if rows.weights is None else to_numpy(rows.weights)
    rows, column = Rows(X, y, weights), X[:, [design_column(data.schema, data.time.feature)]]
    times = (column.toarray() if rows.is_sparse else column)[:, 0].astype(np.float64)
    weights = None if weights is None else weights[:, 0]
    dated = dated_rows(times, np.arange(len(y)) if weights is None else np.flatnonzero(weights))
    outlook = unmeasured_outlook(data.time.feature, times[dated], y[dated], "quantiles", False)
    outlook = replace(outlook, end=data.time.end, is_amount=data.ends.is_amount[0])
    most = max(rows_for_plain_folds(len(dated)), ROWS_PER_COLUMN * X.shape[1])
    if not (folds := forward_folds(times, dated, data.clusters, most)):
        return outlook
    around, tables = table_of_bounds(partial(errors.bounds, NEW_FEATURES), FORWARD_LEVELS), []
    usual = _sizes(errors.distribution.values[errors.distribution.weights[:, 0] > 0])
    for fitted, held_out in folds:
        # The penalty keeps the say that it has beside all the rows.
        share = len(fitted) / max(n_rows, len(dated))
        refit = refit_for(rows, to_numpy(alpha) * share, settings)
        coef, intercept = refit(rows.at(fitted[:, None]))
        # Where errors grow over time, the fold's own ladder is that much narrower.
        judged = at_most(fitted, SIZED_ROWS, np.random.default_rng(0))
        own = _sizes(y[judged] - X[judged] @ coef - intercept) / usual
        tables.append((X[held_out] @ coef + intercept)[..., None] + around * own[:, None])
    table = np.nan_to_num(np.concatenate(tables))
    backtest = Backtest.of(folds, times, y, weights, data.clusters, outlook.span)
    return measured(outlook, backtest, table, has_trends=True)


def _sizes(errors: np.ndarray) -> np.ndarray:
    return np.array([typical_size(output) for output in errors.T])
