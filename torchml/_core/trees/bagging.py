"""Grow many trees from one presort, each on its own draw of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from torchml._core.threads import Cancellation
from torchml._core.trees.grow import grow
from torchml._core.trees.nodes import Nodes
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._dask.tasks import dask_backend, map_on_cluster

# Trees are handed out in jobs of about this many cells, so that small ones are worth the trip.
CELLS_PER_JOB = 2**21


class Bagged(NamedTuple):
    """One tree or several, with the rows they drew and where the others fall."""

    nodes: Nodes
    members: np.ndarray  # the rows drawn, leaf by leaf
    counts: np.ndarray  # how often each was drawn
    outside: np.ndarray  # for each tree and each row not drawn, its leaf within that tree
    gains: np.ndarray  # of each feature: its share in each tree, summed

    @classmethod
    def join(cls, parts: Sequence["Bagged"]) -> "Bagged":
        nodes, members, counts, outside, gains = zip(*parts, strict=True)
        return cls(
            Nodes.join(list(nodes)),
            np.concatenate(members),
            np.concatenate(counts),
            np.concatenate(outside),
            np.sum(gains, axis=0),
        )


@dataclass(frozen=True)
class Bagging:
    """All that a thread or another machine needs to grow any tree of a forest."""

    sample: SortedRows
    rules: Rules
    seed: int
    draws: float | None  # per row, with replacement; None takes each row once
    eligible: np.ndarray  # the rows that may be drawn

    def grow_trees(self, indices: range, cancellation: Cancellation) -> list[Bagged]:
        return [self._grow_tree(index, cancellation) for index in indices]

    def _grow_tree(self, index: int, cancellation: Cancellation) -> Bagged:
        cancellation.poll()
        random = np.random.default_rng([self.seed, index])
        drawn = self.eligible
        if self.draws is not None:
            size = max(round(self.draws * len(drawn)), 1)
            drawn = drawn.take(random.integers(len(drawn), size=size))
        counts = np.bincount(drawn, minlength=self.sample.X.shape[0]).astype(np.int32)
        sample = self.sample.resample(counts)
        rules = self.rules.reweighed(sample.total_weight / self.sample.total_weight)
        nodes, loss = grow(sample, rules, int(random.integers(2**63)), cancellation.poll)
        absent = np.flatnonzero(counts == 0).astype(np.int32)
        outside = nodes.router.leaves(sample.X, nodes.roots, absent).ravel()
        gains = nodes.feature_gains(loss)
        # `replace` drops the router and links, which the whole forest builds again.
        return Bagged(
            replace(nodes),
            sample.rows,
            counts.take(sample.rows),
            outside,
            gains / (gains.sum() or 1),
        )


def grow_forest(
    bagging: Bagging, indices: range, n_threads: int, report: Callable[[int], object]
) -> list[Bagged]:
    """Grow these trees on threads, or on whatever joblib backend is configured.

    `report` is told how many more are done.
    """
    if cluster := dask_backend():
        n_threads = cluster.effective_n_jobs(-1) or 1
    cells = len(bagging.eligible) * len(bagging.sample.features)
    per_job = max(min(CELLS_PER_JOB // cells, len(indices) // (2 * n_threads)), 1)
    jobs = [indices[start : start + per_job] for start in range(0, len(indices), per_job)]
    trees: list[Bagged] = []
    with Cancellation() as cancellation:
        grow_trees = partial(bagging.grow_trees, cancellation=cancellation)
        if cluster:
            results = map_on_cluster(cluster, grow_trees, jobs)
        else:
            parallel = Parallel(n_threads, prefer="threads", return_as="generator", batch_size=1)
            results = parallel(map(delayed(grow_trees), jobs))
        for grown in results:
            trees += grown
            report(len(grown))
    return trees
