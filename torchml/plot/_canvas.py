"""What the plots share: their axes, colours and treatment of users' text."""

from importlib import import_module
from typing import Any

INK, MUTED, FAINT = "#1f2933", "#616e7c", "#cbd2d9"
BLUE, PALE_BLUE, ORANGE = "#2f6fb0", "#b5d0ea", "#d9622b"
# Keeps Matplotlib from reading names as mathematics or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def require_matplotlib() -> None:
    """Raise an ImportError that says what to install if Matplotlib is missing."""
    try:
        import_module("matplotlib")
    except ImportError as error:
        raise ImportError(
            'Plots need Matplotlib. In the folder of torchml\'s source, run: pip install ".[plot]"'
        ) from error


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """Return `ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        if not hasattr(ax, "transAxes"):
            raise TypeError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}.")
        return ax
    require_matplotlib()
    pyplot = import_module("matplotlib.pyplot")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def tidy(ax: Any, grid: str) -> Any:
    """Hide the top and right borders, and draw a faint grid along the `grid` axis."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color=FAINT, linewidth=0.5, alpha=0.7)
    ax.set_axisbelow(True)
    return ax


def shorten(text: str, width: int) -> str:
    """Cut the middle out of long text: names tend to differ at their ends."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
