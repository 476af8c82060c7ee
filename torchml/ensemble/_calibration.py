"""Calibrate a forest's intervals on rows that its trees did not see.

A row's score, on each side, says how far out it fell: minus the predicted share at or beyond it,
or, past all the predicted values, its distance from the last. An interval's end is where the
score is exceeded by just the share of rows asked for.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchml import _predictor
from torchml._state import fetch_array
from torchml.ensemble._bagging import Bagged, Bagging, grow_forest
from torchml.ensemble._distribution import Forest

MOST_ROWS = 10_000
ENOUGH_ROWS = 1_000
FOLDS = 4
# Copies of a row leak it to trees that did not draw it. Above this share of rows, that shows.
HARMLESS_COPIES = 0.02
# A row with more copies than this share of the table is common: new rows will repeat it too.
COMMON_SHARE = 0.01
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

    def bounds(self, forest: Forest, leaves: np.ndarray, below: float, above: float) -> np.ndarray:
        """Return the ends (rows, outputs, 2) that leave out these shares of new rows."""
        ends = np.empty((len(leaves), len(forest.mixtures), 2))
        for output, mixture in enumerate(forest.mixtures):
            low, high = self.score_at(0, output, below), self.score_at(1, output, above)
            levels = np.array([[max(-low, 0.0), min(1 + high, 1.0)]])
            with np.errstate(over="ignore"):
                beyond = [-max(low, 0.0), max(high, 0.0)]
                ends[:, output] = mixture.quantiles(leaves, levels, OUTWARD) + beyond
        return np.sort(ends)

    def export(self) -> dict[str, Any]:
        return {"scores": self.scores, "ranks": self.ranks}

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Calibration":
        scores = fetch_array(saved, "scores", np.float64, (2, n_outputs, None))
        ranks = fetch_array(saved, "ranks", np.float64, scores.shape)
        if not ((scores >= -1).all() and np.isfinite(ranks).all()):
            raise ValueError("a calibration score is out of range")
        return cls(scores, ranks)


def calibrate(forest: Forest, bagging: Bagging, digests: np.ndarray, n_threads: int) -> Calibration:
    """Score rows out of bag or, where that cannot be trusted, on small forests grown without them."""
    random = np.random.default_rng(bagging.seed)
    rows = bagging.eligible
    twins = _predictor.first_twins(digests.take(rows))
    is_common = np.bincount(twins)[twins] > max(COMMON_SHARE * len(rows), 5)
    twins[is_common] = np.flatnonzero(is_common)
    n_copies = np.count_nonzero(twins != np.arange(len(rows)))
    if bagging.draws is not None and bagging.draws < 2 and n_copies <= HARMLESS_COPIES * len(rows):
        trials = [(forest, rows)]
    else:
        folds = random.permutation(len(rows))[twins] % FOLDS
        wanted = min(-(-ENOUGH_ROWS * FOLDS // (len(rows) - n_copies)), FOLDS)
        trials = [
            (_grow_without(forest, bagging, folds == fold, fold, n_threads), rows[folds == fold])
            for fold in range(wanted)
            if 0 < np.count_nonzero(folds == fold) < len(rows)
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
    # About as many trees as a row is out of bag for.
    count = -(-forest.n_trees // 3)
    smaller = replace(bagging, eligible=bagging.eligible[~is_held_out])
    trees = grow_forest(smaller, range(fold * count, (fold + 1) * count), n_threads, False)
    return replace(forest, trees=Bagged.join(trees))


def _scores(forest: Forest, leaves: np.ndarray, rows: np.ndarray, n_threads: int) -> np.ndarray:
    y = forest.y[rows]
    found = forest.map_blocks(
        len(rows), lambda block: forest.locate(leaves[block], y[block]), n_threads
    )
    at_most, at_least, least, most = found.T
    with np.errstate(over="ignore"):
        low = np.where(y.T < least, least - y.T, -at_most)
        return np.stack([low, np.where(y.T > most, y.T - most, -at_least)])
