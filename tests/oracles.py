"""Slow, direct statements of what trees and forests must compute."""

import numpy as np

CHUNK = 256  # candidate splits weighed at once


def weighted_quantile(y, w, level):
    """The midpoint of the values that minimise the pinball loss."""
    order = np.argsort(y[w > 0])
    values, cumulative = y[w > 0][order], np.cumsum(w[w > 0][order])
    goal = level * cumulative[-1]
    low, high = (np.argmax(cumulative >= goal * (1 + slack)) for slack in (-1e-12, 1e-12))
    return (values[low] + values[high]) / 2


def pinball(y, w, q, level):
    return (w * np.maximum(level * (y - q), (1 - level) * (q - y))).sum(axis=-1)


def least_losses(y, w, members, levels):
    """The least loss of each set of rows (sets, rows), and the range of centres that attain it.

    All three are summed over outputs and levels. Without levels, the loss is the squared error.
    """
    loss, low, high = np.zeros((3, len(members)))
    for column in y.T:
        order = np.argsort(column)
        values, weights = column[order], members[:, order] * w[order]
        cumulative = weights.cumsum(axis=1)
        total = cumulative[:, -1:]
        if levels is None:
            origin = values[weights.argmax(axis=1), None]
            shift = (weights * (values - origin)).sum(axis=1, keepdims=True) / total
            loss += (weights * (values - origin - shift) ** 2).sum(axis=1)
            low = high = low + (origin + shift)[:, 0]
        for level in levels or ():
            q = values[(cumulative >= level * total).argmax(axis=1), None]
            loss += pinball(values, weights, q, level)
            low += values[(cumulative >= level * total * (1 - 1e-13)).argmax(axis=1)]
            high += values[(cumulative >= level * total * (1 + 1e-13)).argmax(axis=1)]
    return loss, low, high


def node_loss(y, w, levels):
    return least_losses(y, w, np.ones((1, len(y)), bool), levels)[0][0]


def threshold_splits(x):
    """Every way (splits, rows) to send rows left by a threshold, with gaps on either side."""
    missing = np.isnan(x)
    left = x <= np.unique(x[~missing])[:, None]
    return np.vstack([left, left | missing]) if missing.any() else left


def best_split_loss(y, w, lefts, levels, min_rows=1, min_weight=0.0, direction=0):
    """The least loss of these splits, among those surely allowed; infinite if there is none."""
    sizes = lefts.sum(axis=1)
    allowed = np.minimum(sizes, len(y) - sizes) >= min_rows
    lefts = lefts[allowed & (np.minimum(lefts @ w, ~lefts @ w) >= min_weight)]
    best = np.inf
    for start in range(0, len(lefts), CHUNK):
        part = lefts[start : start + CHUNK]
        sides = least_losses(y, w, part, levels), least_losses(y, w, ~part, levels)
        lower, upper = sides[:: direction or 1]
        in_order = (direction == 0) | (lower[2] + 1e-9 * np.abs(y).max() < upper[1])
        best = min(best, (lower[0] + upper[0])[in_order].min(initial=np.inf))
    return best


def trained_levels(model):
    return None if model.criterion == "squared_error" else np.atleast_1d(model.quantile).tolist()


def walk(tree, X, rows):
    """Yield each node's number, depth, rows and, at a split, which of them go left."""
    stack = [(0, 0, rows)]
    while stack:
        node, depth, rows = stack.pop()
        left = None
        if tree.feature[node] >= 0:
            x = X[rows, tree.feature[node]]
            left = np.where(np.isnan(x), tree.missing_go_to_left[node], x <= tree.threshold[node])
            left = left.astype(bool)
            stack.append((tree.children_right[node], depth + 1, rows[~left]))
            stack.append((tree.children_left[node], depth + 1, rows[left]))
        yield node, depth, rows, left


def assert_greedy(model, X, y, w=None, rtol=1e-9):
    """Check every node of a tree on dense numbers against all the splits that it could make."""
    X, y = np.asarray(X, float), np.reshape(y, (len(X), -1)).astype(float)
    w = np.ones(len(y)) if w is None else np.asarray(w, float)
    levels, tree = trained_levels(model), model.tree_
    limits = model.min_samples_leaf, model.min_weight_fraction_leaf * w.sum()
    directions = model.monotonic_cst or [0] * X.shape[1]
    for node, depth, rows, left in walk(tree, X, np.flatnonzero(w)):
        assert tree.n_node_samples[node] == len(rows)
        if depth == model.max_depth or (y[rows] == y[rows[0]]).all():
            assert left is None
            continue
        data = y[rows], w[rows]
        best = min(
            best_split_loss(*data, threshold_splits(x), levels, *limits, direction)
            for x, direction in zip(X[rows].T, directions, strict=True)
        )
        if left is None:
            assert best == np.inf, f"leaf {node} could split"
            continue
        chosen = best_split_loss(*data, left[None], levels, limits[0], limits[1] * (1 - 1e-9))
        assert chosen < np.inf, f"node {node} has too small a child"
        assert chosen <= best + rtol * node_loss(*data, levels), f"node {node}: {chosen} > {best}"


def assert_same_splits(first, second):
    for name in ("feature", "threshold", "missing_go_to_left", "children_right"):
        np.testing.assert_array_equal(getattr(first.tree_, name), getattr(second.tree_, name))


def forest_shares(leaves, training_leaves, in_bag):
    """Each training row's weight (rows, training rows) in a prediction, as Meinshausen has it.

    Leaves are (rows, trees), where -1 leaves a tree out; `in_bag` is weight times multiplicity.
    """
    shared = (leaves[:, None] == training_leaves) * in_bag
    with np.errstate(invalid="ignore"):
        per_tree = np.nan_to_num(shared / shared.sum(axis=1, keepdims=True))
        return per_tree.sum(axis=2) / (leaves >= 0).sum(axis=1, keepdims=True)
