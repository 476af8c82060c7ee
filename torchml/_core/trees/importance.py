"""Feature importance, measured by how much each split lowers the loss of out-of-bag rows."""

import numpy as np

from torchml._core.robust import clip_wild, tempered, typical_size
from torchml._core.trees.forest import Forest

MOST_TREES, MOST_ROWS = 32, 5000


def out_of_bag_gains(forest: Forest, levels: tuple[float, ...] | None) -> np.ndarray:
    """Return each feature's gain on out-of-bag rows, to first order (Li and others, 2019).

    A split moves a row's prediction from the parent's value to the child's. The gain is that move
    times the negative gradient of the row's loss at the parent's value. Splits that only fitted
    noise therefore gain nothing on average.
    """
    trees, weights = (
        forest.trees,
        np.ones(len(forest.y)) if forest.weights is None else forest.weights,
    )
    rows = np.flatnonzero(weights)
    rows = np.random.default_rng(0).permutation(rows)[:MOST_ROWS]
    leaves = forest.out_of_bag_leaves(rows)[:, :MOST_TREES]
    nodes = trees.nodes
    if forest.n_trees > MOST_TREES:
        nodes = nodes.take(np.arange(nodes.roots[MOST_TREES]))
    path, offsets = nodes.paths(leaves[leaves >= 0])
    row = np.repeat(np.nonzero(leaves >= 0)[0], np.diff(offsets))
    is_child = nodes.parent[path] >= 0
    child, row = path[is_child], row[is_child]
    parent, drawn = nodes.parent[child], slice(nodes.offsets[-1])
    grid, gains = None if levels is None else np.array(levels), np.zeros(len(child))
    for column in forest.y.T:
        y = clip_wild(column / 2 - np.median(column[rows] / 2), rows)
        y /= typical_size(y[rows])
        values = nodes.quantiles(y[trees.members[drawn]], forest.masses[drawn], grid)
        slopes = y[rows[row], None] - values[parent]
        if grid is not None:
            slopes = (grid - (slopes < 0)) * (slopes != 0)
        gains += ((values[child] - values[parent]) * slopes).sum(axis=1)
    gains *= tempered(weights[rows])[row]
    return np.bincount(nodes.feature[parent], gains, len(nodes.is_category)).astype(float)
