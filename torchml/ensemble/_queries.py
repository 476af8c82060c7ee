"""The methods and attributes that a fitted forest adds to those of every model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags

from torchml._answers import Split
from torchml._core.distributions import Distribution
from torchml._core.predictor import Predictor
from torchml._core.scores import explained_share
from torchml._core.threads import map_blocks
from torchml._core.trees.forest import Forest
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import MOST_HELD_OUT, at_most
from torchml._dask.lazy import lazy_for_dask
from torchml._inputs import MAX_ROWS, Encoded, check_integer, check_levels
from torchml._io.state import Fitted
from torchml._torch.outputs import deliver, deliver_indices
from torchml._tree_model.base import TreeModel

# Passed in place of X, this asks for out-of-bag predictions of the training rows.
OUT_OF_BAG = object()
_ROWS_NOT_KEPT = (
    "This forest kept only samples of its Dask data, so it has no out-of-bag value for each row. "
    "Use oob_score_, or predict rows that were held out."
)


class ForestState(NamedTuple):
    predictor: Predictor[Forest]
    node_size: int  # the size of the nodes that the plain prediction comes from
    seed: int
    digest: int  # a hash of the training data, which a warm start checks
    positions: np.ndarray | None  # of the forest's rows in Dask data, if it kept only samples
    # Replaces the out-of-bag score for a forest grown on Dask workers.
    held_out_score: float | None = None

    @property
    def forest(self) -> Forest:
        return self.predictor.learner


class ForestQueries(TreeModel):
    """The predicting half of a forest."""

    oob_score: bool

    @lazy_for_dask
    def neighbors(self, X: Any, n_neighbors: int = 5) -> tuple[Any, Any]:
        """Find the training rows that weigh most in each row's prediction.

        Under `monotonic_cst`, these are the rows that are most similar in the unconstrained
        columns. The prediction mixes their targets, after adjusting each target to this row's
        values of the constrained columns.

        Returns
        -------
        indices, weights : ndarray or Tensor of shape (rows, n_neighbors)
            The positions of those rows in the training data, by decreasing weight, and their
            weights in the predicted distribution. If too few training rows share a leaf with the
            row, the indices are padded with -1 and the weights with 0.
        """
        fitted = self._fit_for(X)
        forest, size, positions = (
            fitted.state.forest,
            fitted.state.node_size,
            fitted.state.positions,
        )
        most = check_integer(n_neighbors, "n_neighbors", 1, MAX_ROWS)
        found = self._read_leaves(fitted, X, lambda leaves: forest.neighbors(leaves, size, most))
        weights = deliver(found[:, 1], X, fitted.target)
        rows = found[:, 0].astype(np.int64)
        if positions is not None:
            rows = np.where(rows < 0, -1, positions[rows])
        return deliver_indices(rows, X), weights

    @lazy_for_dask
    def leaf_indices(self, X: Any) -> Any:
        """Return the node number (rows, trees) of the leaf that each row reaches in each tree."""
        fitted = self._fit_for(X)
        forest, encoding = fitted.state.forest, fitted.state.predictor.encoding
        leaves = self._in_blocks(
            forest, fitted.schema.encode(X), lambda rows: forest.leaves(encoding.apply(rows))
        )
        return deliver_indices(leaves - forest.trees.nodes.roots, X)

    def oob_quantiles(self, quantiles: Any) -> np.ndarray:
        """Predict quantiles for each training row from the trees that did not draw it.

        Levels and shapes are as in `predict`. A row that every tree drew gets NaN.
        """
        state = self._require_fit().state
        if state.positions is not None:
            raise ValueError(_ROWS_NOT_KEPT)
        if not len(state.forest.trees.out_of_bag):
            raise ValueError("No row is out of bag: fit with bootstrap=True and more trees.")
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
        if fitted.state.held_out_score is not None:
            return fitted.state.held_out_score
        predicted = self._predict_scored(OUT_OF_BAG, fitted)
        forest = fitted.state.forest
        known = ~np.isnan(predicted.reshape(len(predicted), -1)[:, 0])
        weights = None if forest.weights is None else forest.weights[known]
        if not known.any() or (weights is not None and not weights.any()):
            return np.nan
        return explained_share(forest.y[known], predicted[known], fitted.levels, weights)

    def _score_held_out(self, fitted: Fitted, table: TrainingRows) -> float:
        """Score the forest on rows that none of its trees saw."""
        table = table.take(at_most(table.weighted, MOST_HELD_OUT, np.random.default_rng(0)))
        predicted = self._predict_scored(Encoded(table.X), fitted)
        return float(explained_share(table.y, predicted, fitted.levels, table.weights))

    def _require_oob_score(self) -> Fitted:
        fitted = self._require_fit()
        if not self.oob_score:
            raise AttributeError("Out-of-bag predictions and their score need oob_score=True.")
        return fitted

    def _read_leaves(
        self, fitted: Fitted, X: Any, read: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Join `read(leaves)` over blocks of the user's rows."""
        forest, locate = fitted.state.forest, fitted.state.predictor.locate
        if X is OUT_OF_BAG:
            return self._in_blocks(forest, forest.out_of_bag_places(), read)
        return self._in_blocks(forest, fitted.schema.encode(X), lambda rows: read(locate(rows)))

    def _in_blocks(
        self, forest: Forest, rows: Any, read: Callable[[Any], np.ndarray]
    ) -> np.ndarray:
        return map_blocks(
            lambda block: read(rows if block == slice(None) else rows[block]),
            *(rows.shape[0], forest.rows_per_block, self._count_threads()),
        )

    def _split(self, fitted: Fitted, X: Any) -> Split:
        if X is OUT_OF_BAG:
            return Split(X, None, np.zeros(len(fitted.state.forest.y), bool))
        return super()._split(fitted, X)

    def _distribution(self, fitted: Fitted, X: Any) -> Distribution:
        if X is not OUT_OF_BAG:
            return super()._distribution(fitted, X)
        leaves = fitted.state.forest.out_of_bag_places()
        return fitted.state.predictor.in_blocks(
            len(leaves), leaves.__getitem__, self._count_threads()
        )

    def _predict_point(self, fitted: Fitted, X: Any) -> Any:
        if fitted.levels is not None:
            return super()._predict_point(fitted, X)
        forest, size = fitted.state.forest, fitted.state.node_size
        read = partial(forest.all_means, size=size)
        if X is OUT_OF_BAG:
            return self._read_leaves(fitted, X, read)
        features = fitted.schema.encode(X)
        means = self._read_leaves(fitted, Encoded(features), read)
        return self._carry_forward(fitted, features, means[..., None])[..., 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags
