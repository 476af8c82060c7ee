"""Lay out and draw a tree. Lengths are in points, before scaling. This imports Matplotlib."""

from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from torchml.plot._canvas import FAINT, INK, LITERAL, MUTED
from torchml.tree._export import Node

FONT_SIZE, ANSWER_SIZE = 9.0, 7.5
LINE_HEIGHT = 1.3 * FONT_SIZE
PADDING = 0.45  # the space inside a box, as a fraction of the font size
GAP = 7.0  # the vertical space between boxes
# BRANCH is the space between columns of boxes. The lines fork ELBOW points into that space.
BRANCH, ELBOW = 62.0, 8.0
# Letters snap to whole pixels, which can make small text wider than its outline.
SLACK = 1.08


class Diagram(Artist):
    """The boxes and branches of a tree.

    This artist is drawn before the others, so that it can scale their text to the current size of
    the axes.
    """

    zorder = 0

    def __init__(self, nodes: dict[int, Node], lines: dict[int, list[str]]) -> None:
        super().__init__()
        self._nodes, self._lines = nodes, lines
        # Each entry is a text artist, its font size, and the width and height available to it.
        self._texts: list[tuple[Any, float, float, float]] = []
        margin = 2 * PADDING * FONT_SIZE
        widths = {index: max(map(_width, text)) * SLACK + margin for index, text in lines.items()}
        heights = {index: len(text) * LINE_HEIGHT + margin + GAP for index, text in lines.items()}
        self._x = _columns(nodes, widths)
        self._y, height = _rows(nodes, heights)
        self._right = {index: self._x[index] + widths[index] for index in nodes}
        self.size = (max(self._right.values()), height)
        self.set_in_layout(False)

    def place(self, ax: Any) -> None:
        """Put the diagram on the axes."""
        ax.set(xlim=(-2, self.size[0] + 2), ylim=(self.size[1], 0))
        ax.set_axis_off()
        ax.add_artist(self)
        shades = _shades(self._nodes)
        branches = []
        for index, node in self._nodes.items():
            box = {
                "boxstyle": f"round,pad={PADDING}",
                "facecolor": shades.get(index, "white"),
                "edgecolor": FAINT if node.split is None else MUTED,
                "linewidth": 0.6,
            }
            start, text = self._x[index] + PADDING * FONT_SIZE, "\n".join(self._lines[index])
            self._write(
                ax, start, self._y[index], text, FONT_SIZE, color=INK, va="center", bbox=box
            )
            branches += self._branch(ax, index)
        ax.add_collection(LineCollection(branches, colors=MUTED, linewidths=0.7, zorder=1), False)
        self._fit_text(ax)

    def draw(self, renderer: Any) -> None:
        self._fit_text(self.axes, renderer)

    def _branch(self, ax: Any, index: int) -> list[list[tuple[float, float]]]:
        """Label a split's branches "yes" and "no", and return the lines to its children."""
        split = self._nodes[index].split
        if split is None:
            return []
        # Lines start and end under the boxes, whose edges move as the text is scaled.
        inset, y = PADDING * FONT_SIZE, self._y[index]
        fork = self._x[split.yes] - BRANCH + ELBOW
        lines = []
        for child, answer in ((split.yes, "yes"), (split.no, "no")):
            end, level = self._x[child] + inset, self._y[child]
            lines.append([(self._x[index] + inset, y), (fork, y), (fork, level), (end, level)])
            answer += ", missing" * (child == split.missing)
            self._write(ax, fork + 3, level - 1.5, answer, ANSWER_SIZE, color=MUTED, va="bottom")
        return lines

    def _write(self, ax: Any, x: float, y: float, text: str, size: float, **style: Any) -> None:
        artist = ax.text(x, y, text, ha="left", in_layout=False, clip_on=True, **LITERAL, **style)
        lines = text.split("\n")
        room = max(map(_width, lines)) * SLACK, len(lines) * LINE_HEIGHT + GAP / 2
        self._texts.append((artist, size, *room))

    def _fit_text(self, ax: Any, renderer: Any = None) -> None:
        across, down = np.abs(np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0))[0]
        scale = min(min(across, down) * 72 / ax.figure.dpi, 1.3)
        for text, size, width, height in self._texts:
            text.set_fontsize(max(size * scale, 1.0))
            # Very small text can render larger than its font size implies, so shrink it to fit.
            while renderer is not None and text.get_fontsize() > 1:
                extent = text.get_window_extent(renderer)
                if extent.width <= width * across and extent.height <= height * down:
                    break
                text.set_fontsize(max(0.95 * text.get_fontsize(), 1.0))


@lru_cache(maxsize=1024)
def _width(line: str) -> float:
    font = FontProperties(size=FONT_SIZE)
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


def _columns(nodes: dict[int, Node], widths: dict[int, float]) -> dict[int, float]:
    """Return each box's left edge. Only splits set a column's width, as nothing follows a leaf."""
    widest = np.zeros(max(node.depth for node in nodes.values()) + 1)
    for index, node in nodes.items():
        if node.split is not None:
            widest[node.depth] = max(widest[node.depth], widths[index] + BRANCH)
    edges = widest.cumsum() - widest
    return {index: float(edges[node.depth]) for index, node in nodes.items()}


def _rows(nodes: dict[int, Node], heights: dict[int, float]) -> tuple[dict[int, float], float]:
    """Return the vertical centre of each box, and the total height.

    Each subtree gets its own horizontal band, so boxes cannot overlap.
    """
    band: dict[int, float] = {}
    middle: dict[int, float] = {}  # from the top of the node's own band
    inset: dict[int, float] = {}  # from there to the top of its children's bands
    for index, node in reversed(nodes.items()):
        half = heights[index] / 2
        if (split := node.split) is None:
            band[index], middle[index] = 2 * half, half
            continue
        between = (middle[split.yes] + band[split.yes] + middle[split.no]) / 2
        inset[index] = max(half - between, 0)
        middle[index] = inset[index] + between
        band[index] = max(inset[index] + band[split.yes] + band[split.no], middle[index] + half)
    top = {0: 0.0}
    for index, node in nodes.items():
        if (split := node.split) is not None:
            top[split.yes] = top[index] + inset[index]
            top[split.no] = top[split.yes] + band[split.yes]
    return {index: top[index] + middle[index] for index in nodes}, band[0]


def _shades(nodes: dict[int, Node]) -> dict[int, Any]:
    """Shade leaves by rank, so that one extreme leaf does not make all the others look alike."""
    leaves = {index: node.typical for index, node in nodes.items() if node.split is None}
    distinct, ranks = np.unique(list(leaves.values()), return_inverse=True)
    colours = colormaps["Blues"](0.04 + 0.42 * ranks / max(len(distinct) - 1, 1))
    return dict(zip(leaves, map(tuple, colours), strict=True))
