"""The export of a model to ONNX."""

import json
import os
from typing import Any

import numpy as np

from torchml._inputs import check_levels
from torchml._io.files import write_atomically
from torchml.ensemble import GradientBoostingRegressor
from torchml.export._models import Answers, LinearAnswers, TreeAnswers
from torchml.linear_model import Ridge, RidgeCV
from torchml.model import Model
from torchml.tree import DecisionTreeRegressor


def to_onnx(model: Model, path: str | os.PathLike[str], quantiles: Any = None) -> None:
    """Write an ONNX file that computes `model.predict(X, quantiles)` in float64.

    A model fitted on an array has one input, named `X`. A model fitted on a data frame has one
    input of shape (rows,) per column, named after that column. Categories are passed as strings,
    numbers as float64, and times as float64 seconds. The output has the shape (rows, levels), or
    (rows, outputs, levels) for several targets.

    Parameters
    ----------
    model : DecisionTreeRegressor, GradientBoostingRegressor, Ridge or RidgeCV
        A fitted model. The file holds its current state, including the effect of `update` calls.
    path : str or path-like
        Where to write. If the export fails, an existing file at this path is left unchanged.
    quantiles : float or sequence of float, optional
        Levels strictly between 0 and 1, in the order of the output's last axis. By default, that
        axis has length 1 and holds what `predict(X)` returns.

    Raises
    ------
    TypeError
        For any other kind of model.
    ValueError
        If this fitted model cannot be exported exactly. The message suggests an alternative.
    """
    try:
        from torchml.export._proto import serialise
    except ImportError as error:
        raise ImportError(
            "Exporting needs the onnx package. In the folder of torchml's source, run: "
            'pip install ".[onnx]"'
        ) from error
    answers = _answers_of(model)
    levels = None if quantiles is None else check_levels(quantiles)[0]
    found = answers.predict(None if levels is None else np.array(levels))
    result = found[:, 0] if found.shape[1] == 1 else found
    contents = serialise(result, "prediction", {"quantiles": json.dumps(levels)})
    write_atomically(memoryview(contents), path)


def _answers_of(model: Any) -> Answers:
    if isinstance(model, DecisionTreeRegressor | GradientBoostingRegressor):
        return TreeAnswers(model._require_fit())
    if isinstance(model, Ridge | RidgeCV):
        return LinearAnswers(model._require_fit())
    raise TypeError(
        f"{type(model).__name__} cannot be exported to ONNX. GradientBoostingRegressor can, with "
        "calibrated quantiles at any level, and so can DecisionTreeRegressor, Ridge and RidgeCV."
    )
