"""The boosted model: small, quick and, if asked, monotonic."""

from collections.abc import Sequence
from typing import Any

from torchml._core.boosting.plans import Plan
from torchml._core.boosting.rounds import Schedule
from torchml._core.trees.rules import UNLIMITED
from torchml._inputs import check_integer, check_real
from torchml._tree_model.parameters import is_auto, optional_limit, row_count
from torchml.ensemble._stacked import StackedModel


class GradientBoostingRegressor(StackedModel):
    """Gradient boosting for every quantile at once, which stops early by itself.

    Trees are boosted to find each row's centre, without each of up to five folds. Pinball trees
    then learn the spread from the held-out rows, which also calibrate quantiles and intervals.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        The level that `predict` gives (0.5 if several) and the levels that `score` judges.
        Any others can be asked for without a refit.
    n_estimators : int, default=600
        The most rounds of boosting. Each forest of pinball trees has a tenth as many trees, but
        from 10 to 50.
    learning_rate : float, default=0.1
        The share of each tree's step that is taken, above 0 and up to 1.
    max_depth : int, None or "auto", default="auto"
        Of the boosted trees. "auto" grows with the rows: 4 for 300, and 11 for 300,000.
    min_samples_leaf : int or float, default=5
        The fewest rows in a leaf of a boosted tree, or their share of all rows.
    subsample : float or "auto", default="auto"
        The share of the rows that chooses a boosted tree's splits. "auto" is 0.7, but at most
        100,000 rows. All rows set the values of its leaves.
    n_iter_no_change : int or None, default=20
        Boosting stops once so many rounds, and the last fifth of all, have hardly lowered the
        held-out loss, and goes back to the best round. None keeps all `n_estimators` rounds.
    monotonic_cst : sequence or dict, optional
        1, -1 or 0 for each column, or by column name: no quantile, mean or end of an interval
        falls (1) or rises (-1) with that column.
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
    n_estimators_ : int
        The rounds that were kept; with several outputs, the most for any of them.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the loss that boosting removed on held-out rows.
    """

    def __init__(
        self,
        *,
        quantile: float | Sequence[float] = 0.5,
        n_estimators: int = 600,
        learning_rate: float = 0.1,
        max_depth: int | str | None = "auto",
        min_samples_leaf: int | float = 5,
        subsample: float | str = "auto",
        n_iter_no_change: int | None = 20,
        monotonic_cst: Any = None,
        time: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.quantile = quantile
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.subsample = subsample
        self.n_iter_no_change = n_iter_no_change
        self.monotonic_cst = monotonic_cst
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def n_estimators_(self) -> int:
        return self._require_fit().state.predictor.learner.n_rounds

    def _plan(self, n_rows: int) -> Plan:
        depth = share = None
        if not is_auto(self.max_depth, "max_depth"):
            depth = optional_limit(self.max_depth, "max_depth", 1) or UNLIMITED
        if not is_auto(self.subsample, "subsample"):
            share = check_real(self.subsample, "subsample", 0.0, 1.0, "right")
        schedule = Schedule(
            check_integer(self.n_estimators, "n_estimators", 1, 2**24),
            check_real(self.learning_rate, "learning_rate", 0.0, 1.0, "right"),
            depth,
            row_count(self.min_samples_leaf, "min_samples_leaf", 1, n_rows),
            share,
            optional_limit(self.n_iter_no_change, "n_iter_no_change", 1),
        )
        return Plan.of_booster(schedule)
