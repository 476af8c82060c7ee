"""Calibrate a forest's intervals on rows that its trees did not see.

A row's score, on each side, says how far out it fell: minus the predicted share at or beyond it,
or, past all the predicted values, its distance from the last. An interval's end is where the
score is exceeded by just the share of rows asked for.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchml._copies import first_copies
from torchml._core.saved import fetch_array
from torchml._core.trees.bagging import Bagged, Bagging, grow_forest
from torchml.ensemble._distribution import Forest

MOST_ROWS = 10_000
ENOUGH_ROWS = 1_000
ENOUGH_TREES = 50  # fewer are noisier than the whole forest, and would widen its intervals
FOLDS = 5
# Copies of a row leak it to trees that did not draw it. Above this share of rows, that shows.
HARMLESS_COPIES = 0.02
GRID = np.sin(np.linspace(0, np.pi / 2, 257)) ** 2  # of levels, closest in the tails
OUTWARD = np.array([-1, 1], np.int8)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scores (2, outputs, rows) of held-out rows, low side then high, in falling order."""

    scores: np.ndarray
    ranks: np.ndarray  # the running weight of those rows, in units of effective rows

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray | None) -> "Calibration":
        """Sort scores (2, outputs, rows)."""
        weights = np.ones(scores.shape[-1]) if weights is None else weights / weights.max(initial=0)
        effective = weights * (weights.sum() / (np.square(weights).sum() or 1))
        order = np.argsort(-scores, kind="stable")
        return cls(np.take_along_axis(scores, order, -1), effective[order].cumsum(-1))

    def score_at(self, side: int, output: int, share: float) -> float:
        """Return a score that a new row exceeds with at most this probability."""
        ranks = self.ranks[side, output]
        allowed = share * (ranks[-1] + 1) * (1 + 1e-12) - 1 if len(ranks) else -1
        if allowed < 0:
            return np.inf
        return self.scores[side, output, min(ranks.searchsorted(allowed, "right"), len(ranks) - 1)]

    def ends(self, output: int, below: float, above: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels of the ends that leave out these shares, and what to add to each."""
        low, high = self.score_at(0, output, below), self.score_at(1, output, above)
        return np.clip([-low, 1 + high], 0, 1), np.array([-max(low, 0), max(high, 0)])

    def bounds(self, forest: Forest, leaves: np.ndarray, below: float, above: float) -> np.ndarray:
        """Return a forest's intervals (rows, outputs, 2)."""
        found = np.empty((len(leaves), len(forest.mixtures), 2))
        for output, mixture in enumerate(forest.mixtures):
            levels, beyond = self.ends(output, below, above)
            with np.errstate(over="ignore"):
                found[:, output] = mixture.quantiles(leaves, levels[None], OUTWARD) + beyond
        return np.sort(found)

    def export(self) -> dict[str, Any]:
        return {"scores": self.scores, "ranks": self.ranks}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Calibration":
        scores = fetch_array(saved, "scores", np.float64, (2, n_outputs, None))
        ranks = fetch_array(saved, "ranks", np.float64, scores.shape)
        if not ((scores >= -1).all() and np.isfinite(ranks).all()):
            raise ValueError("a calibration score is out of range")
        return cls(scores, ranks)


def grid_scores(quantiles: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Score rows (2, rows) by their quantiles at the levels of `GRID`."""
    n_under, n_over = (quantiles <= y[:, None]).sum(axis=1), (quantiles >= y[:, None]).sum(axis=1)
    low = np.where(n_under > 0, -GRID[n_under - 1], quantiles[:, 0] - y)
    return np.stack([low, np.where(n_over > 0, GRID[-n_over] - 1, y - quantiles[:, -1])])


def held_out_folds(copies: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Return masks of rows to hold out in turn, copies together, until enough are scored."""
    distinct, groups = np.unique(copies, return_inverse=True)
    n_folds = min(max(FOLDS, len(distinct) // MOST_ROWS), len(distinct))
    folds = random.permutation(len(distinct))[groups] % n_folds
    wanted = min(-(-ENOUGH_ROWS * n_folds // len(distinct)), n_folds)
    return [folds == fold for fold in range(wanted if n_folds > 1 else 0)]


def calibrate(forest: Forest, bagging: Bagging, digests: np.ndarray, n_threads: int) -> Calibration:
    """Score rows out of bag or, where that would leak, on small forests grown without them."""
    random = np.random.default_rng(bagging.seed)
    rows = bagging.eligible
    copies = first_copies(digests.take(rows))
    is_copy = copies != np.arange(len(rows))
    if bagging.draws is not None and bagging.draws < 2 and is_copy.mean() <= HARMLESS_COPIES:
        trials = [(forest, rows)]
    else:
        trials = [
            (_grow_without(forest, bagging, is_held_out, fold, n_threads), rows[is_held_out])
            for fold, is_held_out in enumerate(held_out_folds(copies, random))
        ]
    scores, scored = [np.empty((2, forest.y.shape[1], 0))], [rows[:0]]
    for trial, held_out in trials:
        if len(held_out) > MOST_ROWS:
            held_out = np.sort(random.choice(held_out, MOST_ROWS, replace=False))
        leaves = trial.outside_leaves(held_out)
        is_outside = (leaves >= 0).any(axis=1)
        scored.append(held_out[is_outside])
        scores.append(_scores(trial, leaves[is_outside], scored[-1], n_threads))
    weights = None if forest.weights is None else forest.weights[np.concatenate(scored)]
    return Calibration.of(np.concatenate(scores, axis=-1), weights)


def _grow_without(
    forest: Forest, bagging: Bagging, is_held_out: np.ndarray, fold: int, n_threads: int
) -> Forest:
    count = min(forest.n_trees, max(forest.n_trees // 3, ENOUGH_TREES))
    smaller = replace(bagging, eligible=bagging.eligible[~is_held_out])
    trees = grow_forest(smaller, range(fold * count, (fold + 1) * count), n_threads, lambda _: None)
    return replace(forest, trees=Bagged.join(trees))


def _scores(forest: Forest, leaves: np.ndarray, rows: np.ndarray, n_threads: int) -> np.ndarray:
    y = forest.y[rows]
    found = forest.map_blocks(
        len(rows), lambda block: forest.locate(leaves[block], y[block]), n_threads
    )
    at_most, at_least, least, most = found.T
    with np.errstate(over="ignore"):
        low = np.where(least > y.T, least - y.T, -at_most)
        return np.stack([low, np.where(most < y.T, y.T - most, -at_least)])
