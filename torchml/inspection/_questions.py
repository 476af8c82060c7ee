"""The quantities that can be explained, each computed with a model's public methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torchml._inputs import as_numbers, check_coverage, check_real
from torchml._io.state import Fitted
from torchml.model import Model


class Question(NamedTuple):
    title: str
    ask: Callable[[Any], Any]


def fit_of(model: Any) -> Fitted:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a torchml model, got {type(model).__name__}.")
    return model._require_fit()


def read_question(model: Model, quantile: float | None, coverage: float | None) -> Question:
    if quantile is not None and coverage is not None:
        raise ValueError("Give quantile or coverage, not both: each says what to explain.")
    if quantile is not None:
        level = check_real(quantile, "quantile", 0.0, 1.0, "neither")
        return Question(f"{level:g} quantile", lambda X: model.predict(X, level))
    if coverage is None:
        return Question("Prediction", model.predict)
    share = check_coverage(coverage)

    def width(X: Any) -> Any:
        low, high = model.predict_interval(X, share)
        if np.isinf(low).any() or np.isinf(high).any():
            raise ValueError(
                f"At coverage={share} some intervals are infinite, so their width has no "
                "explanation. Ask for less coverage, or fit on more rows."
            )
        return high - low

    return Question(f"Width of the {100 * share:g}% interval", width)


def by_output(answers: Any, fitted: Fitted, n_further_axes: int = 0) -> np.ndarray:
    """Return a model's answers as (rows, outputs, ...)."""
    found = as_numbers(answers, "The prediction").astype(np.float64, copy=False)
    found = found[:, None] if fitted.target.flat else found
    if found.ndim != 2 + n_further_axes:
        raise ValueError("The model must hold one task rather than a batch.")
    return found
