"""What a linear fit leaves behind, and how that is saved and checked when loaded."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchml._core.saved import fetch, fetch_array, fetch_within
from torchml._inputs import Schema, Target, check_integer
from torchml._io.state import Fitted, fetch_tensor
from torchml.linear_model._algebra import Array, beside, to_numpy
from torchml.linear_model._data import design_width
from torchml.linear_model._residuals import Residuals
from torchml.linear_model._rows import Rows
from torchml.linear_model._sample import Sample, Tally
from torchml.linear_model._solve import Digest
from torchml.linear_model._summary import Mean, Summary


class LinearState(NamedTuple):
    """The fit beside the buffer `weight`."""

    exact: np.ndarray  # `weight` before rounding, shape (..., has_intercept + d, outputs)
    has_intercept: bool
    from_tensor: bool
    residuals: Residuals
    digest: Digest | None = None
    streaming: bool = False  # Only a model that partial_fit made is saved with its digest.
    selection: dict[str, np.ndarray] | None = None  # RidgeCV's "alpha" and "score"


def export_state(state: LinearState) -> dict[str, Any]:
    saved = {**state._asdict(), "residuals": state.residuals.values, "digest": None}
    weights = state.residuals.weights
    saved["residual_weights"] = None if (weights == 1).all() else weights
    if state.streaming and state.digest is not None:
        saved["digest"] = _export_digest(state.digest)
    return saved


def restore_state(saved: dict[str, Any], schema: Schema, target: Target) -> Fitted[LinearState]:
    flags = {
        name: fetch(saved, name, bool) for name in ("has_intercept", "from_tensor", "streaming")
    }
    tasks, outputs = fetch(saved, "exact", np.ndarray).shape[:-2], target.n_outputs
    width = design_width(schema)
    exact = _floats(saved, "exact", *tasks, flags["has_intercept"] + width, outputs)
    weight = fetch_tensor(saved, "weight", exact.shape[:-1] if target.flat else exact.shape)
    errors = _floats(saved, "residuals", *tasks, None, outputs)
    check_integer(errors.shape[-2], "the number of residuals", 1)
    weights = np.ones((*errors.shape[:-1], 1))
    if saved["residual_weights"] is not None:
        weights = fetch_within(saved, "residual_weights", weights.shape, 0, np.finfo(float).max)
    digest, selection = saved["digest"], saved["selection"]
    if digest is not None:
        digest = _restore_digest(digest, tasks, width, outputs, flags["has_intercept"])
    if selection is not None:
        selection = {name: fetch(selection, name, np.ndarray) for name in ("alpha", "score")}
    residuals = Residuals(errors, weights)
    state = LinearState(exact, residuals=residuals, digest=digest, selection=selection, **flags)
    return Fitted(schema, target, state, buffers={"weight": weight})


def moved_beside(other: Array, digest: Digest) -> Digest:
    """Return the digest in the library and on the device of `other`."""

    def move(item: Any) -> Any:
        if isinstance(item, tuple):
            return type(item)(*map(move, item))
        return beside(other, item) if isinstance(item, np.ndarray | torch.Tensor) else item

    sample = digest.sample
    sample = sample._replace(rows=move(sample.rows), positions=move(sample.positions))
    return Digest(move(digest.summary), sample)


def _export_digest(digest: Digest) -> dict[str, Any]:
    summary, sample = digest
    arrays = {
        "left": summary.left,
        "right": summary.right,
        "total": summary.total,
        **dict(zip(("x_origin", "x_offset"), summary.x_mean, strict=True)),
        **dict(zip(("y_origin", "y_offset"), summary.y_mean, strict=True)),
        "X": sample.rows.X,
        "y": sample.rows.y,
        "weights": sample.rows.all_weights(),
        "positions": sample.positions,
        "priorities": sample.priorities,
    }
    return {
        **{name: to_numpy(array) for name, array in arrays.items()},
        "squared": summary.squared,
        "count": sample.n_rows,
        "tally": sample.tally and sample.tally._asdict(),
    }


def _restore_digest(
    saved: dict[str, Any], tasks: tuple[int, ...], width: int, outputs: int, centred: bool
) -> Digest:
    def floats(name: str, *shape: int | None) -> np.ndarray:
        return _floats(saved, name, *tasks, *shape)

    squared, count = fetch(saved, "squared", bool), fetch(saved, "count", int)
    left, X = floats("left", width if squared else None, width), floats("X", None, width)
    summary = Summary(
        left,
        floats("right", left.shape[-2], outputs),
        squared,
        centred,
        floats("total", 1, 1),
        Mean(floats("x_origin", 1, width), floats("x_offset", 1, width)),
        Mean(floats("y_origin", 1, outputs), floats("y_offset", 1, outputs)),
    )
    size, tally = X.shape[-2], saved["tally"]
    if tally is not None:
        tally = Tally(*(_floats(tally, name, *tasks, count) for name in Tally._fields))
    rows = Rows(X, floats("y", size, outputs), floats("weights", size, 1))
    positions = fetch_array(saved, "positions", np.int64, (*tasks, size, 1))
    return Digest(summary, Sample(rows, positions, floats("priorities", size), count, tally))


def _floats(saved: dict[str, Any], name: str, *shape: int | None) -> np.ndarray:
    return fetch_array(saved, name, np.float64, shape)
