"""Boost one model per fold, in parallel, until the held-out loss stops improving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from torchml._core.boosting.folds import CrossFold
from torchml._core.boosting.sums import TreeSum
from torchml._core.threads import Cancellation, thread_map
from torchml._core.trees.grow import grow
from torchml._core.trees.kernels import criterion
from torchml._core.trees.nodes import Nodes
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._core.validation.folds import MOST_HELD_OUT, at_most

ROUNDS_AT_ONCE = 12  # between checks of the held-out loss
TREES_AT_ONCE = 4
UNCLIPPED_SHARE = 0.9  # this share of held-out residuals lies in the quadratic part of Huber's loss
PRIOR_ROWS = 1.0
LEAST_GAIN = 0.002  # as a share of the loss, over the rounds of patience
FREE_STEPS = 1.8  # rounds times learning rate; this leaves about a sixth of the effect unfitted
USUAL_SHARE, MOST_DRAWS = 0.7, 100_000  # of the rows, for one tree
USUAL_LEAF = 50  # rows per leaf of a balanced tree, or the square root of the row count if less
FEWEST_FOR_THREADS = 20_000  # rows of one tree
FEWEST_CELLS = 10_000  # a smaller round is mostly Python, in which threads wait for each other
_ROOT = np.zeros(1, np.int32)


@dataclass(frozen=True)
class Schedule:
    """The settings of boosting. A depth or row share of None is chosen from the number of rows."""

    most_rounds: int
    learning_rate: float = 0.1
    max_depth: int | None = None
    min_leaf: int = 5
    row_share: float | None = None
    patience: int | None = 20  # rounds; None never stops early
    # Trees cycle through these. Exact thresholds fit steps, and random ones fit smooth slopes.
    random_thresholds: tuple[bool, ...] = (False, True)
    rows_boosted: int = 150_000  # summed over the folds; a table with more rows has only one fold

    def share_of(self, n_rows: int) -> float:
        return self.row_share or min(USUAL_SHARE, MOST_DRAWS / n_rows)

    def rules(self, sample: SortedRows) -> list[Rules]:
        n_drawn = max(self.share_of(len(sample.rows)) * len(sample.rows), 1)
        depth = self.max_depth or round(np.log2(max(n_drawn / USUAL_LEAF, n_drawn**0.5, 4)))
        # Under constraints all features are tried, since a constrained split that was made in place
        # of a better one could never be undone.
        share = 1.0 if sample.features["direction"].any() else 0.5
        return [
            replace(
                Rules.of(sample, None, self.min_leaf, 1.0 if is_random else share, is_random),
                max_depth=depth,
                ranked=False,
            )
            for is_random in self.random_thresholds
        ]

    def free_rounds(self, sample: SortedRows) -> int:
        """Return how many rounds come before the first split on a constrained feature.

        No later tree can undo such a split. Until the unconstrained features are fitted, their
        effects act as noise, and the constraint would keep only the noise that goes its way.
        """
        is_free = sample.features["direction"] == 0
        if is_free.all() or not is_free.any():
            return 0
        return round(min(FREE_STEPS / self.learning_rate, self.most_rounds // 4))

    def has_stalled(self, gains: np.ndarray) -> bool:
        """Whether the last rounds added almost nothing to these cumulative gains.

        A long fit improves slowly, so its patience grows with the number of rounds.
        """
        if self.patience is None or len(gains) <= (wait := max(self.patience, len(gains) // 5)):
            return False
        return bool(gains[-wait:].max() - gains[:-wait].max() < LEAST_GAIN)


class Boosted(NamedTuple):
    sums: list[TreeSum]  # one for each fold; none if no round gained
    held_out: np.ndarray  # each row's held-out prediction; 0 if it is in no fold
    gains: np.ndarray  # of each feature, on held-out rows
    n_rounds: int


class _Round(NamedTuple):
    nodes: Nodes
    steps: np.ndarray  # of each leaf, as are the next two
    weights: np.ndarray
    pulls: np.ndarray  # the negative gradients of the held-out rows


class _Member:
    """The boosted model that leaves out one fold, while it is being fitted."""

    def __init__(
        self,
        sample: SortedRows,
        y: np.ndarray,
        fold: CrossFold,
        judges: np.ndarray,
        schedule: Schedule,
        random: np.random.Generator,
    ) -> None:
        counts = np.zeros(len(y), np.int32)
        counts[fold.fitted] = 1
        self.sample, self.schedule, self.random = sample.resample(counts), schedule, random
        weights = np.ones(len(y)) if sample.weights is None else sample.weights
        self.weights, self.shares = weights * counts, weights[judges]
        self.residuals, self.judges = y.copy(), judges.astype(np.int32)
        self.rules, directions = schedule.rules(self.sample), sample.features["direction"]
        self.directions = directions if directions.any() else None
        self.row_share = schedule.share_of(len(fold.fitted))
        self.n_free = schedule.free_rounds(sample)
        self.rounds: list[_Round] = []

    def advance(
        self, count: int, limit: float, batch: int, n_threads: int, cancellation: Cancellation
    ) -> list[float]:
        """Add `count` trees, and return the gain of each on the held-out rows.

        The trees of a batch choose their splits in parallel, from the same residuals. Their leaf
        values are then fitted in turn, each to the residuals that the tree before it left.
        """
        seeds = enumerate(self.random.integers(2**63, size=count).tolist(), len(self.rounds))
        is_large = self.row_share * len(self.sample.rows) >= FEWEST_FOR_THREADS
        threads_each = max(n_threads // batch, 1) if is_large else 1
        split = partial(self._split, limit=limit, n_threads=threads_each, poll=cancellation.poll)
        gains = []
        while jobs := list(islice(seeds, batch)):
            gains += [self._step(*tree, limit) for tree in thread_map(split, jobs, n_threads)]
        return gains

    def _split(
        self, job: tuple[int, int], limit: float, n_threads: int, poll: Callable[[], None]
    ) -> tuple[Nodes, np.ndarray]:
        """Grow the tree with this number and seed. Return it, and every row's leaf."""
        poll()
        sample, (number, seed) = self.sample, job
        routes, rows, pulls = criterion.draw_rows(
            sample.rows, self.residuals, limit, self.row_share, seed
        )
        weights = None if sample.weights is None else self.weights.take(rows)
        drawn = sample.select(routes, rows, pulls, weights)
        rules = self.rules[number % len(self.rules)]
        # Leaf values are clipped below a constrained split, so every second tree has no such
        # splits.
        if number < self.n_free or (self.n_free and number % 2):
            rules = replace(rules, free_only=True)
        nodes, _ = grow(drawn, rules, seed, poll, n_threads)
        return nodes, nodes.router.leaves(sample.X, _ROOT).ravel()

    def _step(self, nodes: Nodes, leaves: np.ndarray, limit: float) -> float:
        steps, weights = criterion.leaf_steps(
            leaves, self.residuals, self.weights, limit, PRIOR_ROWS, len(nodes)
        )
        if self.directions is not None:
            steps = nodes.constrain(steps, nodes.add_up(weights), self.directions)
        steps *= self.schedule.learning_rate
        pulls = criterion.take_steps(leaves, steps, self.residuals, self.judges, self.shares, limit)
        # `replace` drops the router and links.
        self.rounds.append(_Round(replace(nodes), steps, weights, pulls))
        return (steps * pulls).sum()

    def finish(self, n_rounds: int) -> tuple[TreeSum, np.ndarray]:
        """Return the sum of the first trees, and each feature's gain on the held-out rows.

        A split moves a row from the parent's value to the child's. Its gain is that change times
        the row's negative gradient.
        """
        trees, *arrays = zip(*self.rounds[:n_rounds], strict=True)
        nodes, (steps, weights, pulls) = Nodes.join(list(trees)), map(np.concatenate, arrays)
        typical = nodes.add_up(steps * weights) / nodes.add_up(weights)
        child = np.flatnonzero(nodes.parent >= 0)
        parent = nodes.parent[child]
        gains = (typical[child] - typical[parent]) * nodes.add_up(pulls)[child]
        by_feature = np.bincount(nodes.feature[parent], gains, len(nodes.is_category))
        return TreeSum(nodes, steps), by_feature.astype(float)  # integers, if nothing split


def boost(
    sample: SortedRows,
    y: np.ndarray,
    folds: Sequence[CrossFold],
    schedule: Schedule,
    random: np.random.Generator,
    n_threads: int,
    report: Callable[[int], object],
) -> Boosted:
    """Fit targets that are measured from a first guess, under Huber's loss.

    The sample lists all the rows in their own order, with weights that are 1 on average.
    """
    nothing = Boosted([], np.zeros(len(y)), np.zeros(len(sample.features)), 0)
    if not folds or not y.any():
        return nothing
    # Scaling by a power of two is exact, and keeps the squares of typical residuals in range.
    unit = float(np.ldexp(1.0, max(np.frexp(_limit_for(y))[1], -1000)))
    y = y.clip(-1e100 * unit, 1e100 * unit) / unit
    members = [
        _Member(sample, y, fold, at_most(fold.held_out, 4 * MOST_HELD_OUT, own), schedule, own)
        for fold, own in zip(folds, random.spawn(len(folds)), strict=True)
    ]
    if not (n_rounds := _run(members, schedule, n_threads, report)):
        return nothing
    sums, gains = zip(*(member.finish(n_rounds) for member in members), strict=True)
    scaled = [replace(part, values=part.values * unit) for part in sums]
    held_out = np.zeros(len(y))
    for fold, part in zip(folds, scaled, strict=True):
        held_out[fold.held_out] = part.predict(sample.X[fold.held_out])
    return Boosted(scaled, held_out, np.sum(gains, axis=0), n_rounds)


def _run(
    members: list[_Member], schedule: Schedule, n_threads: int, report: Callable[[int], object]
) -> int:
    """Grow the members in step, and return how many of their rounds to keep."""
    shares = np.concatenate([member.shares for member in members])
    # With few folds, trees grow in batches to keep the cores busy. The batch size must not depend
    # on the number of threads, or the results would.
    is_large = len((sample := members[0].sample).rows) >= FEWEST_FOR_THREADS
    batch = max(TREES_AT_ONCE // len(members), 1) if is_large else 1
    if len(sample.rows) * len(sample.features) < FEWEST_CELLS:
        n_threads = 1
    threads_each = -(-n_threads // len(members))
    gains = np.zeros(1)  # so far, after each round, as a share of the loss at the time
    while left := schedule.most_rounds + 1 - len(gains):
        if schedule.has_stalled(gains[members[0].n_free :]):
            break
        residuals = np.concatenate([member.residuals[member.judges] for member in members])
        if (limit := _limit_for(residuals)) < 1e-100:
            break
        count, cancellation = min(left, ROUNDS_AT_ONCE), Cancellation()
        advance = methodcaller("advance", count, limit, batch, threads_each, cancellation)
        found = thread_map(advance, members, n_threads, cancellation)
        loss = (shares * np.square(residuals.clip(-limit, limit))).sum() / 2
        gains = np.append(gains, gains[-1] + np.sum(found, axis=0).cumsum() / loss)
        report(count * len(members))
    return len(gains) - 1 if schedule.patience is None else int(gains.argmax())


def _limit_for(residuals: np.ndarray) -> float:
    """Return the threshold of Huber's loss, ignoring residuals that are exactly zero."""
    sizes = np.abs(residuals[residuals != 0])
    rank = int(UNCLIPPED_SHARE * (len(sizes) - 1))
    return float(np.partition(sizes, rank)[rank]) if len(sizes) else 0.0
