"""Predictions for a Dask collection, as Dask arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchml._dask.partitions import is_frame, known_lengths, split_features
from torchml._dask.tasks import map_lazily


def predict_lazily(predict: Callable[[Any], Any], X: Any) -> Any:
    """Apply a function of rows, which returns an array or a tuple of them, to each partition."""
    blocks = split_features(X)
    # No rows are enough to check the arguments now, and to learn the shapes.
    empty = predict(X._meta if is_frame(X) else np.empty((0, X.shape[1])))
    results, lengths = map_lazily(predict, blocks), known_lengths(X)
    if not isinstance(empty, tuple):
        return _as_array(results, lengths, empty)
    return tuple(
        _as_array([result[i] for result in results], lengths, part) for i, part in enumerate(empty)
    )


def _as_array(results: list[Any], lengths: list[Any], empty: np.ndarray) -> Any:
    import dask.array as da

    if len(empty):
        raise ValueError("X cannot be a Dask collection: the model was fitted on a batch of tasks.")
    return da.concatenate(
        [
            da.from_delayed(result, (length, *empty.shape[1:]), meta=empty)
            for result, length in zip(results, lengths, strict=True)
        ]
    )
