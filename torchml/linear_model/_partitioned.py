"""Digest Dask data where its partitions are."""

from functools import partial
from typing import Any, NamedTuple

from torchml._dask.partitions import Labels, require_weight
from torchml._dask.survey import read_partitions
from torchml._dask.tasks import compute, map_lazily, merge_lazily
from torchml._inputs import Schema
from torchml.linear_model._base import naming_columns
from torchml.linear_model._data import Data, read_training
from torchml.linear_model._rows import Rows
from torchml.linear_model._solve import Digest, digest_rows


class Digested(NamedTuple):
    outline: Data  # with the shapes and dtypes of the data, but none of its rows
    digest: Digest


def digest_partitions(X: Any, y: Any, sample_weight: Any, fit_intercept: bool) -> Digested:
    schema, partitions = read_partitions(X, y, sample_weight)
    parts = map_lazily(partial(_digest, schema, fit_intercept), *partitions)
    whole = compute(merge_lazily(_merge, parts))
    require_weight(whole is not None)
    return whole


def _digest(
    schema: Schema, fit_intercept: bool, X: Any, labels: Labels, span: range
) -> Digested | None:
    if labels.weights is not None and not labels.weights.any():
        return None
    rows = read_training(X, labels.y, labels.weights, schema).rows
    with naming_columns(schema):
        digest = digest_rows(rows, fit_intercept, seed=span.start)
    return Digested(Data(schema, labels.target, Rows(rows.X[:0].copy(), rows.y[:0].copy())), digest)


def _merge(first: Digested | None, second: Digested | None) -> Digested | None:
    if first is None or second is None:
        return first or second
    return first._replace(digest=first.digest.merge(second.digest))
