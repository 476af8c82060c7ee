"""Plot a model's prediction intervals over time, together with the actual values."""

from typing import Any

import numpy as np

from torchml._inputs import Schema, check_coverage
from torchml._inputs.zones import utc_offsets
from torchml.inspection._questions import fit_of
from torchml.model import Model
from torchml.plot._canvas import BLUE, INK, LITERAL, MUTED, ORANGE, axes_or_new, shorten, tidy
from torchml.plot._charts import _column, _ends, _limits, _targets, target_name
from torchml.tree._export import printable

MOST_DOTS = 5000


def forecast(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Any = None,
    *,
    coverage: float = 0.8,
    output: int = 0,
) -> Any:
    """Draw intervals over time, with the actual values and the running coverage.

    If several rows have the same time, the bands show the mean of their intervals, but coverage is
    computed from each row's own interval. To see one series of many, pass only its rows.

    Parameters
    ----------
    model : Model
        A model that was fitted with a time column.
    X : array or data frame
        The rows to draw, in any order. Those without a time are left out.
    y : array-like, optional
        Their targets. Without them, only the bands are drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    coverage : float, default=0.8
        The coverage of the outer band. The inner band has half this coverage.
    output : int, default=0
        Which of several targets to show.

    Returns
    -------
    matplotlib.axes.Axes
        The main axes. If `y` is given, the running coverage is drawn below them in inset axes.
    """
    fitted, coverage = fit_of(model), check_coverage(coverage)
    if (outlook := fitted.outlook) is None or outlook.time is None:
        raise ValueError("model has no time column. Fit it on a timestamp, or name one with time=.")
    bands = [_ends(model, X, share, "both", output, None) for share in (coverage, coverage / 2)]
    median, schema = _column(model.predict(X, 0.5), output), fitted.schema
    truth = None if y is None else _targets(model, X, y, len(median), output)
    times = np.asarray(schema.encode(X)[:, outlook.time], np.float64)
    if not len(rows := np.flatnonzero(np.isfinite(times))):
        raise ValueError("X has no row with a time.")
    distinct, places, counts = np.unique(times[rows], return_inverse=True, return_counts=True)
    x = _on_axis(distinct, schema, outlook.time)

    def by_time(values: np.ndarray) -> np.ndarray:
        return np.bincount(places, values[rows] / counts[places])

    ax = tidy(axes_or_new(ax, 9, 5), "y")
    shown = [by_time(values) for values in (*bands[0], median)]
    bottom, top = _limits(np.concatenate([*shown, [] if truth is None else truth[rows]]))
    for ends, share, alpha in zip(bands, (coverage, coverage / 2), (0.22, 0.3), strict=True):
        style = {"color": BLUE, "alpha": alpha, "linewidth": 0, "label": f"{100 * share:g}%"}
        ax.fill_between(x, *(by_time(end).clip(bottom, top) for end in ends), **style)
    ax.plot(x, shown[-1], color=BLUE, linewidth=1.2, label="median")
    if distinct[0] <= outlook.end < distinct[-1]:
        end = _on_axis(np.array([outlook.end]), schema, outlook.time)[0]
        ax.axvline(end, color=MUTED, linestyle="--", linewidth=1, label="end of training")
    lowest = ax
    if truth is not None:
        inside = ((bands[0][0] <= truth) & (truth <= bands[0][1]))[rows]
        _draw_dots(ax, x[places], truth[rows], inside)
        # Rows from the training period were probably used for fitting, so they count towards the
        # coverage only if there are no later rows.
        is_judged = distinct > outlook.end if distinct[-1] > outlook.end else counts > 0
        hits, counts = np.bincount(places, inside)[is_judged], counts[is_judged]
        lowest = _draw_coverage(ax, x[is_judged], hits.cumsum() / counts.cumsum(), coverage)
        found = f"{hits.sum() / counts.sum():.1%} of {counts.sum():,} rows"
        ax.set_title(f"{100 * coverage:g}% intervals cover {found}")
    lowest.set_xlabel(shorten(printable(schema.features[outlook.time].name), 40), **LITERAL)
    ax.set_ylim(bottom, top)
    ax.set_ylabel(target_name(y), **LITERAL)
    ax.legend(loc="upper left", ncols=6, fontsize="small", edgecolor="none")
    return ax


def _on_axis(times: np.ndarray, schema: Schema, feature: int) -> np.ndarray:
    """Convert timestamps to local time in their zone. Other kinds of time are left unchanged."""
    if schema.features[feature].kind != "timestamp":
        return times
    column = schema.columns[feature]
    seconds = np.floor(times).astype(np.int64) + column.origin
    local = (seconds + utc_offsets(seconds, column.zone)).astype("M8[s]")
    return local + (times % 1 * 1e6).astype("m8[us]")


def _draw_dots(ax: Any, x: np.ndarray, y: np.ndarray, inside: np.ndarray) -> None:
    is_shown = np.random.default_rng(0).permutation(len(y)) < MOST_DOTS
    for own, label, colour in ((inside, "inside", INK), (~inside, "outside", ORANGE)):
        rows = own & is_shown
        ax.scatter(x[rows], y[rows], s=8, color=colour, linewidths=0, zorder=3, label=label)


def _draw_coverage(ax: Any, x: np.ndarray, covered: np.ndarray, asked: float) -> Any:
    strip = tidy(ax.inset_axes((0, -0.3, 1, 0.24), sharex=ax), "y")
    strip.axhline(asked, color=MUTED, linestyle="--", linewidth=1)
    strip.plot(x, covered, color=INK, linewidth=1.2)
    strip.set(ylim=(0, 1.05), yticks=[0, asked], ylabel="Covered\nso far")
    strip.yaxis.set_major_formatter("{x:.0%}")
    ax.tick_params(labelbottom=False)
    return strip
