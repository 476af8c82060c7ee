"""Charts of a model's intervals, their coverage, and its feature importances."""

from typing import Any

import numpy as np

from torchml._inputs import as_numbers, check_aligned, check_integer, check_targets
from torchml.inspection._questions import fit_of
from torchml.model import Model, Side
from torchml.plot._canvas import (
    BLUE,
    INK,
    LITERAL,
    MUTED,
    ORANGE,
    PALE_BLUE,
    axes_or_new,
    shorten,
    tidy,
)
from torchml.tree._export import printable

COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def intervals(
    model: Model,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    coverage: float = 0.9,
    side: Side = "both",
    output: int = 0,
    max_rows: int = 200,
    groups: Any = None,
) -> Any:
    """Draw each row's interval and true value, with the rows sorted by their predictions.

    Parameters
    ----------
    model : Model
        A fitted model.
    X, y : array-like
        Rows that it was not fitted on, and their targets.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    coverage, side, groups
        As in `predict_interval`. An infinite end runs to the edge of the plot.
    output : int, default=0
        Which of several targets to show.
    max_rows : int, default=200
        The maximum number of rows to draw. If there are more, an evenly spaced subset is drawn. The
        coverage in the title is still computed from all rows.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_integer(max_rows, "max_rows", 1)
    low, high = _ends(model, X, coverage, side, output, groups)
    truth = _targets(model, X, y, len(low), output)
    predicted = _column(model.predict(X), output)
    inside = (low <= truth) & (truth <= high)
    spread = np.linspace(0, len(truth) - 1, min(max_rows, len(truth))).round().astype(int)
    rows = np.argsort(predicted, kind="stable")[spread]
    title = f"{100 * coverage:g}% intervals cover {inside.mean():.1%} of {len(truth):,} rows"
    low, high, truth, predicted, inside = (v[rows] for v in (low, high, truth, predicted, inside))

    ax = tidy(axes_or_new(ax, 8, 4.5), "y")
    bottom, top = _limits(np.concatenate([low, high, truth, predicted]))
    edges = np.append(spread, spread[-1] + np.diff(spread, prepend=-1)[-1]) + 0.5
    middles = (edges[:-1] + edges[1:]) / 2
    ends = {"values": high.clip(bottom, top), "baseline": low.clip(bottom, top)}
    ax.stairs(**ends, edges=edges, fill=True, color=PALE_BLUE, label="interval")
    ax.plot(middles, predicted, color=BLUE, linewidth=1.5, label="prediction")
    ax.scatter(middles[inside], truth[inside], s=7, color=INK, zorder=3, label="inside")
    ax.scatter(middles[~inside], truth[~inside], s=16, color=ORANGE, zorder=3, label="outside")
    ax.set(ylim=(bottom, top), xlabel="Rows, in order of prediction", title=title)
    ax.set_ylabel(target_name(y), **LITERAL)
    ax.legend(loc="upper left", ncols=2, fontsize="small", edgecolor="none")
    return ax


def calibration(
    model: Model,
    X: Any,
    y: Any,
    ax: Any = None,
    *,
    side: Side = "both",
    output: int = 0,
    groups: Any = None,
) -> Any:
    """Draw the observed coverage of the model's intervals against the requested coverage.

    Parameters
    ----------
    model : Model
        A fitted model.
    X, y : array-like
        Rows that it was not fitted on, and their targets.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    side, groups
        As in `predict_interval`.
    output : int, default=0
        Which of several targets to show.

    Returns
    -------
    matplotlib.axes.Axes
    """
    covered, truth = [], None
    for coverage in COVERAGES:
        low, high = _ends(model, X, coverage, side, output, groups)
        truth = _targets(model, X, y, len(low), output) if truth is None else truth
        covered.append(np.mean((low <= truth) & (truth <= high)))
    ax = tidy(axes_or_new(ax, 4.8, 4.8), "both")
    asked = np.linspace(0, 1, 101)
    noise = 2 * np.sqrt(asked * (1 - asked) / len(low))
    ax.plot(COVERAGES, covered, "o-", color=BLUE, markersize=4, zorder=3, label="model")
    ax.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1, label="ideal")
    band = {"color": PALE_BLUE, "alpha": 0.6, "linewidth": 0, "label": "two standard errors"}
    ax.fill_between(asked, asked - noise, asked + noise, **band)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Coverage asked", ylabel="Rows covered")
    ax.set_title(f"Calibration on {len(low):,} rows")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.0%}")
    ax.legend(loc="lower right", fontsize="small", edgecolor="none")
    return ax


def importances(model: Model, ax: Any = None, *, max_columns: int = 20) -> Any:
    """Draw each column's share of the loss that the splits removed, largest first.

    Parameters
    ----------
    model : Model
        A fitted model that has `feature_importances_`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    max_columns : int, default=20
        The most columns to show.

    Returns
    -------
    matplotlib.axes.Axes
    """
    features = fit_of(model).schema.features
    shares = getattr(model, "feature_importances_", None)
    if shares is None:
        raise TypeError(
            f"model must have feature_importances_; this {type(model).__name__} has none."
        )
    order = np.argsort(-shares, kind="stable")[: check_integer(max_columns, "max_columns", 1)]
    ax = tidy(axes_or_new(ax, 6.5, 1 + 0.28 * len(order)), "x")
    bars = ax.barh(range(len(order)), shares[order], color=BLUE, height=0.7)
    ax.bar_label(bars, fmt="{:.1%}", padding=3, color=MUTED, fontsize="small")
    names = [shorten(printable(features[column].name), 36) for column in order]
    ax.set_yticks(range(len(order)), names, **LITERAL)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    shown = f" (top {len(order)} of {len(shares):,} columns)" * (len(order) < len(shares))
    ax.set(xlim=(0, 1.15 * shares.max() or 1), ylim=(len(order) - 0.4, -0.6))
    ax.set_xlabel(f"Share of the loss removed{shown}")
    return ax


def target_name(y: Any) -> str:
    name = getattr(y, "name", None)
    return shorten(printable(name), 40) if name and type(name) is str else "Target"


def _ends(
    model: Model, X: Any, coverage: float, side: Side, output: int, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    target = fit_of(model).target
    check_integer(output, "output", 0, target.n_outputs - 1)
    options = {} if groups is None else {"groups": groups}
    low, high = model.predict_interval(X, coverage, side, **options)
    if low.ndim != 2 - target.flat or not len(low):
        raise ValueError("X must hold at least one row, and one task rather than a batch.")
    return _column(low, output), _column(high, output)


def _targets(model: Model, X: Any, y: Any, n_rows: int, output: int) -> np.ndarray:
    check_aligned(X, y=y)
    targets, target = check_targets(y, n_rows)
    if target.n_outputs != model.n_outputs_:
        raise ValueError(f"y has {target.n_outputs} outputs, not {model.n_outputs_}.")
    return targets[:, output]


def _column(values: Any, output: int) -> np.ndarray:
    return as_numbers(values, "X").reshape(len(values), -1)[:, output]


def _limits(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    margin = 0.06 * (np.ptp(finite) or abs(finite[0]) or 1)
    return finite.min() - margin, finite.max() + 3 * margin  # with room for the legend
