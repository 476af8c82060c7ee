"""The random forest and extra trees estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from tqdm.auto import tqdm

from torchml import _predictor
from torchml._core.fitting.forest import AUTO_LEAF, ForestPlan, fit_forest
from torchml._core.predictor import Predictor
from torchml._core.saved import fetch, fetch_array
from torchml._core.trees.forest import Forest
from torchml._core.trees.monotonic import MonotonicForest
from torchml._inputs import (
    MAX_ROWS,
    Schema,
    Target,
    check_flag,
    check_integer,
    check_real,
    draw_seed,
    is_dask,
)
from torchml._io.state import Fitted
from torchml._tree_model.parameters import (
    read_constraints,
    read_rules,
    trained_levels,
    tunes_itself,
)
from torchml._tree_model.training import Training
from torchml.ensemble._queries import ForestQueries, ForestState

# With Dask data, each group of trees gets its own sample. `max_samples` can ask for more rows.
SAMPLE_ROWS, MOST_SAMPLES = 100_000, 20


class ForestRegressor(ForestQueries):
    """Parameters and fitting, shared by both kinds of forest."""

    _random_thresholds: ClassVar[bool]

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        criterion: str = "quantile",
        quantile: float | Sequence[float] = 0.5,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Sequence[int] | Mapping[str, int] | None = None,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool = False,
        warm_start: bool = False,
        time: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.quantile = quantile
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.bootstrap = bootstrap
        self.max_samples = max_samples
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        levels, tune = trained_levels(self), tunes_itself(self)
        n_trees = check_integer(self.n_estimators, "n_estimators", 1, 2**24)
        kept = self._fitted if check_flag(self.warm_start, "warm_start") else None
        seed = kept.state.seed if kept else draw_seed(self.random_state)
        data, draws = self._read(X, y, sample_weight, clusters, seed)
        constraints = read_constraints(self.monotonic_cst, data.schema)
        data = data._replace(table=replace(data.table, **constraints))
        digest = _digest(data)
        earlier = _earlier_fit(kept, data, digest, n_trees) if kept else None
        rules_for = partial(
            read_rules,
            SimpleNamespace(**self.get_params()),  # workers need not be sent an earlier fit
            random_thresholds=self._random_thresholds,
            shuffle=True,
            auto_leaf=AUTO_LEAF,
        )
        plan = ForestPlan(rules_for, levels, draws, seed)
        n_kept = earlier.learner.n_trees if earlier else 0
        with tqdm(total=n_trees - n_kept, unit="tree", disable=not self.verbose) as progress:
            (predictor, outlook), size, positions = fit_forest(
                data.table, plan, n_trees, tune, progress.update, earlier, data.samples
            )
        _ = predictor.learner.trees.nodes.router  # so that the first prediction is quick too
        state = ForestState(predictor, size, seed, digest, data.positions)
        if positions is not None:
            score = self._score_held_out(data.fitted(state, levels, None), data.table)
            state = state._replace(positions=positions, held_out_score=score)
        return self._commit(data.fitted(state, levels, outlook))

    def _read(
        self, X: Any, y: Any, sample_weight: Any, clusters: Any, seed: int
    ) -> tuple[Training, float | None]:
        """Return the training rows, and the bootstrap draws per row of a tree's sample."""
        arguments = X, y, sample_weight, clusters, self.time, self._count_threads()
        if not is_dask(X):
            data = Training.read(*arguments)
            return data, self._draws_per_row(len(data.table.weighted))

        def n_draws(n_rows: int) -> float:
            draws = self._draws_per_row(n_rows)
            return draws * n_rows if draws and self.max_samples is not None else 0

        # Constraints are fitted to the out-of-bag rows of all trees, which must share one sample.
        most = MOST_SAMPLES if self.monotonic_cst is None else 0
        data, n_rows = Training.read_dask(
            *arguments, seed, lambda n_rows: max(SAMPLE_ROWS, round(n_draws(n_rows))), most
        )
        size = data.samples.size if data.samples else len(data.table.weighted)
        return data, n_draws(n_rows) / size or self._draws_per_row(n_rows)

    def _draws_per_row(self, n_rows: int) -> float | None:
        oob_score = check_flag(self.oob_score, "oob_score")
        if not check_flag(self.bootstrap, "bootstrap"):
            if oob_score or self.max_samples is not None:
                raise ValueError(
                    f"{'oob_score' if oob_score else 'max_samples'} needs bootstrap=True."
                )
            return None
        if self.max_samples is None:
            return 1.0
        if isinstance(self.max_samples, Integral):
            return check_integer(self.max_samples, "max_samples", 1, MAX_ROWS) / n_rows
        return check_real(self.max_samples, "max_samples", 0.0, MAX_ROWS / n_rows, "right")

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        saved = fitted.state._asdict()
        return saved.pop("predictor").export() | saved

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        kind = MonotonicForest if "directions" in saved["learner"] else Forest
        predictor = Predictor.restore(saved, kind, schema.category_counts, target.n_outputs)
        positions = saved["positions"]
        if positions is not None:
            positions = fetch_array(saved, "positions", np.int64, (len(predictor.learner.y),))
        size, seed = (
            check_integer(saved["node_size"], "node_size", -MAX_ROWS, 2**31),
            check_integer(saved["seed"], "seed"),
        )
        digest, score = fetch(saved, "digest", int), fetch(saved, "held_out_score", float | None)
        state = ForestState(predictor, size, seed, digest, positions, score)
        return Fitted(schema, target, state)


def _earlier_fit(kept: Fitted, data: Training, digest: int, n_trees: int) -> Predictor[Forest]:
    """Return the fit that a warm start adds trees to."""
    forest = kept.state.forest
    weights: Any = data.table.weights  # None equals only None
    same_rows = data.samples is not None or (
        np.array_equal(forest.y, data.table.y) and np.array_equal(forest.weights, weights)
    )
    if not (same_rows and kept.state.digest == digest and kept.schema == data.schema):
        raise ValueError(
            "warm_start needs the X, y, sample_weight, clusters and monotonic_cst of the first "
            "fit, because the trees refer to those. Set warm_start=False to start anew."
        )
    if n_trees < forest.n_trees:
        raise ValueError(
            f"n_estimators={n_trees} is less than the {forest.n_trees} trees that warm_start "
            "would keep."
        )
    return kept.state.predictor


def _digest(data: Training) -> int:
    """Hash the rows in their order, and any constraints.

    The multipliers are odd, so they lose no bits modulo 2**64.
    """
    table = data.table
    labels = table.y if table.clusters is None else np.column_stack([table.y, table.clusters])
    if data.samples is not None:  # the forest keeps none of these rows to compare with
        labels = np.column_stack([labels, table.shares, np.full(len(labels), data.samples.size)])
    digests = _predictor.hash_rows(table.X, np.ascontiguousarray(labels))
    if table.directions.any():
        digests = np.append(digests, table.directions.astype(np.uint64))
    return int(digests @ np.arange(1, 2 * len(digests), 2, dtype=np.uint64))


class RandomForestRegressor(ForestRegressor):
    """A quantile regression forest of exact trees.

    A row's predicted distribution is a weighted set of the training targets. A target's weight is
    its share of the leaf that the row falls in, averaged over the trees (Meinshausen, 2006).
    `predict_interval` is calibrated on out-of-bag rows.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"quantile", "absolute_error", "squared_error"}, default="quantile"
        The loss that splits minimise, as in `torchml.tree.DecisionTreeRegressor`.
    quantile : float or sequence of float, default=0.5
        Levels strictly between 0 and 1, whose pinball losses are summed.
    max_depth : int, optional
        The most splits between a root and a leaf.
    min_samples_split : int or float, default=2
        The minimum number of distinct bootstrap rows that a node needs in order to split. A float
        is a fraction of all rows.
    min_samples_leaf : int, float or "auto", default="auto"
        The minimum number of distinct bootstrap rows in a leaf. A float is a fraction of all rows.
        A number gives a standard quantile forest. With "auto", predictions may come from larger
        nodes above the leaves. Held-out loss chooses their size, separately for the middle
        quantiles and for each tail, and the quantiles are calibrated.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a tree's total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        How many features are tried at each node.
    max_leaf_nodes : int, optional
        Grow the splits that gain most, up to this many leaves in each tree.
    min_impurity_decrease : float, default=0.0
        A node is split only if that lowers the impurity of the whole tree by at least this.
    ccp_alpha : float, default=0.0
        Prune the subtrees that lower the impurity by no more than this for each split.
    monotonic_cst : sequence or dict of {-1, 0, 1}, optional
        For each column, or by column name: 1 if predictions must not fall as it rises, -1 if
        they must not rise. This holds for every level, end of an interval and mean.
    bootstrap : bool, default=True
        Whether each tree draws its rows with replacement, or takes them all.
    max_samples : int or float, optional
        The size of each tree's bootstrap sample, as a count or as a fraction of the rows. With a
        large Dask `X`, each group of trees is grown on its own sample of about 100,000 rows, or of
        `max_samples` rows if that is more.
    oob_score : bool, default=False
        Whether to offer `oob_prediction_` and `oob_score_`.
    warm_start : bool, default=False
        Whether another fit on the same data keeps the existing trees and adds to them.
    time : str, int or None, default="auto"
        The name or position of the time column. "auto" picks the timestamp column with the latest
        values. Predictions for rows later than all training rows are calibrated on forward folds
        (time-ordered backtests). With `min_samples_leaf="auto"`, they also follow the level and
        trend of their series.
    n_jobs : int, optional
        Threads for fitting and predicting; all cores by default. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        The seed of all random choices in the fit.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the loss that splits removed. With `min_samples_leaf="auto"`, it is
        measured out of bag, so that splits on noise get no credit. Otherwise it is measured on each
        tree's own training rows.
    oob_prediction_ : ndarray
        `predict` for each training row from the trees that did not draw it; NaN if all did.
    oob_score_ : float
        `score` of those predictions.
    """

    _random_thresholds = False


class ExtraTreesRegressor(ForestRegressor):
    """A quantile forest whose trees try one random threshold for each feature.

    It has the parameters, defaults and methods of `RandomForestRegressor`, and often does better
    where the target is a smooth function of the features.
    """

    _random_thresholds = True
