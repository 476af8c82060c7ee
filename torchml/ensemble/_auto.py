"""The most accurate model, which needs no tuning."""

from collections.abc import Sequence
from typing import Any

from torchml._core.boosting.plans import Plan
from torchml._inputs import check_integer
from torchml.ensemble._stacked import StackedModel


class AutoQuantileForest(StackedModel):
    """A boosted centre and a blend of quantile forests, weighed on held-out rows.

    The centre is boosted in three ways: with deep trees, with shallow ones, and from a linear
    trend. Three forests then learn the spread: from the residuals, from the targets of rows with a
    like centre, and from those of the nearest rows. Held-out loss gives each part its weight.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        The level that `predict` gives (0.5 if several) and the levels that `score` judges.
        Any others can be asked for without a refit.
    n_estimators : int, default=100
        The number of trees in each forest. Boosting stops by itself, after at most seven times
        as many rounds.
    monotonic_cst : sequence or dict, optional
        1, -1 or 0 for each column, or by column name: no quantile, mean or end of an interval
        falls (1) or rises (-1) with that column. The trend and the forests of targets, which
        cannot promise this, then give way to parts that can.
    time : str, int or None, default="auto"
        The column that orders the rows, by name or position; "auto" takes the timestamp that
        reaches latest. Rows later than all training rows follow the level and the trend of their
        series, and are calibrated on forward folds.
    n_jobs : int, optional
        Threads for fitting and predicting; all cores by default. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        Seeds every draw.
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
