"""Predictions for a Dask collection, as Dask arrays."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from torchml._dask.partitions import Labels, Partitions, is_frame, known_lengths, split_features
from torchml._dask.tasks import map_lazily
from torchml._inputs import is_dask

Method = TypeVar("Method", bound=Callable[..., Any])


def lazy_for_dask(method: Method) -> Method:
    """Let a method of a model, whose result has a row for each row of X, take a Dask X."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *arguments, **options)
        name = method.__name__
        return predict_lazily(lambda rows, _: getattr(self, name)(rows, *arguments, **options), X)

    return cast(Method, dispatch)


def predict_lazily(predict: Callable[[Any, int], Any], X: Any) -> Any:
    """Apply `predict(partition, number)` lazily. It may return an array or a tuple of arrays."""
    blocks = split_features(X)
    # Predicting on an empty table checks the arguments now and reveals the output shapes.
    empty = predict(_no_rows(X), 0)
    results, lengths = map_lazily(predict, blocks, range(len(blocks))), known_lengths(X)
    if not isinstance(empty, tuple):
        return _as_array(results, lengths, empty)
    return tuple(
        _as_array([result[i] for result in results], lengths, part) for i, part in enumerate(empty)
    )


def predict_lazily_at(predict: Callable[[Any, Any], np.ndarray], X: Any, y: Any) -> Any:
    """Apply a function to each partition of X and the same rows of y."""
    split_features(X)  # refuses rows whose order may change, which a lazy result cannot follow
    empty, partitions = predict(_no_rows(X), 0.0), Partitions.align(X, y, None)
    results = map_lazily(partial(_at_targets, predict), partitions.X, partitions.labels)
    return _as_array(results, list(map(len, partitions.spans)), empty)


def _at_targets(predict: Callable[[Any, Any], np.ndarray], X: Any, labels: Labels) -> np.ndarray:
    return predict(X, labels.y)


def _no_rows(X: Any) -> Any:
    return X._meta if is_frame(X) else np.empty((0, X.shape[1]))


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
