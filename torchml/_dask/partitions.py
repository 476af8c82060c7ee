"""Split X, y and sample_weight into matching ranges of rows, without loading them."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from torchml._dask.outlines import Outline, outline, refuse_reordered
from torchml._dask.shuffles import find_shuffles, require_repeatable
from torchml._dask.tasks import compute, map_lazily
from torchml._inputs import Target, as_numbers, check_sample_weight, check_targets
from torchml._inputs.alignment import pandas_index
from torchml._inputs.arrays import as_array, check_matrix_shape, is_dask, is_xarray
from torchml._inputs.targets import as_dense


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
        cls, X: Any, y: Any, sample_weight: Any, outlines: list[Outline] | None = None
    ) -> "Partitions":
        """Match rows by position, however each argument is divided. `outlines` are those of X.

        If X and y come from the same shuffle, their rows match only within a single computation.
        """
        if y is None:
            raise ValueError("This model requires y to be passed, but the target y is None.")
        given = {"X": X, "y": y, "sample_weight": sample_weight}
        blocks = {"X": split_table(X)}
        for name in ("y", "sample_weight"):
            if is_dask(given[name]):
                blocks[name] = _split(given[name], name)
            elif pandas_index(given[name]) is None:
                array = as_dense(given[name], name)
                given[name] = array if array.ndim else given[name]
        share_a_shuffle = _check_shuffles(given, blocks)
        known = {"X": outlines} if outlines else {}
        found = compute({n: known.get(n) or _outlines(v, blocks.get(n)) for n, v in given.items()})
        lengths = {name: [part.n_rows for part in parts] for name, parts in found.items()}
        if not sum(lengths["X"]):
            raise ValueError("X has no rows.")
        spans = [span for span in _spans(lengths["X"]) if span]
        targets, weights = (
            _cut(given[name], name, blocks.get(name), lengths[name], spans)
            for name in ("y", "sample_weight")
        )
        if not share_a_shuffle:
            refuse_reordered(found)
        filled = [block for block, length in zip(blocks["X"], lengths["X"], strict=True) if length]
        return cls(filled, map_lazily(_read_labels, targets, weights, spans), spans)


def is_frame(collection: Any) -> bool:
    return not hasattr(type(collection), "chunks")


def split_features(X: Any) -> list[Any]:
    """Return the partitions of X for a lazy prediction, whose row order must be repeatable."""
    blocks = split_table(X)
    require_repeatable(X, find_shuffles(X, blocks), "X")
    return blocks


def split_table(X: Any) -> list[Any]:
    """Return the delayed partitions of X, each with all of its columns."""
    blocks = _split(X, "X")
    if X.ndim != 2:
        check_matrix_shape(X._meta.shape if is_frame(X) else X.shape)
    return blocks


def known_lengths(collection: Any) -> list[Any]:
    """Return the number of rows in each partition, or NaN where Dask does not know it yet."""
    return [math.nan] * collection.npartitions if is_frame(collection) else [*collection.chunks[0]]


def require_weight(total: float) -> None:
    if not total:
        raise ValueError("sample_weight must not be zero for every row.")


def _split(collection: Any, name: str) -> list[Any]:
    if getattr(type(collection), "ndim", None) is None or collection.ndim == 0:
        raise TypeError(f"{name} must be a Dask array or frame with rows, got {collection!r}.")
    # If their graphs were optimised separately, an X and a y from one shuffled frame could come in
    # different orders.
    if is_frame(collection):
        return collection.to_delayed(optimize_graph=False)
    array = collection.data if is_xarray(collection) else collection
    whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    return whole_rows.to_delayed(optimize_graph=False).ravel().tolist()


def _check_shuffles(given: dict[str, Any], blocks: dict[str, list[Any]]) -> bool:
    """Return whether all arguments share a shuffle. If not, require a repeatable order of each."""
    shuffles = {name: find_shuffles(given[name], parts) for name, parts in blocks.items()}
    in_memory = any(np.ndim(values) for name, values in given.items() if name not in blocks)
    if not in_memory and len(set(shuffles.values())) == 1:
        return bool(shuffles["X"])
    for name, steps in shuffles.items():
        require_repeatable(given[name], steps, name)
    return False


def _outlines(values: Any, blocks: list[Any] | None) -> list[Any]:
    """Return each partition's outline, perhaps delayed. Data in memory is one partition."""
    if blocks is None:
        return [outline(values)] if np.ndim(values) else []
    lengths = known_lengths(values)
    return map_lazily(outline, blocks) if math.isnan(sum(lengths)) else list(map(Outline, lengths))


def _spans(lengths: Iterable[int]) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _cut(
    values: Any, name: str, blocks: list[Any] | None, lengths: list[int], spans: list[range]
) -> list[Any]:
    """Return the values of each span of rows."""
    if not lengths:
        return [values] * len(spans)
    if sum(lengths) != spans[-1].stop:
        raise ValueError(f"{name} has {sum(lengths)} rows, but X has {spans[-1].stop}.")
    if blocks is None:
        array = as_array(values, name)
        return [array[span.start : span.stop] for span in spans]
    own = _spans(lengths)
    starts = [span.start for span in own]
    pieces = []
    for span in spans:
        first, last = (bisect_right(starts, row) - 1 for row in (span[0], span[-1]))
        pieces.append([(blocks[i], starts[i]) for i in range(first, last + 1) if own[i]])
    return map_lazily(_join_pieces, pieces, spans, [name] * len(spans))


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
