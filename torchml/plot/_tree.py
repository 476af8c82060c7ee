"""Draw a tree from left to right, so that its leaves read as a list."""

import textwrap
from collections.abc import Sequence
from typing import Any

from torchml.plot._canvas import axes_or_new, require_matplotlib, shorten
from torchml.tree import DecisionTreeRegressor
from torchml.tree._export import Node, describe_nodes

LINE_WIDTH = 18  # characters in a split's box
LARGEST_FIGURE = 60  # inches


def tree(
    model: DecisionTreeRegressor,
    ax: Any = None,
    *,
    max_depth: int | None = 4,
    quantiles: Any = None,
    feature_names: Sequence[str] | None = None,
    max_categories: int | None = 4,
) -> Any:
    """Draw a fitted tree, with each leaf's quantiles and row count.

    Darker leaves have higher predictions.

    Parameters
    ----------
    model : DecisionTreeRegressor
        A fitted tree.
    ax : matplotlib.axes.Axes, optional
        Where to draw; the text shrinks to fit. By default, a new figure of the size needed.
    max_depth : int or None, default=4
        The number of levels of splits to show, or None for all. Each deeper subtree is summarised
        as one leaf.
    quantiles : float or sequence of float, optional
        The quantile levels to show. The default is the trained levels plus 0.1, 0.5 and 0.9.
    feature_names : sequence of str, optional
        A name for each column, in place of those seen by `fit`.
    max_categories : int or None, default=4
        The most categories to list at a split; None for all.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_matplotlib()
    from torchml.plot._diagram import Diagram

    nodes = describe_nodes(model, max_depth, quantiles, feature_names, max_categories)
    diagram = Diagram(nodes, {index: _lines(node) for index, node in nodes.items()})
    inches = [min(points / 72 + 0.2, LARGEST_FIGURE) for points in diagram.size]
    ax = axes_or_new(ax, *inches)
    diagram.place(ax)
    return ax


def _lines(node: Node) -> list[str]:
    if node.split is None:
        return [*node.values, node.rows]
    name, test = shorten(node.split.name, 4 * LINE_WIDTH), node.split.test
    if len(name) + len(test) < LINE_WIDTH:
        return [f"{name} {test}", node.rows]
    # Do not break a number or a date in the middle.
    whole = test.startswith("<=")
    test_lines = textwrap.wrap(test, LINE_WIDTH, break_on_hyphens=False, break_long_words=not whole)
    return [*textwrap.wrap(name, LINE_WIDTH + 6), *test_lines, node.rows]
