"""The forest that needs no tuning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from tqdm.auto import tqdm

from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.fitting.common import draw_folds, run_trials, with_equal_outputs
from torchml._core.fitting.forest import ForestPlan, choose_encoding
from torchml._core.predictor import Predictor
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.calibrate import calibrate
from torchml._core.validation.folds import MOST_HELD_OUT
from torchml._core.validation.quantiles import QuantileSearch
from torchml._inputs import Schema, Target, check_integer, check_levels, draw_seed
from torchml._io.state import Fitted
from torchml._tree_model.base import TreeModel
from torchml._tree_model.training import Training
from torchml.ensemble._stack import Stacks
from torchml.ensemble._stacking import MOST_DRAWS, N_MEMBERS, PILOT_TREES, Stacker

SEARCH = QuantileSearch([(60, 250, 1000, 4000)])
TRIAL_TREES = 30


class AutoState(NamedTuple):
    predictor: Predictor[Stacks]


class AutoQuantileForest(TreeModel):
    """Quantile forests that choose their own settings out of bag.

    A `Ridge` trend and four forests vote on each row's centre, and a fifth corrects their vote.
    Two pinball forests then learn the spread: one of the residuals, and one of the targets
    themselves, which keeps ties. The forests' quantiles are blended for the least pinball loss.
    Every weight is chosen out of bag, and quantiles and intervals are calibrated on held-out folds.

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        The level that `predict` gives (0.5 if several) and the levels that `score` judges.
        Any others can be asked for without a refit.
    n_estimators : int, default=100
        The number of trees in each forest.
    n_jobs : int, optional
        Threads for fitting and predicting; all cores by default. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
        Seeds every draw.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the squared error that splits removed out of bag, in the forests
        that see only the table's own columns.
    """

    def __init__(
        self,
        *,
        quantile: float | Sequence[float] = 0.5,
        n_estimators: int = 100,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.quantile = quantile
        self.n_estimators = n_estimators
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        levels = tuple(check_levels(self.quantile, "quantile")[0])
        n_trees = check_integer(self.n_estimators, "n_estimators", 1, 2**24)
        data = Training.read(X, y, sample_weight, clusters, None, self._count_threads())
        with tqdm(unit="tree", disable=not self.verbose) as progress:
            predictor = _fit(data.table, n_trees, draw_seed(self.random_state), progress)
        return self._commit(data.fitted(AutoState(predictor), levels, None))

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        return fitted.state.predictor.export()

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        predictor = Predictor.restore(saved, Stacks, schema.category_counts, target.n_outputs)
        return Fitted(schema, target, AutoState(predictor))


def _fit(table: TrainingRows, n_trees: int, seed: int, progress: tqdm) -> Predictor[Stacks]:
    """Fit stacks on all rows, and calibrate them on folds that smaller ones are fitted without.

    Out-of-bag rows would not do here: each one's target reaches later forests through its
    neighbours' residuals, which makes it look harder to predict than a new row.
    """
    table, random = with_equal_outputs(table), np.random.default_rng(seed)
    encoder = CategoryEncoder(table, seed)
    draws = min(MOST_DRAWS / len(table.weighted), 1)
    features = choose_encoding(
        encoder, ForestPlan(partial(Rules.of, levels=(0.5,), min_leaf=3), None, draws, seed)
    )
    whole = Stacker(n_trees, random, progress.update)
    smaller = replace(whole, n_trees=min(n_trees, max(n_trees // 3, TRIAL_TREES)))
    run, folds = (
        partial(run_trials, encoder, features, smaller.fit),
        draw_folds(table, MOST_HELD_OUT, random),
    )
    trees = N_MEMBERS * (n_trees + len(folds) * smaller.n_trees) + PILOT_TREES * (1 + len(folds))
    progress.reset(trees * table.y.shape[1])
    calibrated = calibrate(table, run(folds), run, SEARCH, random)
    encoded = encoder.encode(features, table.weighted)
    return Predictor(encoded.encoding, whole.fit(encoded, table.weighted), *calibrated)
