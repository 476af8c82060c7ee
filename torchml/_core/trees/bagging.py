"""Grow many trees from one presort, each on its own draw of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from torchml._core.jobs import count_workers, map_jobs
from torchml._core.threads import Cancellation
from torchml._core.trees.grow import grow
from torchml._core.trees.nodes import Nodes
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules

# Small trees are grouped into jobs of about this many cells, to spread the cost of dispatch.
CELLS_PER_JOB = 2**21


class Bagged(NamedTuple):
    """One tree or several, with the rows they drew and where the others fall."""

    nodes: Nodes
    members: np.ndarray  # the rows drawn, leaf by leaf
    counts: np.ndarray  # how often each was drawn
    out_of_bag: np.ndarray  # for each tree and each row not drawn, its leaf within that tree
    gains: np.ndarray  # of each feature: its share in each tree, summed

    @classmethod
    def join(cls, parts: Sequence["Bagged"]) -> "Bagged":
        nodes, members, counts, out_of_bag, gains = zip(*parts, strict=True)
        return cls(
            Nodes.join(list(nodes)),
            np.concatenate(members),
            np.concatenate(counts),
            np.concatenate(out_of_bag),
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
    clusters: np.ndarray | None = None  # of those rows, numbered from 0; each is drawn whole

    def grow_trees(self, indices: range, cancellation: Cancellation) -> list[Bagged]:
        return [self._grow_tree(index, cancellation) for index in indices]

    def _grow_tree(self, index: int, cancellation: Cancellation) -> Bagged:
        cancellation.poll()
        random = np.random.default_rng([self.seed, index])
        counts = self._draw_counts(random)
        sample = self.sample.resample(counts)
        rules = self.rules.reweighed(sample.total_weight / self.sample.total_weight)
        nodes, loss = grow(sample, rules, int(random.integers(2**63)), cancellation.poll)
        absent = np.flatnonzero(counts == 0).astype(np.int32)
        out_of_bag = nodes.router.leaves(sample.X, nodes.roots, absent).ravel()
        gains = nodes.feature_gains(loss)
        # `replace` drops the router and links, which the whole forest builds again.
        return Bagged(
            replace(nodes),
            sample.rows,
            counts.take(sample.rows),
            out_of_bag,
            gains / (gains.sum() or 1),
        )

    def _draw_counts(self, random: np.random.Generator) -> np.ndarray:
        """Return how often a tree draws each row of the table."""
        counts = np.zeros(self.sample.X.shape[0], np.int32)
        if self.draws is None:
            counts[self.eligible] = 1
            return counts
        n_units = len(self.eligible) if self.clusters is None else self.clusters.max() + 1
        drawn = random.integers(n_units, size=max(round(self.draws * n_units), 1))
        times = np.bincount(drawn, minlength=n_units)
        counts[self.eligible] = times if self.clusters is None else times.take(self.clusters)
        return counts


def grow_forest(
    bagging: Bagging,
    indices: range,
    n_threads: int,
    report: Callable[[int], object] = lambda _: None,
) -> list[Bagged]:
    """Grow these trees, and tell `report` whenever more are done."""
    cells = len(bagging.eligible) * len(bagging.sample.features)
    per_job = max(min(CELLS_PER_JOB // cells, len(indices) // (2 * count_workers(n_threads))), 1)
    jobs = [indices[start : start + per_job] for start in range(0, len(indices), per_job)]
    trees: list[Bagged] = []
    with Cancellation() as cancellation:
        grow_trees = partial(bagging.grow_trees, cancellation=cancellation)
        for grown in map_jobs(grow_trees, jobs, n_threads):
            trees += grown
            report(len(grown))
    return trees
