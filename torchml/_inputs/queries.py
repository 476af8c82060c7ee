"""Collect lazy frames, but only if every run of the query gives the same row order.

Rows are paired by position with the targets, or with columns that the user puts next to the
predictions. Those come from another run of the query, so the order must be repeatable.
"""

import re
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

# Steps of a Polars plan whose order depends on ties, on a seed or on the user's own code.
_DOUBTFUL_STEP = re.compile(
    r"SORT|JOIN|PYTHON|maintain_order: false|_udf"
    r"|\.(?:shuffle|sample|unique|value_counts|mode|rank|sort_by|top_k)"
)


def collect(query: nw.LazyFrame[Any], name: str) -> nw.DataFrame[Any]:
    """Run a query. Unless its plan guarantees the row order, run it again and compare the rows."""
    native = query.to_native()
    refuse_unordered(native, name)
    frame = query.collect()
    if query.implementation.is_polars() and not _DOUBTFUL_STEP.search(
        native.explain(optimized=False)
    ):
        return frame
    again = query.collect()
    if len(frame) != len(again) or not all(_are_equal(frame[c], again[c]) for c in frame.columns):
        raise _unordered(name, "gave other rows, or another order, when it was run again")
    return frame


def refuse_unordered(values: Any, name: str) -> None:
    """Refuse a Polars query for which Polars promises no order of rows."""
    if nw.dependencies.is_polars_lazyframe(values):
        # Only this private Polars API shows a join's maintain_order. If the API is ever removed,
        # `collect` still compares two runs.
        with suppress(AttributeError):
            if step := _unordered_step(values._ldf.visit()):
                raise _unordered(name, f"has a {step} without maintain_order, and no later sort")


def _unordered_step(plan: Any) -> str | None:
    """Name a step, at or before the plan's current one, whose row order is not guaranteed."""
    inputs = plan.get_inputs()
    try:
        node = plan.view_current_node()
    except NotImplementedError:  # a Python function
        node = None
    match type(node).__name__:
        case "Sort":
            return None
        case "GroupBy" if not node.maintain_order:
            return "group_by"
        case "Union" if not node.maintain_order:
            return "union"
        case "Distinct" if not node.options[2]:
            return "unique"
        case "Join":
            side = "left" if "asof" in str(node.options[0]).lower() else node.options[-1]
            if side == "none":
                return "join"
            inputs = [node.input_left if side.startswith("left") else node.input_right]
    for source in inputs:
        plan.set_node(source)
        if step := _unordered_step(plan):
            return step
    return None


def _are_equal(first: nw.Series[Any], second: nw.Series[Any]) -> bool:
    if not first.dtype.is_float():
        return first.dtype.is_nested() or first.to_list() == second.to_list()
    # Allow for rounding, since threads may add up the terms of a sum in a different order.
    a, b = first.to_numpy(), second.to_numpy()
    noise = np.finfo(a.dtype).eps ** 0.7 * np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=noise, equal_nan=True)


def _unordered(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{name} is a lazy frame that {cause}, so its rows cannot be paired with those of another "
        "run. Call collect() once, and take all the columns from the result."
    )
