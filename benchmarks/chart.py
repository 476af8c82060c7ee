"""Draw the headline ratios from the JSON files of trees.py and corners.py.

Usage: python benchmarks/chart.py TREES_JSON CORNERS_JSON [--output docs/speed.png]
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from _tables import geometric_mean
from matplotlib.figure import Figure

SCIKIT_LEARN, QUANTILE_FOREST = "scikit-learn", "quantile-forest"
COLOURS = {SCIKIT_LEARN: "#2563a8", QUANTILE_FOREST: "#2a9d8f"}
INK = "#24292f"
TREE_BARS = {
    "Fit a median tree": "Times faster than absolute_error",
    "… against its squared-error tree": "Times faster than squared_error",
}
# Each bar's peer, and a pattern for its row in corners.py.
CORNER_BARS = {
    "Predict a large batch": (SCIKIT_LEARN, "tree, NumPy .*: predict a large batch"),
    "Predict one row": (SCIKIT_LEARN, "tree, NumPy .*: predict one row"),
    "Fit a quantile forest": (QUANTILE_FOREST, "forest, 100 trees on 20.*: fit"),
    "Predict 7 levels, large batch": (QUANTILE_FOREST, "forest, 100 trees .*: predict a large"),
    "Predict 7 levels, one row": (QUANTILE_FOREST, "forest, 100 trees .*: predict one row"),
}

Bar = tuple[str, str, float]


def read_bars(trees: list[dict[str, Any]], corners: list[dict[str, Any]]) -> list[Bar]:
    bars = [
        (label, SCIKIT_LEARN, geometric_mean([record["ratios"][title] for record in trees]))
        for label, title in TREE_BARS.items()
    ]
    for label, (peer, pattern) in CORNER_BARS.items():
        ratios = [record["ratio"] for record in corners if re.match(pattern, record["name"])]
        if not ratios:
            raise SystemExit(f"The figures of corners.py have no row like {pattern!r}.")
        bars.append((label, peer, geometric_mean(ratios)))
    return bars


def draw(bars: list[Bar]) -> Figure:
    figure = Figure(figsize=(7.2, 3.2), layout="constrained")
    ax = figure.subplots()
    for peer, colour in COLOURS.items():
        labels, _, ratios = zip(*(bar for bar in bars if bar[1] == peer), strict=True)
        lengths = [ratio - 1 for ratio in ratios]
        drawn = ax.barh(labels, lengths, 0.66, left=1, color=colour, label=f"against {peer}")
        texts = [f"{ratio:.{int(ratio < 10)}f}\N{MULTIPLICATION SIGN}" for ratio in ratios]
        ax.bar_label(drawn, texts, padding=4, color=INK, weight="bold")
    ratios = [bar[2] for bar in bars]
    ax.set(xscale="log", xlim=(min(1, min(ratios) / 2), max(ratios) * 1.8))
    ax.xaxis.set_visible(False)
    ax.axvline(1, color=INK, linewidth=1)
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelcolor=INK, pad=6)
    figure.suptitle("Times faster with torchml (log scale)", color=INK, weight="bold")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, labelcolor=INK)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", type=Path)
    parser.add_argument("corners", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/speed.png")
    arguments = parser.parse_args()
    records = (json.loads(path.read_bytes()) for path in (arguments.trees, arguments.corners))
    draw(read_bars(*records)).savefig(arguments.output, dpi=130)


if __name__ == "__main__":
    main()
