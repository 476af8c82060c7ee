"""The forest that needs no tuning."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags
from tqdm.auto import tqdm

from torchml._copies import first_copies, originals
from torchml._core.saved import HUGE, fetch, fetch_within
from torchml._core.threads import count_threads
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.kernels import criterion
from torchml._core.trees.presort import presort
from torchml._inputs import Features, Schema, Target, check_integer, check_levels, draw_seed
from torchml._io.state import Fitted
from torchml.ensemble._calibration import (
    GRID,
    Calibration,
    grid_scores,
    held_out_folds,
)
from torchml.ensemble._distribution import Forest
from torchml.ensemble._stack import MEMBERS, Grow, Member, Stack, View, fit_stack
from torchml.model import Model
from torchml.tree._fitted import plain_level, restore_level
from torchml.tree._training import Training, column_importances

# Bounds the time and the size of a model of a large table.
MOST_DRAWS = 100_000


class Output(NamedTuple):
    """The model of one output."""

    stack: Stack
    calibration: Calibration
    scale: float  # a power of two on y, which keeps squares and sums in range


class AutoState(NamedTuple):
    outputs: list[Output]
    level: float | None
    gains: np.ndarray


class AutoQuantileForest(Model):
    """Quantile forests that choose their own settings out of bag.

    A `Ridge` trend and four forests vote on each row's centre, and a fifth corrects their vote.
    Two pinball forests then learn the spread: one of the residuals, and one of the targets
    themselves, which keeps ties. The forests' quantiles are blended for the least pinball loss.
    Every weight is chosen out of bag, and `predict_interval` is calibrated on held-out folds.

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
        Each column's share of the squared error that splits removed, in the forests that see
        only the table's own columns.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        levels = tuple(check_levels(self.quantile, "quantile")[0])
        n_trees = check_integer(self.n_estimators, "n_estimators", 1, 2**24)
        data = _without_copies(Training.read(X, y, sample_weight))
        random = np.random.default_rng(draw_seed(self.random_state))
        folds = held_out_folds(first_copies(data.digests()), random)
        is_category = data.schema.category_counts > 0
        gains = np.zeros(len(is_category))
        n_threads = count_threads(self.n_jobs, default=-1)

        def grow(member: Member, X: Features, y: np.ndarray, weights: np.ndarray | None) -> Forest:
            targets, categories = y[:, None].copy(), np.append(is_category, False)[: X.shape[1]]
            sample = presort(X, targets, weights, categories, n_threads)
            model = member.kind(max_samples=min(len(y), MOST_DRAWS), **member.settings)
            bagging = model._plan(sample, int(random.integers(2**63)))
            trees = Bagged.join(grow_forest(bagging, range(n_trees), n_threads, progress.update))
            if member.extra is None:
                gains[:] += trees.gains
            return Forest(trees, targets, weights)

        most = len(MEMBERS) * n_trees * (1 + len(folds)) * data.target.n_outputs
        with tqdm(total=most, unit="tree", disable=not self.verbose) as progress:
            outputs = [_fit_output(data, column, folds, grow) for column in data.y.T]
            progress.total = progress.n  # forests that the blend left out were not grown again
        state = AutoState(outputs, plain_level(levels), gains)
        return self._commit(Fitted(data.schema, data.target, state, levels))

    @property
    def feature_importances_(self) -> np.ndarray:
        fitted = self._require_fit()
        return column_importances(fitted.schema, fitted.state.gains)

    def _query(
        self, fitted: Fitted, X: Any, read: Callable[[Output, View], np.ndarray]
    ) -> np.ndarray:
        """Return (rows, outputs, ...) of what `read` finds, in the units of y."""
        features, outputs = fitted.schema.encode(X), fitted.state.outputs

        def read_block(rows: slice) -> np.ndarray:
            block = features[rows]
            with np.errstate(over="ignore"):
                return np.stack([read(o, o.stack.view(block)) / o.scale for o in outputs], axis=1)

        forest = next(iter(outputs[0].stack.forests.values()))
        n_threads = count_threads(self.n_jobs, default=-1)
        return forest.map_blocks(features.shape[0], read_block, n_threads)

    def _predict_point(self, fitted: Fitted, X: Any) -> np.ndarray:
        return self._predict_quantiles(fitted, X, np.array([fitted.state.level]))[..., 0]

    def _predict_quantiles(self, fitted: Fitted, X: Any, levels: np.ndarray) -> np.ndarray:
        return self._query(fitted, X, lambda output, view: output.stack.quantiles(view, levels))

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float
    ) -> tuple[np.ndarray, np.ndarray]:
        def read(output: Output, view: View) -> np.ndarray:
            levels, beyond = output.calibration.ends(0, below, above)
            return np.sort(output.stack.quantiles(view, levels) + beyond)

        ends = self._query(fitted, X, read)
        return ends[..., 0], ends[..., 1]

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        outputs = [
            {**output.stack.export(), **output.calibration.export(), "scale": output.scale}
            for output in fitted.state.outputs
        ]
        return {"outputs": outputs, "level": fitted.state.level, "gains": fitted.state.gains}

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        outputs = [
            Output(
                Stack.restore(part, schema.category_counts),
                Calibration.restore(part, 1),
                fetch(part, "scale", float),
            )
            for part in saved["outputs"]
        ]
        level = restore_level(saved)
        usable = all(0 < output.scale < np.inf for output in outputs)
        if len(outputs) != target.n_outputs or level is None or not usable:
            raise ValueError("an output lacks its model, its level or its scale")
        gains = fetch_within(saved, "gains", (schema.n_features,), 0, HUGE)
        return Fitted(schema, target, AutoState(outputs, level, gains))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _without_copies(data: Training) -> Training:
    """Drop rows without weight and, if the table is largely copies, turn those into weight."""
    rows = data.weighted_rows()
    weights = None if data.weights is None else data.weights[rows]
    first = originals(data.X, data.digests(), rows)
    if first is not None:
        is_first = first == np.arange(len(rows))
        rows, weights = rows[is_first], np.bincount(first, weights, len(rows))[is_first] * 1.0
    if len(rows) == len(data.y):
        return data
    return data._replace(X=data.X[rows], y=data.y[rows], weights=weights)


def _fit_output(data: Training, y: np.ndarray, folds: list[np.ndarray], grow: Grow) -> Output:
    """Fit a stack on all rows, and calibrate it on folds that copies of it are fitted without.

    Out-of-bag rows would not do here: each one's target reaches later forests through its
    neighbours' residuals, which makes it look harder to predict than a new row.
    """
    scale = criterion.scale_for(np.abs(y).max())
    y, is_category = y * scale, data.schema.category_counts > 0
    stack = fit_stack(data.X, is_category, y, data.weights, grow)
    scores, scored = [np.empty((2, 0))], [np.empty(0, np.intp)]
    for is_held_out in folds:
        rest, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        weights = None if data.weights is None else data.weights[rest]
        trial = fit_stack(data.X[rest], is_category, y[rest], weights, grow, stack.shares)
        scores.append(grid_scores(trial.quantiles(trial.view(data.X[held_out]), GRID), y[held_out]))
        scored.append(held_out)
    weights = None if data.weights is None else data.weights[np.concatenate(scored)]
    return Output(stack, Calibration.of(np.concatenate(scores, axis=1)[:, None], weights), scale)
