"""The forest that needs no tuning."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags
from tqdm.auto import tqdm

from torchml._inputs import Features, Schema, Target, check_integer, check_levels
from torchml._state import Fitted, fetch, fetch_array
from torchml._threads import count_threads
from torchml.ensemble._bagging import Bagged, grow_forest
from torchml.ensemble._calibration import MOST_ROWS, Calibration, first_copies, grid_scores
from torchml.ensemble._distribution import Forest
from torchml.ensemble._stack import MEMBERS, Member, Stack, View, fit_stack
from torchml.model import Model
from torchml.tree._fitted import plain_level, restore_level
from torchml.tree._kernels import criterion
from torchml.tree._rules import draw_seed
from torchml.tree._sample import presort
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
    themselves, which keeps ties. The forests' quantiles are blended for the least pinball loss,
    and `predict_interval` is calibrated. Every weight is chosen on rows that the trees did not draw.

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
        data = _merge_copies(Training.read(X, y, sample_weight))
        random = np.random.default_rng(draw_seed(self.random_state))
        gains = np.zeros(data.schema.n_features)
        total = len(MEMBERS) * n_trees * data.target.n_outputs
        with tqdm(total=total, unit="tree", disable=not self.verbose) as progress:

            def grow(member: Member, features: Features, targets: np.ndarray) -> Forest:
                forest = self._grow(member, data, features, targets, random, progress.update)
                if member.extra is None:
                    gains[:] += forest.trees.gains
                return forest

            outputs = [_fit_output(data, column, random, grow) for column in data.y.T]
        state = AutoState(outputs, plain_level(levels), gains)
        return self._commit(Fitted(data.schema, data.target, state, levels))

    def _grow(
        self,
        member: Member,
        data: Training,
        X: Features,
        y: np.ndarray,
        random: np.random.Generator,
        report: Callable[[int], object],
    ) -> Forest:
        n_threads, targets = count_threads(self.n_jobs, default=-1), y[:, None].copy()
        is_category = np.append(data.schema.category_counts > 0, False)[: X.shape[1]]
        sample = presort(X, targets, data.weights, is_category, n_threads)
        model = member.kind(max_samples=min(len(y), MOST_DRAWS), **member.settings)
        bagging = model._plan(sample, int(random.integers(2**63)))
        trees = grow_forest(bagging, range(self.n_estimators), n_threads, report)
        return Forest(Bagged.join(trees), targets, data.weights)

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
        gains = fetch_array(saved, "gains", np.float64, (schema.n_features,))
        return Fitted(schema, target, AutoState(outputs, level, gains))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _merge_copies(data: Training) -> Training:
    """Drop rows without weight, and turn copies of a row into weight, so none leaks out of bag."""
    rows = np.arange(len(data.y)) if data.weights is None else np.flatnonzero(data.weights)
    first = first_copies(data.digests()[rows])
    is_first = first == np.arange(len(rows))
    if np.count_nonzero(is_first) == len(data.y):
        return data
    totals = np.bincount(first, None if data.weights is None else data.weights[rows], len(rows))
    rows, weights = rows[is_first], totals[is_first].astype(float)
    return data._replace(X=data.X[rows], y=data.y[rows], weights=weights)


def _fit_output(
    data: Training,
    y: np.ndarray,
    random: np.random.Generator,
    grow: Callable[[Member, Features, np.ndarray], Forest],
) -> Output:
    scale = criterion.scale_for(np.abs(y).max())
    y = y * scale
    judges = np.sort(random.permutation(len(y))[:MOST_ROWS])
    is_category = data.schema.category_counts > 0
    stack, view = fit_stack(data.X, is_category, y, data.weights, judges, grow)
    scores, known = grid_scores(lambda levels: stack.quantiles(view, levels), y[judges])
    weights = None if data.weights is None else data.weights[judges][known]
    return Output(stack, Calibration.of(scores[:, None, known], weights), scale)
