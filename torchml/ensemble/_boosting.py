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
    """Gradient boosting that predicts any quantile from one fit, with automatic early stopping.

    Boosted trees predict a central value for each row. They are fitted up to five times, each time
    leaving out one fold. Forests grown on the pinball loss then learn the spread from the held-out
    rows, which also calibrate the quantiles and intervals.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        The quantile level that `predict` returns by default, and that `score` evaluates. With
        several levels, `score` evaluates them all and `predict` returns the median. Any other level
        can be predicted without a refit.
    n_estimators : int, default=600
        The maximum number of boosting rounds. Each forest that learns the spread has a tenth as
        many trees, but at least 10 and at most 50.
    learning_rate : float, default=0.1
        The share of each tree's step that is taken, above 0 and up to 1.
    max_depth : int, None or "auto", default="auto"
        The maximum depth of the boosted trees. With "auto" it depends on the number of rows: 4 for
        300 rows, and 11 for 300,000.
    min_samples_leaf : int or float, default=5
        The fewest rows in a leaf of a boosted tree, or their share of all rows.
    subsample : float or "auto", default="auto"
        The fraction of the rows used to choose each boosted tree's splits. "auto" means 0.7, up to
        100,000 rows. Leaf values are computed without subsampling.
    n_iter_no_change : int or None, default=20
        Boosting stops when the held-out loss has barely improved for this many rounds, or for the
        last fifth of the rounds if that is longer. It then goes back to the best round. None keeps
        all `n_estimators` rounds.
    monotonic_cst : sequence or dict, optional
        A constraint for each column, or a dict of them by column name. As the column increases, no
        quantile, mean or end of an interval decreases (1) or increases (-1); 0 sets no constraint.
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
    n_estimators_ : int
        The number of boosting rounds kept. With several outputs, it is the largest such number.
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
