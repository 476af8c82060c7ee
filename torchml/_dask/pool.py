"""A bounded, uniform draw from the rows of all partitions."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torchml._dask.partitions import Labels, Partitions, require_weight
from torchml._dask.tasks import compute, map_lazily
from torchml._inputs import Features, Schema
from torchml._inputs.rows import as_rows, take_rows


class Pool(NamedTuple):
    """Encoded rows, in the order of their positions in the whole data."""

    X: Features
    labels: Labels
    positions: np.ndarray


def count_weighted(partitions: Partitions, weighted: bool) -> list[int]:
    """Return how many rows of each partition have any weight."""
    if not weighted:
        return [len(span) for span in partitions.spans]
    counts = compute(map_lazily(_count_weighted, partitions.labels))
    require_weight(sum(counts))
    return counts


def draw_pool(
    schema: Schema, partitions: Partitions, counts: list[int], size: int, seed: int
) -> Pool:
    """Take all rows if there are at most `size`, or else that many of those with weight.

    The draw is of positions in the whole, so it does not depend on where partitions end.
    """
    ranks: list[Any] = [None] * len(counts)
    if partitions.spans[-1].stop > size:
        random = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        drawn = np.sort(random.choice(sum(counts), min(size, sum(counts)), replace=False))
        starts = np.cumsum([0, *counts[:-1]])
        shares = np.split(drawn, np.searchsorted(drawn, starts[1:]))
        ranks = [share - start for share, start in zip(shares, starts, strict=True)]
    X, labels, positions = zip(
        *compute(map_lazily(partial(_take, schema), *partitions, ranks)), strict=True
    )
    y, targets, weights = zip(*labels, strict=True)
    return Pool(
        sparse.vstack(X, "csr") if sparse.issparse(X[0]) else np.concatenate(X),
        Labels(np.concatenate(y), targets[0], np.concatenate(weights)),
        np.concatenate(positions),
    )


def _count_weighted(labels: Labels) -> int:
    return int(np.count_nonzero(labels.all_weights()))


def _take(schema: Schema, X: Any, labels: Labels, span: range, ranks: np.ndarray | None) -> Pool:
    weights = labels.all_weights()
    rows = np.arange(len(span)) if ranks is None else np.flatnonzero(weights)[ranks]
    features = schema.encode(take_rows(as_rows(X, "X"), rows))
    return Pool(features, Labels(labels.y[rows], labels.target, weights[rows]), rows + span.start)
