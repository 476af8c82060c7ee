"""All that a fitted forest can say about a row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags

from torchml._core.scores import explained_share
from torchml._core.threads import count_threads
from torchml._dask.lazy import predict_lazily
from torchml._inputs import MAX_ROWS, check_integer, check_levels, check_targets, draw_seed, is_dask
from torchml._io.state import Fitted
from torchml._torch.outputs import deliver, deliver_indices, deliver_rows, deliver_several
from torchml.ensemble._calibration import Calibration
from torchml.ensemble._distribution import Forest
from torchml.model import Model
from torchml.tree._training import column_importances

# Stands for the training rows, each seen only by the trees that did not draw it.
OUT_OF_BAG = object()
_ROWS_NOT_KEPT = (
    "This forest kept a sample of its Dask data, so it has no out-of-bag value for each row. "
    "Use oob_score_, or predict rows that were held out."
)


class ForestState(NamedTuple):
    forest: Forest
    calibration: Calibration
    level: float | None  # of the plain prediction; None for the mean
    seed: int
    digest: int  # of the training data, by which a warm start knows it
    positions: np.ndarray | None = None  # of the forest's rows in Dask data, if it has only some


class ForestQueries(Model):
    """The predicting half of a forest."""

    n_jobs: int | None
    oob_score: bool

    def predict_mean(self, X: Any) -> Any:
        """Return the mean of each row's predicted distribution, in the shape of `predict(X)`."""
        fitted = self._require_fit()
        if is_dask(X):
            return predict_lazily(self.predict_mean, X)
        return deliver_rows(self._means(fitted, X), X, fitted.target)

    def cdf(self, X: Any, y: Any) -> Any:
        """Return the predicted probability, for each row, of a target at most its `y`."""
        fitted = self._require_fit()
        features, forest = fitted.schema.encode(X), fitted.state.forest
        targets, _ = check_targets(y, features.shape[0], fitted.target.n_outputs)
        found = self._map(
            fitted, features, lambda leaves, rows: forest.locate(leaves, targets[rows])
        )
        return deliver_rows(found[..., 0], X, fitted.target)

    def sample(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw targets from each row's predicted distribution.

        Returns
        -------
        ndarray or Tensor
            The shape of `predict(X)`, with a last axis of `n_samples`. Each draw is one training
            row's, so several outputs keep their dependence.
        """
        fitted = self._require_fit()
        features, forest = fitted.schema.encode(X), fitted.state.forest
        shape = (features.shape[0], check_integer(n_samples, "n_samples", 1))
        uniform = np.random.default_rng(draw_seed(random_state)).random(shape)
        leans, mixture = np.ones(n_samples, np.int8), forest.row_mixture
        drawn = self._map(
            fitted, features, lambda leaves, rows: mixture.quantiles(leaves, uniform[rows], leans)
        )
        return deliver_several(forest.y[drawn.astype(np.intp)].swapaxes(1, 2), X, fitted.target)

    def neighbors(self, X: Any, n_neighbors: int = 5) -> tuple[Any, Any]:
        """Find the training rows that weigh most in each row's prediction.

        Returns
        -------
        indices, weights : ndarray or Tensor of shape (rows, n_neighbors)
            Positions in the training data, heaviest first, and their shares of the predicted
            distribution. Where fewer rows share a leaf with the row, -1 and 0 fill the rest.
        """
        fitted = self._require_fit()
        if is_dask(X):
            return predict_lazily(partial(self.neighbors, n_neighbors=n_neighbors), X)
        forest, positions = fitted.state.forest, fitted.state.positions
        most = check_integer(n_neighbors, "n_neighbors", 1, MAX_ROWS)
        mixture = forest.row_mixture
        found = self._query(fitted, X, lambda leaves: np.stack(mixture.heaviest(leaves, most), 1))
        weights = deliver(found[:, 1] / forest.n_trees, X, fitted.target)
        rows = found[:, 0].astype(np.int64)
        if positions is not None:
            rows = np.where(rows < 0, -1, positions[rows])
        return deliver_indices(rows, X), weights

    def leaf_indices(self, X: Any) -> Any:
        """Return the node number (rows, trees) of the leaf that each row reaches in each tree."""
        fitted = self._require_fit()
        if is_dask(X):
            return predict_lazily(self.leaf_indices, X)
        roots = fitted.state.forest.trees.nodes.roots
        return deliver_indices(self._query(fitted, X, lambda leaves: leaves - roots), X)

    def oob_quantiles(self, quantiles: Any) -> np.ndarray:
        """Predict quantiles for each training row from the trees that did not draw it.

        Levels and shapes are as in `predict`. A row that every tree drew gets NaN.
        """
        state = self._require_fit().state
        if not len(state.forest.trees.outside):
            raise ValueError("No row is out of bag: fit with bootstrap=True and more trees.")
        if state.positions is not None:
            raise ValueError(_ROWS_NOT_KEPT)
        check_levels(quantiles)
        return self.predict(OUT_OF_BAG, quantiles)

    @property
    def oob_prediction_(self) -> np.ndarray:
        if self._require_oob_score().state.positions is not None:
            raise AttributeError(_ROWS_NOT_KEPT)
        return self.predict(OUT_OF_BAG)

    @property
    def oob_score_(self) -> float:
        fitted = self._require_oob_score()
        predicted = self._predict_scored(OUT_OF_BAG, fitted)
        forest = fitted.state.forest
        known = ~np.isnan(predicted.reshape(len(predicted), -1)[:, 0])
        weights = None if forest.weights is None else forest.weights[known]
        if not known.any() or (weights is not None and not weights.any()):
            return np.nan
        return explained_share(forest.y[known], predicted[known], fitted.levels, weights)

    @property
    def feature_importances_(self) -> np.ndarray:
        fitted = self._require_fit()
        return column_importances(fitted.schema, fitted.state.forest.trees.gains)

    def _require_oob_score(self) -> Fitted:
        fitted = self._require_fit()
        if not self.oob_score:
            raise AttributeError("Out-of-bag predictions and their score need oob_score=True.")
        return fitted

    def _count_threads(self) -> int:
        return count_threads(self.n_jobs, default=-1)

    def _map(
        self, fitted: Fitted, features: Any, read: Callable[[np.ndarray, slice], np.ndarray]
    ) -> np.ndarray:
        """Join `read(leaves, rows)` over blocks of encoded rows."""
        forest = fitted.state.forest
        return forest.map_blocks(
            features.shape[0],
            lambda rows: read(forest.leaves(features, rows), rows),
            self._count_threads(),
        )

    def _query(
        self, fitted: Fitted, X: Any, read: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Join `read(leaves)` over blocks of the user's rows."""
        if X is not OUT_OF_BAG:
            return self._map(fitted, fitted.schema.encode(X), lambda leaves, _: read(leaves))
        forest = fitted.state.forest
        leaves = forest.outside_leaves()
        return forest.map_blocks(
            len(leaves), lambda rows: read(leaves[rows]), self._count_threads()
        )

    def _means(self, fitted: Fitted, X: Any) -> np.ndarray:
        return self._query(fitted, X, fitted.state.forest.means)

    def _predict_point(self, fitted: Fitted, X: Any) -> np.ndarray:
        if fitted.state.level is None:
            return self._means(fitted, X)
        return self._predict_quantiles(fitted, X, np.array([fitted.state.level]))[..., 0]

    def _predict_quantiles(self, fitted: Fitted, X: Any, levels: np.ndarray) -> np.ndarray:
        return self._query(fitted, X, lambda leaves: fitted.state.forest.quantiles(leaves, levels))

    def _predict_bounds(
        self, fitted: Fitted, X: Any, below: float, above: float
    ) -> tuple[np.ndarray, np.ndarray]:
        forest, calibration = fitted.state.forest, fitted.state.calibration
        ends = self._query(
            fitted, X, lambda leaves: calibration.bounds(forest, leaves, below, above)
        )
        return ends[..., 0], ends[..., 1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.regressor_tags.poor_score = True
        return tags
