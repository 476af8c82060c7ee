"""The structure of a fitted tree, in arrays named as in scikit-learn's `tree_`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from torchml._core.predictor import Predictor
from torchml._core.trees.nodes import offsets_of
from torchml._core.trees.tree import FittedTree
from torchml._inputs import Schema


@dataclass(frozen=True, eq=False)
class TreeState:
    """The fit of a tree, and the units that turn its losses into scikit-learn's impurities."""

    predictor: Predictor[FittedTree]
    level: float | None  # the quantile level that `predict(X)` returns; None for the mean
    loss_per_impurity: float
    total_weight: float  # in the user's units
    views: dict[str, Any] = field(default_factory=dict)  # caches `tree_`, built on first use

    @property
    def tree(self) -> FittedTree:
        return self.predictor.learner

    @cached_property
    def point(self) -> np.ndarray:
        """What `predict(X)` returns at each leaf, as an array of shape (nodes, outputs)."""
        if self.level is None:
            return self.tree.leaf_means
        everything = np.arange(len(self.tree.nodes), dtype=np.int32)
        return self.leaf_quantiles(everything, np.array([self.level]))[..., 0]

    def leaf_quantiles(self, leaves: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles that `predict` gives in these leaves: (leaves, outputs, levels)."""
        return self.tree.distribution(leaves, self.predictor.calibration).quantiles(levels)

    def node_statistics(self, levels: np.ndarray | None) -> np.ndarray:
        """Return each node's quantiles (nodes, outputs, levels), or its mean without `levels`."""
        tree = self.tree
        return np.stack([tree.nodes.quantiles(y, tree.weights, levels) for y in tree.y.T], axis=1)

    def impurity(self, loss: np.ndarray) -> np.ndarray:
        """Convert losses to scikit-learn's impurity times the share of the total weight."""
        scale = self.tree.scale
        with np.errstate(over="ignore"):
            return loss / self.loss_per_impurity / scale / (1 if self.level else scale)


class Tree:
    """The nodes of a fitted tree, numbered depth first. The arrays are read-only.

    Attributes
    ----------
    node_count, n_leaves, max_depth, n_features, n_outputs : int
    children_left, children_right : ndarray of shape (nodes,)
        The node number of each child, or -1 at a leaf.
    feature : ndarray of shape (nodes,)
        An index into `feature_names`; -2 at a leaf.
    feature_names : list of str
        The columns in order, then the features derived from timestamps.
    threshold : ndarray of shape (nodes,)
        Rows with `x <= threshold` go left. The threshold is -2 at a leaf, NaN at a categorical
        split, and infinite at a split that only separates missing values from the rest.
    missing_go_to_left : ndarray of shape (nodes,)
    impurity : ndarray of shape (nodes,)
        The loss per unit of weight, summed over levels and averaged over outputs.
    n_node_samples, weighted_n_node_samples : ndarray of shape (nodes,)
    value : ndarray of shape (nodes, outputs, 1)
        At a leaf, this is what `predict` returns. At an internal node, it is the same statistic (a
        quantile or the mean) of the training rows in that node.
    """

    def __init__(self, state: TreeState, schema: Schema) -> None:
        self._state, self._schema = state, schema
        tree, nodes = state.tree, state.tree.nodes
        is_leaf = nodes.feature < 0
        self.node_count, self.n_leaves = len(nodes), int(is_leaf.sum())
        self.max_depth = int(nodes.depth.max())
        self.n_features, self.n_outputs = schema.n_features, tree.y.shape[1]
        self.children_left = _read_only(np.where(is_leaf, -1, np.arange(1, len(nodes) + 1)))
        self.children_right = _read_only(nodes.right.astype(np.intp))
        feature, missing_left = nodes.feature.astype(np.intp), nodes.missing_left.astype(np.uint8)
        is_set = (nodes.code_counts > 0) | (feature >= schema.n_features)
        # A split on a target statistic of a categorical column sends a set of categories each way,
        # so it is reported as a categorical split of that column.
        for added, (source, values) in enumerate(state.predictor.encoding.sources):
            splits = nodes.feature == schema.n_features + added
            feature[splits], missing_left[splits] = source, values[-1] <= nodes.threshold[splits]
        self.feature, self.missing_go_to_left = _read_only(feature), _read_only(missing_left)
        self.threshold = _read_only(np.where(is_set, np.nan, nodes.threshold))
        share = np.maximum(tree.share, 1e-300)
        with np.errstate(over="ignore"):
            self.impurity = _read_only(state.impurity(tree.loss / share))
        self.n_node_samples = _read_only(nodes.size.copy())
        self.weighted_n_node_samples = _read_only(share * state.total_weight)
        if tree.weights is None:  # multiply row counts directly, so that they stay whole numbers
            self.weighted_n_node_samples = _read_only(
                nodes.size * (state.total_weight / len(tree.y))
            )

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._schema.features]

    @cached_property
    def value(self) -> np.ndarray:
        state = self._state
        values = state.node_statistics(np.array([state.level]) if state.level else None)
        values[self.feature < 0, :, 0] = state.point[self.feature < 0]
        return _read_only(values)

    @cached_property
    def _code_offsets(self) -> np.ndarray:
        return offsets_of(self._state.tree.nodes.code_counts)

    def categories(self, node: int) -> list[Any]:
        """Return the categories that go the other way from missing values at a split.

        All other categories, including unseen ones, go where `missing_go_to_left` says.
        """
        nodes = self._state.tree.nodes
        codes = nodes.codes[self._code_offsets[node] : self._code_offsets[node + 1]]
        if nodes.feature[node] >= self.n_features:
            listed, child = self._goes_left(node) != self.missing_go_to_left[node], node
            # Leave out the categories that an ancestor sends down another branch.
            while (parent := nodes.parent[child]) >= 0:
                if self.feature[parent] == self.feature[node]:
                    listed &= self._goes_left(parent) == (child == parent + 1)
                child = parent
            codes = np.flatnonzero(listed)
        return [self._schema.features[self.feature[node]].categories[code] for code in codes]

    def _goes_left(self, node: int) -> np.ndarray:
        """For a split on a target statistic of categories, mark the categories that go left."""
        nodes, sources = self._state.tree.nodes, self._state.predictor.encoding.sources
        return sources[nodes.feature[node] - self.n_features][1][:-1] <= nodes.threshold[node]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
