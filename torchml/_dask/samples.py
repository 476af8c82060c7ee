"""Deal rows from all partitions into samples: one for the client, and the rest for the workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torchml._core.samples import Sample, Samples
from torchml._dask.partitions import Labels, Partitions, require_weight
from torchml._dask.tasks import compute, map_lazily, persist
from torchml._inputs import Schema, Target
from torchml._inputs.rows import as_rows, take_rows

CLIENT_ROWS = 100_000


class Dealt(NamedTuple):
    own: Sample  # the client's
    target: Target
    others: Samples | None


def count_weighted(partitions: Partitions, weighted: bool) -> list[int]:
    """Return how many rows of each partition have any weight."""
    if not weighted:
        return [len(span) for span in partitions.spans]
    counts = compute(map_lazily(_count_weighted, partitions.labels))
    require_weight(sum(counts))
    return counts


def deal(
    schema: Schema, partitions: Partitions, counts: list[int], size: int, most: int, seed: int
) -> Dealt:
    """Draw up to `most` samples of at least about `size` rows, besides the client's.

    If there are too few rows for that, the client gets them all. If `most` is 0, only the client
    gets a sample, of about `size` rows.
    """
    n_rows, n_own = sum(counts), CLIENT_ROWS if most else size
    if partitions.spans[-1].stop < n_own + size:
        edges = None
    elif n_rows < n_own + size:
        edges = np.ones(1)
    else:
        n_dealt = min(n_rows - n_own, most * size)
        edges = (n_own + np.linspace(0, n_dealt, n_dealt // size + 1)) / n_rows
    starts, n_samples = np.cumsum([0, *counts[:-1]]).tolist(), 1 if edges is None else len(edges)
    hands = map_lazily(partial(_deal_partition, schema, edges, seed), *partitions, starts)
    # All samples are drawn in one computation, because a second one might see a shuffled frame in
    # another order.
    target, own, *others = persist(
        [partitions.labels[0].target, *([hand[i] for hand in hands] for i in range(n_samples))]
    )
    own, target = compute([own, target])
    if not others:
        return Dealt(_join(own), target, None)
    samples = Samples(len(others), n_dealt // len(others), partial(_map_samples, others))
    return Dealt(_join(own), target, samples)


def _count_weighted(labels: Labels) -> int:
    return int(np.count_nonzero(labels.all_weights()))


def _deal_partition(
    schema: Schema,
    edges: np.ndarray | None,
    seed: int,
    X: Any,
    labels: Labels,
    span: range,
    start: int,
) -> list[Sample]:
    """Assign each row of nonzero weight to a sample, by a uniform draw binned at `edges`.

    If `edges` is None, all rows go to one sample. `start` counts the weighted rows in earlier
    partitions. The random stream skips that many draws, so the samples do not depend on where
    partitions end.
    """
    weights, chosen = labels.all_weights(), [np.arange(len(span))]
    if edges is not None:
        rows, stream = np.flatnonzero(weights), np.random.PCG64([seed, 2**34]).advance(start)
        lots = edges.searchsorted(np.random.Generator(stream).random(len(rows)))
        chosen = [rows[lots == lot] for lot in range(len(edges))]
    taken = np.concatenate(chosen)
    features = schema.encode(take_rows(as_rows(X, "X"), taken))
    places = np.split(np.arange(len(taken)), np.cumsum(list(map(len, chosen[:-1]))).astype(int))
    return [
        Sample(features[own], labels.y[rows], weights[rows], rows + span.start)
        for own, rows in zip(places, chosen, strict=True)
    ]


def _map_samples(
    pieces: list[list[Any]], job: Callable[[int, Sample], Any], numbers: Sequence[int]
) -> list[Any]:
    return compute(map_lazily(partial(_run, job), numbers, [pieces[i] for i in numbers]))


def _run(job: Callable[[int, Sample], Any], number: int, pieces: list[Sample]) -> Any:
    return job(number, _join(pieces))


def _join(pieces: list[Sample]) -> Sample:
    X, *others = zip(*pieces, strict=True)
    joined = sparse.vstack(X, "csr") if sparse.issparse(X[0]) else np.concatenate(X)
    return Sample(joined, *map(np.concatenate, others))
