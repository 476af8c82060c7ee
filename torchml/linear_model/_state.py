"""The state of a fitted linear model, and how it is saved and then checked on loading."""

from typing import Any, NamedTuple

import numpy as np

from torchml._core.saved import fetch, fetch_array
from torchml._core.validation.novelty import Novelty
from torchml._inputs import Schema, Target, check_integer
from torchml._io.state import Fitted, fetch_tensor
from torchml._torch.outputs import to_numpy
from torchml.linear_model._data import design_width, indicator_counts
from torchml.linear_model._errors.held_out import HeldOutErrors
from torchml.linear_model._solvers.summary import Mean, Summary
from torchml.linear_model._stream import Stream


class LinearState(NamedTuple):
    """Everything that a fit stores, except the buffer `weight`."""

    exact: np.ndarray  # `weight` before rounding, shape (..., has_intercept + d, outputs)
    has_intercept: bool
    from_tensor: bool
    errors: HeldOutErrors
    categories: Novelty | None  # which categories occurred; None if X has no categorical column
    stream: Stream | None = None
    streaming: bool = False  # Only a model that partial_fit made is saved with its summary.
    selection: dict[str, np.ndarray] | None = None  # RidgeCV's "alpha" and "score"


def export_state(state: LinearState) -> dict[str, Any]:
    return {
        **{name: getattr(state, name) for name in ("exact", "has_intercept", "from_tensor")},
        "errors": state.errors.export(),
        "categories": state.categories and state.categories.export(),
        "stream": _export_stream(state.stream) if state.streaming and state.stream else None,
        "selection": state.selection,
    }


def restore_state(saved: dict[str, Any], schema: Schema, target: Target) -> Fitted[LinearState]:
    has_intercept, from_tensor = (fetch(saved, n, bool) for n in ("has_intercept", "from_tensor"))
    tasks, outputs = fetch(saved, "exact", np.ndarray).shape[:-2], target.n_outputs
    width = design_width(schema)
    exact = fetch_array(saved, "exact", np.float64, (*tasks, has_intercept + width, outputs))
    weight = fetch_tensor(saved, "weight", exact.shape[:-1] if target.flat else exact.shape)
    errors = HeldOutErrors.restore(saved["errors"], tasks, outputs)
    categories, stream, selection = saved["categories"], saved["stream"], saved["selection"]
    if categories is not None:
        categories = Novelty.restore(categories, indicator_counts(schema))
    if stream is not None:
        summary = _restore_summary(stream, tasks, width, outputs, has_intercept)
        stream = Stream(summary, check_integer(stream["n_rows"], "n_rows", 1), None, errors)
    if selection is not None:
        selection = {name: fetch(selection, name, np.ndarray) for name in ("alpha", "score")}
    state = LinearState(
        exact, has_intercept, from_tensor, errors, categories, stream, stream is not None, selection
    )
    return Fitted(schema, target, state, buffers={"weight": weight})


def _export_stream(stream: Stream) -> dict[str, Any]:
    summary = stream.summary.without_rows()
    arrays = {
        "left": summary.left,
        "right": summary.right,
        "total": summary.total,
        **dict(zip(("x_origin", "x_offset"), summary.x_mean, strict=True)),
        **dict(zip(("y_origin", "y_offset"), summary.y_mean, strict=True)),
    }
    arrays = {name: to_numpy(array) for name, array in arrays.items()}
    return {**arrays, "squared": summary.squared, "n_rows": stream.n_rows}


def _restore_summary(
    saved: dict[str, Any], tasks: tuple[int, ...], width: int, outputs: int, centred: bool
) -> Summary:
    def floats(name: str, *shape: int | None) -> np.ndarray:
        return fetch_array(saved, name, np.float64, (*tasks, *shape))

    squared = fetch(saved, "squared", bool)
    left = floats("left", width if squared else None, width)
    return Summary(
        left,
        floats("right", left.shape[-2], outputs),
        squared,
        centred,
        floats("total", 1, 1),
        Mean(floats("x_origin", 1, width), floats("x_offset", 1, width)),
        Mean(floats("y_origin", 1, outputs), floats("y_offset", 1, outputs)),
    )
