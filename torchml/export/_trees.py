"""Trees as an ONNX graph: find the leaves that rows reach, and look up or sum their values."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from torchml._core.distributions import Distribution
from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.trees.nodes import Nodes, offsets_of
from torchml._core.trees.tree import FittedTree
from torchml.export._tensor import Tensor, take

BRANCH_LEQ, BRANCH_MEMBER = 0, 6
# The limits for one TreeEnsemble operator. A larger tree gets an operator to itself. They bound the
# memory used per row, and the memory that onnxruntime needs to load the trees.
MOST_TREES, MOST_LEAVES = 128, 16000


def leaves_of(nodes: Nodes) -> np.ndarray:
    """List the leaves, in the order by which `locate` numbers them."""
    return np.flatnonzero(nodes.feature < 0).astype(np.int32)


def locate(nodes: Nodes, X: Tensor) -> Any:
    """Return the number (rows, trees) of the leaf that each row reaches."""
    return np.concatenate([*_in_groups(nodes, X)], axis=1)


def add_leaves(nodes: Nodes, values: np.ndarray, X: Tensor) -> Any:
    """Return the sum of the trees for each row, bit for bit equal to `TreeSum.predict`.

    Other trees split on this sum, so its rounding matters. onnxruntime's own sum over trees cannot
    be used, because its rounding depends on how the trees are divided among threads.
    """
    total: Any = X.full(0.0)[:, None]
    by_leaf = values[leaves_of(nodes)]
    for leaves in _in_groups(nodes, X):
        total = np.concatenate([total, take(by_leaf, leaves)], axis=1).cumsum(1)[:, -1:]
    return total[:, 0]


def _in_groups(nodes: Nodes, X: Any) -> Iterator[Any]:
    """Yield what `locate` returns, a few trees at a time."""
    # Splits that send missing values left read a copy of X in which NaN is replaced by -inf. That
    # loads and runs faster than ONNX's own flag for missing values.
    X = np.concatenate([X, np.where(np.isnan(X), -np.inf, X)], axis=1)
    starts, first = np.append(nodes.roots, len(nodes)), 0
    while first < len(nodes.roots):
        fitting = int(starts.searchsorted(starts[first] + 2 * MOST_LEAVES, "right")) - 1
        stop = min(max(fitting, first + 1), first + MOST_TREES)
        n_earlier = (starts[first] + first) // 2  # a tree has one leaf more than it has splits
        yield _leaves(nodes.take(np.arange(starts[first], starts[stop])), n_earlier, X)
        first = stop


def _leaves(nodes: Nodes, n_earlier: int, X: Any) -> Any:
    """Return the number (rows, trees) of the leaf that each row reaches in this group of trees.

    TreeEnsemble stops early at a threshold split whose children are both leaves, and table lookups
    take that last step. About a third of all splits are of this kind, and onnxruntime needs far
    less memory for them in tables.
    """
    is_leaf, is_ordered = nodes.feature < 0, nodes.code_counts == 0
    columns = nodes.feature.clip(0) + (nodes.missing_left & is_ordered) * len(nodes.is_category)
    is_last = ~is_leaf & is_ordered & np.roll(is_leaf, -1) & np.roll(is_leaf, -2)
    is_walked = ~(np.roll(is_last, 1) | np.roll(is_last, 2))
    is_end = is_walked & (is_leaf | is_last)
    ends = _tree_ensemble(nodes, columns, is_walked & ~is_end, is_end, X).astype(np.int32)
    values = np.take_along_axis(X, take(columns[is_end].astype(np.int32), ends), 1)
    goes_left = values <= take(np.where(is_last, nodes.threshold, np.nan)[is_end], ends)
    rightmost = n_earlier + np.cumsum(is_leaf) - 1 + 2 * is_last
    return take(rightmost[is_end].astype(np.int32), ends) - goes_left


def _tree_ensemble(
    nodes: Nodes, columns: np.ndarray, is_split: np.ndarray, is_end: np.ndarray, X: Tensor
) -> Tensor:
    """Return the number (rows, trees) of the end node, marked by `is_end`, that rows reach."""
    is_root = nodes.parent < 0
    # ONNX numbers splits and end nodes separately. Every tree must start with a split, so a root
    # that is an end node gets a dummy split whose branches both lead to it.
    is_listed = is_split | is_root
    splits, split_number = np.flatnonzero(is_listed), np.cumsum(is_listed) - 1
    number = np.where(is_end, np.cumsum(is_end) - 1, split_number)
    left, right = (np.where(is_end[splits], splits, n) for n in (splits + 1, nodes.right[splits]))
    counts = nodes.code_counts[splits]
    is_set = counts > 0
    # The members of a set go the other way from missing values.
    true, false = np.where(is_set & nodes.missing_left[splits], [right, left], [left, right])
    members = np.insert(nodes.codes.astype(float), offsets_of(counts[is_set])[1:], np.nan)
    lists = {
        "tree_roots": split_number[nodes.roots],
        "nodes_featureids": columns[splits],
        "nodes_truenodeids": number[true],
        "nodes_trueleafs": is_end[true],
        "nodes_falsenodeids": number[false],
        "nodes_falseleafs": is_end[false],
        "leaf_targetids": (np.cumsum(is_root) - 1)[is_end],
    }
    return X.apply(
        "TreeEnsemble",
        [X],
        np.zeros((1, len(nodes.roots))),
        n_targets=len(nodes.roots),
        nodes_modes=np.where(is_set, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        nodes_splits=nodes.threshold[splits],
        leaf_weights=number[is_end].astype(float),
        **({"membership_values": members} if len(members) else {}),
        **{name: array.astype(np.int64).tolist() for name, array in lists.items()},
    )


class Picked(Distribution):
    """Gives each row one of several precomputed distributions, selected by `index`."""

    def __init__(self, known: Distribution, index: Tensor) -> None:
        self.known, self.index, self.shape = known, index, (1, *known.shape[1:])

    def quantiles(self, levels: np.ndarray) -> Any:
        return take(self.known.quantiles(levels), self.index)


def tree_distributions(
    tree: FittedTree, X: Tensor
) -> Callable[[QuantileCalibration | None], Distribution]:
    """Return a function that takes a calibration and gives the rows' distributions."""
    leaves, index = leaves_of(tree.nodes), locate(tree.nodes, X)[:, 0]
    return lambda calibration: Picked(tree.distribution(leaves, calibration), index)


def tree_means(tree: FittedTree, X: Tensor) -> Any:
    return take(tree.leaf_means[leaves_of(tree.nodes)], locate(tree.nodes, X)[:, 0])
