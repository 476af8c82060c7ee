"""A fitted tree under scikit-learn's array names."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from torchml import _predictor
from torchml._core.trees.nodes import Nodes, offsets_of
from torchml._inputs import Schema
from torchml.tree._fitted import FittedTree


class Tree:
    """The nodes of a fitted tree, numbered depth first. The arrays are read-only.

    Attributes
    ----------
    node_count, n_leaves, max_depth, n_features, n_outputs : int
    children_left, children_right : ndarray of shape (nodes,)
        -1 at a leaf.
    feature : ndarray of shape (nodes,)
        An index into `feature_names`; -2 at a leaf.
    feature_names : list of str
        The columns in order, then the features derived from timestamps.
    threshold : ndarray of shape (nodes,)
        Rows with `x <= threshold` go left. It is -2 at a leaf, NaN at a split of categories,
        and infinite where the split is "missing or not".
    missing_go_to_left : ndarray of shape (nodes,)
    impurity : ndarray of shape (nodes,)
        The loss per unit of weight, summed over levels and averaged over outputs.
    n_node_samples, weighted_n_node_samples : ndarray of shape (nodes,)
    value : ndarray of shape (nodes, outputs, 1)
        What `predict` gives at a leaf, and the same statistic of a split's rows.
    """

    def __init__(self, tree: FittedTree, schema: Schema) -> None:
        self._tree, self._schema = tree, schema
        nodes = tree.nodes
        is_leaf = nodes.feature < 0
        self.node_count, self.n_leaves = len(nodes), int(is_leaf.sum())
        self.max_depth = int(nodes.depth.max())
        self.n_features, self.n_outputs = schema.n_features, tree.y.shape[1]
        self.children_left = _read_only(np.where(is_leaf, -1, np.arange(1, len(nodes) + 1)))
        self.children_right = _read_only(nodes.right.astype(np.intp))
        self.feature = _read_only(nodes.feature.astype(np.intp))
        self.threshold = _read_only(np.where(nodes.code_counts > 0, np.nan, nodes.threshold))
        self.missing_go_to_left = _read_only(nodes.missing_left.astype(np.uint8))
        share = np.maximum(tree.share, 1e-300)
        with np.errstate(over="ignore"):
            self.impurity = _read_only(tree.impurity(tree.loss / share))
        self.n_node_samples = _read_only(nodes.size.copy())
        self.weighted_n_node_samples = _read_only(share * tree.total_weight)
        if tree.weights is None:  # whole numbers stay whole
            self.weighted_n_node_samples = _read_only(
                nodes.size * (tree.total_weight / len(tree.y))
            )

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self._schema.features]

    @cached_property
    def value(self) -> np.ndarray:
        tree = self._tree
        values = tree.point[..., None].copy()
        splits = np.flatnonzero(self.feature >= 0)
        if len(splits):
            values[splits] = tree.node_values(
                splits, np.array([[tree.level]]) if tree.level else None
            )
        return _read_only(values)

    @cached_property
    def _code_offsets(self) -> np.ndarray:
        return offsets_of(self._tree.nodes.code_counts)

    def categories(self, node: int) -> list[Any]:
        """Return the categories that go the other way from missing values at a split.

        All others, seen in training or not, go where `missing_go_to_left` says.
        """
        codes = self._tree.nodes.codes[self._code_offsets[node] : self._code_offsets[node + 1]]
        return [self._schema.features[self.feature[node]].categories[code] for code in codes]


def paths_to(nodes: Nodes, leaves: np.ndarray) -> sparse.csr_matrix:
    """Return a (leaves, nodes) matrix that marks the way from the root to each leaf."""
    offsets = offsets_of(nodes.depth[leaves] + 1)
    path = _predictor.list_paths(nodes.parent, leaves, offsets)
    return sparse.csr_matrix(
        (np.ones(len(path), np.intp), path, offsets), (len(leaves), len(nodes))
    )


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
