"""Charts of how the columns affect one row's prediction, or the quantiles of many rows."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from torchml._core.shapley import hybrid_blocks
from torchml._inputs import check_integer, check_levels
from torchml.inspection import Explanation
from torchml.inspection._hybrids import Hybrids
from torchml.inspection._questions import by_output, fit_of
from torchml.model import Model
from torchml.plot._canvas import BLUE, INK, LITERAL, MUTED, ORANGE, axes_or_new, shorten, tidy
from torchml.tree._export import printable

# A numeric column with many values is plotted between these quantiles, to leave out outliers.
SHOWN_SHARES = (0.01, 0.99)


def explanation(
    found: Explanation, row: int = 0, ax: Any = None, *, output: int = 0, max_columns: int = 12
) -> Any:
    """Draw one row's contributions, as steps from the base value down to the prediction.

    Parameters
    ----------
    found : Explanation
        What `torchml.inspection.explain` returned.
    row : int, default=0
        The position of the row among those explained.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    output : int, default=0
        Which of several targets to show.
    max_columns : int, default=12
        The maximum number of columns to show, largest contribution first. The remaining columns are
        summed into one extra bar.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(found, Explanation):
        raise TypeError(f"found must be what explain returns, got {type(found).__name__}.")
    row = check_integer(row, "row", 0, len(found.values) - 1)
    values = found.values[row].reshape(len(found.feature_names), -1)
    values = values[:, check_integer(output, "output", 0, values.shape[1] - 1)]
    base, predicted = (np.ravel(a[row])[output] for a in (found.base_values, found.predictions))
    order = np.argsort(-np.abs(values), kind="stable")
    shown, rest = np.split(order, [check_integer(max_columns, "max_columns", 1)])
    names = [f"{_text(found.feature_names[i])} = {_text(found.data[row, i])}" for i in shown]
    steps = values[shown]
    if len(rest):
        names.append(f"{len(rest):,} other column{'s' * (len(rest) > 1)}")
        steps = np.append(steps, values[rest].sum())
    ends, places = base + np.append(0, steps.cumsum()), np.arange(len(steps))
    span = np.ptp(ends) or abs(base) or 1

    ax = tidy(axes_or_new(ax, 8, 1.8 + 0.34 * len(steps)), "x")
    ax.barh(places, steps, 0.6, ends[:-1], color=np.where(steps < 0, BLUE, ORANGE))
    ax.vlines(ends, np.append(-1, places) + 0.3, np.append(places, len(steps)) - 0.3, MUTED, lw=0.8)
    beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": "small"}
    for place, step in enumerate(steps):
        ax.annotate(_number(step, span, "+"), (ends[place : place + 2].max(), place), **beside)
    for label, value, place in (("base value", base, -1), ("prediction", predicted, len(steps))):
        ax.text(value, place, f"{label} {_number(value, span)}", ha="center", va="center")
    ax.set_yticks(places, names, **LITERAL)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(ends.min() - span / 4, ends.max() + span / 4), ylim=(len(steps) + 0.6, -1.6))
    ax.set_xlabel(found.title)
    return ax


def dependence(
    model: Model,
    X: Any,
    column: str | int,
    ax: Any = None,
    *,
    quantiles: Any = (0.05, 0.25, 0.5, 0.75, 0.95),
    output: int = 0,
    max_rows: int = 200,
    max_values: int = 40,
) -> Any:
    """Draw the partial dependence of the predicted quantiles on one column.

    The column is set to each of its values in turn, and the quantiles are averaged over the rows.

    Parameters
    ----------
    model : Model
        A fitted model.
    X : array, tensor, sparse matrix or data frame of shape (rows, columns)
        The rows to average over. The values to try are also taken from these rows.
    column : str or int
        The column's name, or its position among the columns that `fit` saw. An integer is read as a
        name if a column has that name.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    quantiles : float or sequence of float, default=(0.05, 0.25, 0.5, 0.75, 0.95)
        The quantile levels. The lowest and highest form a band, then the next two, and so on. With
        an odd number of levels, the middle one is drawn as a line.
    output : int, default=0
        Which of several targets to show.
    max_rows : int, default=200
        The maximum number of rows to average over. If there are more, an evenly spaced subset is
        used.
    max_values : int, default=40
        The maximum number of values to try. If the column has more categories than this, the most
        common ones are shown.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted, levels = fit_of(model), sorted(set(check_levels(quantiles)[0]))
    check_integer(output, "output", 0, fitted.target.n_outputs - 1)
    hybrids = Hybrids.of(model, X=X)
    position, n_rows = _position(column, hybrids.names), hybrids.sizes[0]
    kind, keys = hybrids.order_of(position)
    picks = _pick_rows(kind, keys, check_integer(max_values, "max_values", 2))
    if not len(picks):
        raise ValueError(f"Column {column!r} has no value in X that the model can use.")
    count = min(check_integer(max_rows, "max_rows", 1), n_rows)
    rows, others = picks.repeat(count), np.tile(np.arange(count) * n_rows // count, len(picks))
    is_own, parts = np.arange(len(hybrids.names)) == position, []
    for at in hybrid_blocks(len(rows), len(is_own)):
        mixed = hybrids.mix(rows[at], others[at], np.tile(is_own, (len(rows[at]), 1)))
        parts.append(by_output(model.predict(mixed, levels), fitted, 1)[:, output])
    curves = np.concatenate(parts).reshape(len(picks), count, -1).mean(axis=1)

    title = _text(hybrids.names[position])
    labels = [] if kind == "number" else [_text(cell) for cell in hybrids.cells[picks, position]]
    if kind in ("category", "ordinal"):
        if (n_values := len(np.unique(keys[keys >= 0]))) > len(picks):
            title += f" (the commonest {len(picks)} of {n_values:,})"
        if kind == "category":
            order = np.argsort(curves[:, len(levels) // 2], kind="stable")
            curves, labels = curves[order], [labels[i] for i in order]
        ax = tidy(axes_or_new(ax, min(4.5 + 0.3 * len(picks), 14), 4.5), "y")
        _draw_boxes(ax, curves, levels)
        ticks = np.arange(len(picks))
    else:
        ax = tidy(axes_or_new(ax, 7.5, 4.5), "y")
        _draw_bands(ax, keys[picks], curves, levels)
        ticks = keys[picks]
        nearest = np.unique(ticks.searchsorted(np.linspace(ticks[0], ticks[-1], 5)))
        ticks, labels = ticks[nearest], [labels[i] for i in nearest if labels]
    if labels:
        is_long = len(labels) * max(map(len, labels)) > 45
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
        ax.set_xticks(ticks, labels, **slant, **LITERAL)
    ax.set_xlabel(title, **LITERAL)
    ax.set_ylabel(f"Quantiles, averaged over {count:,} row{'s' * (count > 1)}")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize="small", frameon=False)
    return ax


def _position(column: Any, names: list[str]) -> int:
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, Integral):
        return check_integer(column, "column", 0, len(names) - 1)
    raise ValueError(f"column must be one that fit saw, got {column!r}.")


def _pick_rows(kind: str, keys: np.ndarray, most: int) -> np.ndarray:
    """Return a row for each value to try, in the order of the values."""
    is_label = kind in ("category", "ordinal")
    rows = np.flatnonzero(keys >= 0 if is_label else np.isfinite(keys))
    values, firsts, counts = np.unique(keys[rows], return_index=True, return_counts=True)
    if len(values) <= most:
        return rows[firsts]
    if is_label:
        return rows[firsts[np.sort(np.argsort(-counts, kind="stable")[:most])]]
    reached = counts.cumsum().searchsorted(np.linspace(*SHOWN_SHARES, most) * len(rows))
    return rows[firsts[np.unique(reached)]]


def _bands(curves: np.ndarray, levels: list[float]) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Return each band's ends and its style, from the widest."""
    count = len(levels) // 2
    return [
        (
            curves[:, i],
            curves[:, -1 - i],
            {
                "color": BLUE,
                "alpha": 0.2 + 0.3 * i / count,
                "linewidth": 0,
                "label": f"{levels[i]:g} to {levels[-1 - i]:g}",
            },
        )
        for i in range(count)
    ]


def _draw_bands(ax: Any, x: np.ndarray, curves: np.ndarray, levels: list[float]) -> None:
    for low, high, style in _bands(curves, levels):
        ax.fill_between(x, low, high, **style)
    middle, is_odd = divmod(len(levels), 2)
    if is_odd:
        ax.plot(x, curves[:, middle], ".-", color=INK, markersize=4, label=f"{levels[middle]:g}")


def _draw_boxes(ax: Any, curves: np.ndarray, levels: list[float]) -> None:
    x = np.arange(len(curves))
    ax.use_sticky_edges = False
    for low, high, style in _bands(curves, levels):
        ax.bar(x, high - low, 0.6, low, **style)
    middle, is_odd = divmod(len(levels), 2)
    if is_odd:
        ax.hlines(curves[:, middle], x - 0.3, x + 0.3, INK, label=f"{levels[middle]:g}")


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) < 1e16
        return "missing" if math.isnan(cell) else f"{cell:.0f}" if is_whole else f"{cell:.6g}"
    return shorten(printable(str(cell).removesuffix(" 00:00:00")), 28)


def _number(value: float, span: float, sign: str = "") -> str:
    """Format a value to a precision of about a thousandth of the plotted range, `span`."""
    if not 1e-6 < span < 1e12 or abs(value) > 1e16:
        return f"{value:{sign}.4g}"
    return f"{value:{sign}z,.{max(2 - math.floor(math.log10(span)), 0)}f}"
