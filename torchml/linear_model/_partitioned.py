"""Summarise each partition of Dask data on its own worker, and merge the summaries."""

from functools import partial
from typing import Any

from torchml._dask.partitions import Labels, require_weight
from torchml._dask.survey import read_partitions
from torchml._dask.tasks import compute, map_lazily, merge_lazily
from torchml._inputs import Schema
from torchml.linear_model._base import naming_columns
from torchml.linear_model._data import Data, read_training
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._stream import Stream

# A `Data` that keeps its shapes and dtypes but holds no rows, and the stream that summarises the
# rows.
Part = tuple[Data, Stream]


def stream_partitions(X: Any, y: Any, sample_weight: Any, time: Any, fit_intercept: bool) -> Part:
    schema, partitions = read_partitions(X, y, sample_weight)
    parts = map_lazily(partial(_read, schema, time, fit_intercept), *partitions)
    whole = compute(merge_lazily(_merge, parts))
    require_weight(whole is not None)
    return whole


def _read(
    schema: Schema, time: Any, fit_intercept: bool, X: Any, labels: Labels, span: range
) -> Part | None:
    if labels.weights is not None and not labels.weights.any():
        return None
    data = read_training(X, labels.y, labels.weights, time, schema)
    with naming_columns(schema):
        stream = Stream.of(data.rows, fit_intercept, span.start)
    no_rows = Rows(data.rows.X[:0].copy(), data.rows.y[:0].copy())
    return data._replace(target=labels.target, rows=no_rows), stream


def _merge(first: Part | None, second: Part | None) -> Part | None:
    if first is None or second is None:
        return first or second
    data = first[0].including(second[0].ends, second[0].categories).until(second[0].time)
    return data, first[1].merge(second[1])
