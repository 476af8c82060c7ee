"""The most accurate model, which needs no tuning."""

from collections.abc import Sequence
from typing import Any

from torchml._core.boosting.plans import Plan
from torchml._inputs import check_integer
from torchml.ensemble._stacked import StackedModel


class AutoQuantileForest(StackedModel):
    """Gradient boosting and a blend of quantile forests, weighted by held-out loss.

    Boosting predicts a central value for each row, its *centre*. Three boosted models are combined:
    one of deep trees, one of shallow trees, and one that starts from a linear trend.

    Three forests then learn the spread around the centre. They use the residuals, the targets of
    rows with a similar centre, and the targets of the nearest rows.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        The quantile level that `predict` returns by default, and that `score` evaluates. With
        several levels, `score` evaluates them all and `predict` returns the median. Any other level
        can be predicted without a refit.
    n_estimators : int, default=100
        The number of trees in each forest. Boosting stops by itself, after at most seven times
        as many rounds.
    monotonic_cst : sequence or dict, optional
        A constraint for each column, or a dict of them by column name. As the column increases, no
        quantile, mean or end of an interval decreases (1) or increases (-1); 0 sets no constraint.
        The linear trend and the two forests of targets cannot guarantee this, so they are replaced
        by parts that can.
    time : str, int or None, default="auto"
        The name or position of the time column. "auto" picks the timestamp column with the latest
        values. Predictions for rows later than all training rows follow the level and trend of
        their series, and are calibrated on forward folds (time-ordered backtests).
    n_jobs : int, optional
        Threads for fitting and predicting; all cores by default. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        The seed of all random choices in the fit.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the loss that the deep boosted trees removed on held-out rows.
    """

    def __init__(
        self,
        *,
        quantile: float | Sequence[float] = 0.5,
        n_estimators: int = 100,
        monotonic_cst: Any = None,
        time: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.quantile = quantile
        self.n_estimators = n_estimators
        self.monotonic_cst = monotonic_cst
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _plan(self, _n_rows: int) -> Plan:
        return Plan.of_auto(check_integer(self.n_estimators, "n_estimators", 1, 2**24))
