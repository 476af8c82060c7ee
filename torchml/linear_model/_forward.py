"""Measure a linear model's errors on later rows, by fitting it to the rows before them."""

from dataclasses import replace
from functools import partial

import numpy as np

from torchml._core.forecast.backtest import PLAIN_ROWS, History
from torchml._core.forecast.calibrate import measured, unmeasured_outlook
from torchml._core.forecast.ladder import table_of_bounds
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook
from torchml._core.robust import typical_size
from torchml._core.validation.folds import at_most
from torchml._core.validation.novelty import NEW_FEATURES
from torchml._torch.outputs import to_numpy
from torchml.linear_model._data import Data, design_column
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._fitting import refit_for
from torchml.linear_model._solvers.algebra import Array
from torchml.linear_model._solvers.direct import Settings
from torchml.linear_model._solvers.rows import Rows

SIZED_ROWS = 1000
# With fewer rows per column, a fold would fit much worse than the whole table does.
ROWS_PER_COLUMN = 20


@np.errstate(all="ignore")
def look_ahead(
    data: Data, rows: Rows, errors: HeldOutErrors, alpha: Array, settings: Settings, n_rows: int = 0
) -> Outlook | None:
    """Return the outlook, which calibrates predictions for rows later than the training rows.

    If `rows` is only a sample of the training rows, `n_rows` is the number of all of them. The
    result is None if the data have no time column.
    """
    if data.time is None:
        return None
    X: Array = rows.X if rows.is_sparse else to_numpy(rows.X)
    y, weights = to_numpy(rows.y), None if rows.weights is None else to_numpy(rows.weights)
    rows, column = Rows(X, y, weights), X[:, [design_column(data.schema, data.time.feature)]]
    times = (column.toarray() if rows.is_sparse else column)[:, 0].astype(np.float64)
    weights = None if weights is None else weights[:, 0]
    history = History(data.time.feature, times, y, weights, data.clusters)
    outlook = unmeasured_outlook(history, "quantiles", is_rigid=False)
    support = outlook.support._replace(is_amount=data.ends.is_amount[0])
    outlook = replace(outlook, end=data.time.end, support=support)
    if not (folds := history.folds(True, max(PLAIN_ROWS, ROWS_PER_COLUMN * X.shape[1]))):
        return outlook
    around, tables = table_of_bounds(partial(errors.bounds, NEW_FEATURES), FORWARD_LEVELS), []
    usual = _sizes(errors.distribution.values[errors.distribution.weights[:, 0] > 0])
    for fitted, held_out in folds:
        # Scale alpha by the fold's share of the rows, so that the penalty is as strong relative to
        # the data as in the full fit.
        share = len(fitted) / max(n_rows, len(history.dated))
        refit = refit_for(rows, to_numpy(alpha) * share, settings)
        coef, intercept = refit(rows.at(fitted[:, None]))
        # Scale the quantiles to the size of the fold's own residuals. If errors grow over time, an
        # early fold gets narrower quantiles than the full fit.
        judged = at_most(fitted, SIZED_ROWS, np.random.default_rng(0))
        own = _sizes(y[judged] - X[judged] @ coef - intercept) / usual
        tables.append((X[held_out] @ coef + intercept)[..., None] + around * own[:, None])
    table = np.nan_to_num(np.concatenate(tables))
    return measured(outlook, history.backtest(folds), table, around + 0 * table, has_trends=True)


def _sizes(errors: np.ndarray) -> np.ndarray:
    return np.array([typical_size(output) for output in errors.T])
