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
    """Write an ONNX file that answers as `model.predict(X, quantiles)` does, in float64.

    A model fitted on an array has one input, `X`. One fitted on a frame has an input of shape
    (rows,) named after each column: strings for categories, and float64 for numbers and for times
    in seconds. The output has the shape (rows, levels), or (rows, outputs, levels) for several
    targets.

    Parameters
    ----------
    model : DecisionTreeRegressor, GradientBoostingRegressor, Ridge or RidgeCV
        A fitted model. The file holds it as it is now, with all updates so far.
    path : str or path-like
        Where to write. If the export fails, a file that was there stays whole.
    quantiles : float or sequence of float, optional
        Levels strictly between 0 and 1, in the order of the output's last axis. Without any, that
        axis holds only the plain prediction.

    Raises
    ------
    TypeError
        For any other kind of model.
    ValueError
        If this fit cannot be exported exactly. The message says what can.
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
