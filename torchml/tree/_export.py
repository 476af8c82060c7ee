"""Describe a tree's nodes in words, for both `export_text` and `torchml.plot.tree`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchml._inputs import Schema, check_integer, check_levels
from torchml._io.state import Fitted
from torchml.tree._regressor import DecisionTreeRegressor
from torchml.tree._structure import Tree

THRESHOLD_DIGITS = 6
VALUE_DIGITS = 4


class Split(NamedTuple):
    """A question about one feature, and the nodes that its answers lead to."""

    name: str
    test: str
    negation: str
    yes: int
    no: int
    missing: int | None  # the child for missing values; None if the test is "is not missing"


class Node(NamedTuple):
    """The text shown for a node: its split, or its predicted values if it is shown as a leaf."""

    depth: int
    rows: str
    split: Split | None = None
    values: tuple[str, ...] = ()  # one line for each output
    typical: float = math.nan  # the mean of the first output's values, which sets the colour


def export_text(
    model: DecisionTreeRegressor,
    *,
    max_depth: int | None = None,
    quantiles: Any = None,
    feature_names: Sequence[str] | None = None,
    max_categories: int | None = 8,
) -> str:
    """Write a fitted tree as indented rules, with each leaf's quantiles and row count.

    Parameters
    ----------
    model : DecisionTreeRegressor
        A fitted tree.
    max_depth : int, optional
        The number of levels of splits to show. Each deeper subtree is summarised as one leaf.
    quantiles : float or sequence of float, optional
        The quantile levels to show. The default is the trained levels plus 0.1, 0.5 and 0.9.
    feature_names : sequence of str, optional
        A name for each column, in place of those seen by `fit`.
    max_categories : int or None, default=8
        The most categories to list at a split; None for all.

    Returns
    -------
    str
        One line for each branch and each leaf.
    """
    nodes = describe_nodes(model, max_depth, quantiles, feature_names, max_categories)
    lines = []
    pending: list[tuple[int, str | None]] = [(0, None)]
    while pending:
        index, rule = pending.pop()
        node = nodes[index]
        if rule is not None:
            lines.append(f"{'|   ' * (node.depth - 1)}|--- {rule}")
        if (split := node.split) is None:
            lines.append(f"{'|   ' * node.depth}|--- {'; '.join(node.values)}  ({node.rows})")
            continue
        for child, test in ((split.no, split.negation), (split.yes, split.test)):
            pending.append(
                (child, f"{split.name} {test}{' or missing' * (child == split.missing)}")
            )
    return "\n".join(lines) + "\n"


def describe_nodes(
    model: Any,
    max_depth: int | None,
    quantiles: Any,
    feature_names: Sequence[str] | None,
    max_categories: int | None,
) -> dict[int, Node]:
    """Describe the nodes down to `max_depth`, keyed by node number, with parents first."""
    if not isinstance(model, DecisionTreeRegressor):
        wraps_tree = isinstance(getattr(model, "model", None), DecisionTreeRegressor)
        hint = " Pass its model_ for the tree inside." if wraps_tree else ""
        raise TypeError(f"model must be a DecisionTreeRegressor, got {type(model).__name__}.{hint}")
    fitted = model._require_fit()
    tree, depth = Tree(fitted.state, fitted.schema), fitted.state.tree.nodes.depth
    limit = tree.max_depth if max_depth is None else check_integer(max_depth, "max_depth")
    if max_categories is not None:
        check_integer(max_categories, "max_categories", 1)
    names = _feature_names(fitted.schema, feature_names)
    is_split = (tree.feature >= 0) & (depth < limit)
    splits, ends = np.flatnonzero(is_split), np.flatnonzero(~is_split & (depth <= limit))
    nodes = {}
    for index, room in zip(splits.tolist(), _room(tree, splits), strict=True):
        split = _describe_split(tree, fitted.schema, index, room, max_categories)
        split = split._replace(name=names[tree.feature[index]])
        nodes[index] = Node(int(depth[index]), _count(tree.n_node_samples[index]), split)
    headings, values = _values(fitted, ends, quantiles)
    digits = [_value_digits(output) for output in values.swapaxes(0, 1)]
    for index, outputs in zip(ends.tolist(), values.tolist(), strict=True):
        rows = _count(tree.n_node_samples[index]) + ", split further" * int(
            tree.feature[index] >= 0
        )
        lines = _value_lines(headings, outputs, digits)
        nodes[index] = Node(int(depth[index]), rows, None, lines, sum(outputs[0]) / len(headings))
    return dict(sorted(nodes.items()))


def printable(text: str) -> str:
    """Spell out line breaks and other control characters, which would break a layout."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _feature_names(schema: Schema, given: Sequence[str] | None) -> list[str]:
    features = schema.features
    if given is None:
        return [printable(feature.name) for feature in features]
    if isinstance(given, str) or len(given) != schema.n_columns:
        raise ValueError(f"feature_names must hold {schema.n_columns} names, one for each column.")
    columns = list(given)
    return [
        printable(f"{columns[f.column]}{f.name.removeprefix(features[f.column].name)}")
        for f in features
    ]


def _count(n_rows: int) -> str:
    return "1 row" if n_rows == 1 else f"{n_rows:,} rows"


def _describe_split(tree: Tree, schema: Schema, node: int, room: float, most: int | None) -> Split:
    left, right = int(tree.children_left[node]), int(tree.children_right[node])
    missing, other = (left, right) if tree.missing_go_to_left[node] else (right, left)
    threshold = float(tree.threshold[node])
    if math.isinf(threshold):
        return Split("", "is not missing", "is missing", other, missing, None)
    if not math.isnan(threshold):
        digits = _threshold_digits(threshold, room)
        text = schema.format_threshold(tree.feature[node], threshold, digits)
        return Split("", f"<= {text}", f"> {text}", left, right, missing)
    categories = tree.categories(node)
    listed = ", ".join(map(repr, categories[:most]))
    if len(categories) == 1:
        return Split("", f"is {listed}", f"is not {listed}", other, missing, missing)
    if most is not None and len(categories) > most:
        listed += f" and {len(categories) - most:,} more"
    return Split("", f"in {{{listed}}}", f"not in {{{listed}}}", other, missing, missing)


def _room(tree: Tree, splits: np.ndarray) -> list[float]:
    """Return each split's distance from the nearest other threshold of its feature."""
    room = np.full(len(splits), np.inf)
    features, thresholds = tree.feature[splits], tree.threshold[splits]
    for feature in np.unique(features):
        own = (features == feature) & np.isfinite(thresholds)
        distinct, position = np.unique(thresholds[own], return_inverse=True)
        with np.errstate(over="ignore"):
            gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
        room[own] = np.minimum(gaps[position], gaps[position + 1])
    return room.tolist()


def _threshold_digits(threshold: float, room: float) -> int:
    """Return how many significant digits to print for a threshold.

    Rounding must not make it look like a round number, or like another threshold. `room` is its
    distance from the nearest other threshold of the same feature.
    """
    short, noise = float(f"{threshold:.10g}"), 2 * math.ulp(threshold)
    if abs(short - threshold) <= noise < room / 4 and not short.is_integer():
        return 10  # the threshold is a short decimal, apart from rounding error
    whole_digits = len(f"{abs(threshold):.0f}") if abs(threshold) < 1e16 else 0
    for digits in range(max(THRESHOLD_DIGITS, whole_digits + 1), 17):
        text = f"{threshold:.{digits - 1}e}"
        error = abs(float(text) - threshold)
        if error == 0 or (error < room / 1000 and "0e" not in text):
            return digits
    return 17


def _values(fitted: Fitted, nodes: np.ndarray, quantiles: Any) -> tuple[list[str], np.ndarray]:
    """Return the names of the statistics to show, and their values (nodes, outputs, names)."""
    state, tree = fitted.state, fitted.state.tree
    asked = [0.1, 0.5, 0.9, *(fitted.levels or ())] if quantiles is None else quantiles
    levels = np.unique(check_levels(asked)[0])
    headings = [f"{100 * level:.12g}%" for level in levels]
    # A leaf shows what `predict` gives, which calibration or constraints may have moved.
    is_leaf, values = (
        tree.nodes.feature[nodes] < 0,
        np.empty((len(nodes), tree.n_outputs, len(levels))),
    )
    values[is_leaf] = state.leaf_quantiles(nodes[is_leaf].astype(np.int32), levels)
    values[~is_leaf] = tree.node_quantiles(nodes[~is_leaf], levels[None])
    if fitted.levels is not None:
        return headings, values
    means = Tree(state, fitted.schema).value[nodes]
    return ["mean", *headings], np.concatenate([means, values], axis=-1)


def _value_digits(values: np.ndarray) -> int:
    """Return enough significant digits to tell the values apart, even with a large offset."""
    largest, half_range = float(np.abs(values).max()), float(np.ptp(values / 2))
    if half_range == 0:
        return 10
    return min(VALUE_DIGITS + max(int(math.log10(largest / half_range / 2)), 0), 17)


def _value_lines(
    headings: list[str], outputs: list[list[float]], digits: list[int]
) -> tuple[str, ...]:
    lines = [
        "  ".join(f"{name}: {_number(v, count)}" for name, v in zip(headings, values, strict=True))
        for values, count in zip(outputs, digits, strict=True)
    ]
    return tuple(lines if len(lines) == 1 else (f"y{i} {line}" for i, line in enumerate(lines)))


def _number(value: float, digits: int) -> str:
    text = f"{value + 0.0:.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e16 else text
