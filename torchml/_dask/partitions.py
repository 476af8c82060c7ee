"""X, y and sample_weight as matching runs of rows, none of which is computed yet."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from torchml._dask.tasks import compute, map_lazily
from torchml._inputs import Target, as_numbers, check_sample_weight, check_targets
from torchml._inputs.arrays import as_array, check_matrix_shape, is_dask


class Labels(NamedTuple):
    """The checked targets and weights of one partition."""

    y: np.ndarray  # (rows, outputs)
    target: Target
    weights: np.ndarray | None

    def all_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights


class Partitions(NamedTuple):
    """The partitions that have rows: X and its `Labels`, both delayed, and their positions."""

    X: list[Any]
    labels: list[Any]
    spans: list[range]

    @classmethod
    def align(
        cls, X: Any, y: Any, sample_weight: Any, lengths: list[int] | None = None
    ) -> "Partitions":
        """Match rows by position, however each argument is divided. `lengths` are those of X."""
        if y is None:
            raise ValueError("This model requires y to be passed, but the target y is None.")
        blocks = split_features(X)
        given = [lengths or _lengths(X), _lengths(y), _lengths(sample_weight)]
        of_X, of_y, of_weights = compute(given)
        if not sum(of_X):
            raise ValueError("X has no rows.")
        spans = [span for span in _spans(of_X) if span]
        targets = _cut(y, "y", of_y, spans)
        weights = _cut(sample_weight, "sample_weight", of_weights, spans)
        filled = [block for block, length in zip(blocks, of_X, strict=True) if length]
        return cls(filled, map_lazily(_read_labels, targets, weights, spans), spans)


def is_frame(collection: Any) -> bool:
    return not hasattr(type(collection), "chunks")


def split_features(X: Any) -> list[Any]:
    """Return the delayed partitions of X, each with all of its columns."""
    blocks = _split(X, "X")
    if X.ndim != 2:
        check_matrix_shape(X._meta.shape if is_frame(X) else X.shape)
    return blocks


def known_lengths(collection: Any) -> list[Any]:
    """Return the number of rows in each partition, or NaN where it takes computing."""
    return [math.nan] * collection.npartitions if is_frame(collection) else [*collection.chunks[0]]


def require_weight(total: float) -> None:
    if not total:
        raise ValueError("sample_weight must not be zero for every row.")


def _split(collection: Any, name: str) -> list[Any]:
    if getattr(type(collection), "ndim", None) is None or collection.ndim == 0:
        raise TypeError(f"{name} must be a Dask array or frame with rows, got {collection!r}.")
    # Optimised apart, an X and a y from one shuffled frame could come in different orders.
    if is_frame(collection):
        return collection.to_delayed(optimize_graph=False)
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return whole_rows.to_delayed(optimize_graph=False).ravel().tolist()


def _lengths(values: Any) -> list[Any]:
    """Return the lengths of the partitions, delayed if need be; none for values in memory."""
    if not is_dask(values):
        return []
    blocks, lengths = _split(values, "y or sample_weight"), known_lengths(values)
    return map_lazily(_count_rows, blocks) if math.isnan(sum(lengths)) else lengths


def _count_rows(block: Any) -> int:
    return block.shape[0]


def _spans(lengths: Iterable[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _cut(values: Any, name: str, lengths: list[int], spans: list[range]) -> list[Any]:
    """Return the values of each span of rows."""
    if not is_dask(values):
        array = as_array(values, name)
        if array.ndim == 0:
            return [values] * len(spans)
        _check_length(name, len(array), spans)
        return [array[span.start : span.stop] for span in spans]
    _check_length(name, sum(lengths), spans)
    blocks, own = _split(values, name), _spans(lengths)
    starts = [span.start for span in own]
    pieces = []
    for span in spans:
        first, last = (bisect_right(starts, row) - 1 for row in (span[0], span[-1]))
        pieces.append([(blocks[i], starts[i]) for i in range(first, last + 1) if own[i]])
    return map_lazily(_join_pieces, pieces, spans, [name] * len(spans))


def _check_length(name: str, length: int, spans: list[range]) -> None:
    if length != spans[-1].stop:
        raise ValueError(f"{name} has {length} rows, but X has {spans[-1].stop}.")


def _join_pieces(pieces: list[tuple[Any, int]], span: range, name: str) -> np.ndarray:
    parts = [
        as_array(block, name)[max(span.start - start, 0) : span.stop - start]
        for block, start in pieces
    ]
    # A copy, since a view would keep the whole partition of a frame alive.
    return parts[0].copy() if len(parts) == 1 else np.ma.concatenate(parts)


def _read_labels(y: Any, weights: Any, span: range) -> Labels:
    try:
        targets, target = check_targets(y, len(span))
        if weights is not None:
            weights = as_numbers(weights, "sample_weight")
            # One partition may well have no weight at all.
            if weights.shape != (len(span),) or weights.any():
                weights = check_sample_weight(weights, len(span))
    except ValueError as error:
        raise ValueError(f"In the partition that starts at row {span.start}: {error}") from error
    return Labels(targets, target, weights)
