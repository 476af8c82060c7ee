"""Fit one tree: plainly, or pruned and calibrated by cross-validation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from torchml import _predictor
from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.fitting.common import (
    draw_folds,
    run_trials,
    with_equal_outputs,
)
from torchml._core.losses import row_losses
from torchml._core.predictor import Predictor, plain_level
from torchml._core.threads import Cancellation
from torchml._core.trees.encoding import NO_ENCODING
from torchml._core.trees.grow import grow
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.calibrate import calibrate
from torchml._core.validation.folds import MOST_HELD_OUT, Fold
from torchml._core.validation.in_sample import InSampleIntervals, concentration_of
from torchml._core.validation.novelty import Novelty, feature_digests, first_with_same_features
from torchml._core.validation.quantiles import QuantileSearch
from torchml._core.validation.selection import errors_at, simplest_within_noise
from torchml._core.validation.trials import FoldTrial, HeldOut

ENOUGH_HELD_OUT = 3000  # rows
TAIL_SIZES = (40, 150, 600)
FOLD_SEED = 0  # fixed, so that the tree is repeatable without a seed

# Settles the rules for the sorted rows of a whole table.
RulesFor = Callable[[SortedRows], Rules]


def least_leaf(levels: tuple[float, ...] | None) -> int:
    """Return the fewest rows in which no quantile at these levels rests on the most extreme one."""
    return math.ceil(min(1.5 / min(min(q, 1 - q) for q in levels or [0.5]), 2**30) - 1e-9)


def fit_plain_tree(table: TrainingRows, rules_for: RulesFor, seed: int) -> Predictor[FittedTree]:
    """Grow the textbook tree. Only clusters make it hold out rows, for its intervals."""
    sample = table.presort()
    tree = _grow(table, sample, rules_for(sample), seed)
    if table.clusters is not None:
        random = np.random.default_rng(FOLD_SEED)
        run = partial(run_trials, CategoryEncoder(table, seed), (), partial(_fit, rules_for, seed))
        trials = run(draw_folds(table, ENOUGH_HELD_OUT, random))
        return Predictor(NO_ENCODING, tree, *calibrate(table, trials, run, None, random))
    # Rows can repeat each other only if every feature has ties.
    may_repeat = (sample.features["has_ties"] | (table.directions != 0)).all()
    digests = feature_digests(table) if may_repeat else None
    units = None if digests is None else first_with_same_features(digests, sample.rows)
    del sample
    novelty = Novelty.of(table, digests)
    intervals = InSampleIntervals(tree, concentration_of(tree, units), novelty.unseen_sets)
    return Predictor(NO_ENCODING, tree, {}, novelty, intervals)


def fit_tuned_tree(
    table: TrainingRows, rules_for: RulesFor, levels: tuple[float, ...] | None, seed: int
) -> Predictor[FittedTree]:
    """Grow a deep tree, and prune it as far as trees grown without a fold show to be best."""
    table, random = with_equal_outputs(table), np.random.default_rng(FOLD_SEED)
    folds = draw_folds(table, ENOUGH_HELD_OUT, random)
    if not folds:
        return fit_plain_tree(table, rules_for, seed)
    encoder, fit = CategoryEncoder(table, FOLD_SEED), partial(_fit, rules_for, seed)

    def attempt(features: tuple[int, ...]) -> tuple[float, tuple[list[FoldTrial], float]]:
        trials = run_trials(encoder, features, fit, folds)
        loss, cost = _choose_cost(table, trials, levels)
        return loss, (trials, cost)

    features, (trials, cost) = encoder.choose(attempt)

    def pruned(trials: Sequence[FoldTrial]) -> list[FoldTrial]:
        return [
            FoldTrial(t.learner.pruned(cost), t.table, Fold(t.fitted, t.held_out)) for t in trials
        ]

    search = QuantileSearch(
        [TAIL_SIZES], levels or (), plain_level(levels) or 0.5, keeps_leaves=True
    )
    calibrated = calibrate(
        table,
        pruned(trials),
        lambda folds: pruned(run_trials(encoder, features, fit, folds)),
        search,
        random,
    )
    del trials
    encoded = encoder.encode(features, table.weighted)
    tree = _grow(encoded, encoded.sorted, rules_for(encoded.sorted), seed).pruned(cost)
    return Predictor(encoded.encoding, tree, *calibrated)


def _fit(rules_for: RulesFor, seed: int, table: TrainingRows, rows: np.ndarray) -> FittedTree:
    whole = table.sorted
    sample = whole.resample(np.bincount(rows, minlength=len(table.y)))
    rules = rules_for(whole).reweighed(sample.total_weight / whole.total_weight)
    return _grow(table, sample, rules, seed)


def _grow(table: TrainingRows, sample: SortedRows, rules: Rules, seed: int) -> FittedTree:
    nodes, loss = grow(sample, rules, seed, Cancellation().poll, table.n_threads)
    y = sample.y.T if table.output_scales is None else table.y.take(sample.rows, 0)
    return FittedTree(nodes, y, sample.weights, loss, rules.scale, table.directions)


def _choose_cost(
    table: TrainingRows, trials: Sequence[FoldTrial], levels: tuple[float, ...] | None
) -> tuple[float, float]:
    """Return the held-out loss of the best cost for a split, and that cost."""
    costs = _candidate_costs([trial.learner for trial in trials])
    grid, y = None if levels is None else np.array(levels), table.scaled_y
    scales = np.ones(y.shape[1]) if table.output_scales is None else table.output_scales

    def losses_by_cost(tree: FittedTree, leaves: np.ndarray, rows: np.ndarray) -> np.ndarray:
        nodes, losses = tree.nodes, np.zeros((len(costs), len(rows)))
        gains = nodes.gains(tree.loss)
        stand_ins = _predictor.leaves_after_pruning(nodes.right, nodes.parent, gains, costs, leaves)
        for output, scale in enumerate(scales):
            values = nodes.quantiles(tree.y[:, output] / scale * tree.scale, tree.weights, grid)
            losses += row_losses(y[rows, output] * tree.scale, values.take(stand_ins, 0), grid)
        return losses.T

    held_out = HeldOut.of(table, trials).at_most(MOST_HELD_OUT, np.random.default_rng(FOLD_SEED))
    losses = held_out.map(losses_by_cost).T
    best = simplest_within_noise(losses, held_out, errors_at(plain_level(levels) or 0.5))
    return float(losses[best] @ held_out.shares), float(costs[best])


def _candidate_costs(trees: Sequence[FittedTree]) -> np.ndarray:
    """Return falling costs, each of which leaves about 1.4 times as many splits as the last."""
    gains = np.sort(np.concatenate([tree.nodes.gains(tree.loss) for tree in trees]))[::-1]
    gains = gains[gains > 0]
    if not len(gains):
        return np.array([np.inf])
    count = round(2 * math.log2(len(gains))) + 1
    steps = np.sqrt(gains[np.unique(np.geomspace(1, len(gains), count).round().astype(int)) - 1])
    return np.concatenate([[np.inf], steps[:-1] * steps[1:], [0]])
