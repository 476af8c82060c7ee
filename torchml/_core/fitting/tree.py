"""Fit one tree: plainly, or pruned and calibrated by cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from torchml import _predictor
from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.fitting.common import (
    draw_folds,
    run_trials,
    with_equal_outputs,
)
from torchml._core.fitting.forward import Prepared, with_refits
from torchml._core.losses import row_losses
from torchml._core.predictor import Predictor, plain_level
from torchml._core.robust import count_wild
from torchml._core.threads import Cancellation
from torchml._core.trees.encoding import NO_ENCODING
from torchml._core.trees.grow import grow
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.trees.tree import FittedTree
from torchml._core.validation.calibrate import RunTrials, calibrate
from torchml._core.validation.folds import MOST_HELD_OUT, Fold
from torchml._core.validation.in_sample import InSampleIntervals, concentration_of
from torchml._core.validation.novelty import Novelty, feature_digests, first_with_same_features
from torchml._core.validation.quantiles import QuantileSearch
from torchml._core.validation.selection import errors_at, simplest_within_noise
from torchml._core.validation.trials import FoldTrial, HeldOut

ENOUGH_HELD_OUT = 3000  # rows
TAIL_SIZES = (40, 150, 600)
MOST_WILD_TOGETHER = 7  # the most outliers that one small leaf is expected to hold by chance
# A leaf of outliers may form in the final fit but in no fold, so small leaves must win by this
# factor.
SMALL_LEAF_RISK = 1.01
FOLD_SEED = 0  # fixed, so that the tree is repeatable without a seed

# Settles the rules for the sorted rows of a whole table.
RulesFor = Callable[[SortedRows], Rules]


def least_leaf(levels: tuple[float, ...] | None, n_extreme: int = 1) -> int:
    """Return the smallest leaf whose quantiles at these levels ignore `n_extreme` outliers."""
    tail = min(min(q, 1 - q) for q in levels or [0.5])
    return math.ceil(min((n_extreme + 0.5) / tail, 2**29) - 1e-9)


def fit_plain_tree(table: TrainingRows, rules_for: RulesFor, seed: int) -> Prepared:
    """Grow an untuned tree. Rows are held out only for intervals under clusters or a time."""

    def run(folds: list[Fold]) -> list[FoldTrial]:
        return [FoldTrial(_fit(rules_for, seed, table, fold.fitted), table, fold) for fold in folds]

    return with_refits(_plain_predictor(table, rules_for, seed, run), table, run)


def _plain_predictor(
    table: TrainingRows, rules_for: RulesFor, seed: int, run: RunTrials
) -> Predictor[FittedTree]:
    sample = table.presort() if table.timeline is None else _copy_of_sorted(table)
    tree = _grow(table, sample, rules_for(sample), seed)
    if table.clusters is not None:
        random = np.random.default_rng(FOLD_SEED)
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
) -> Prepared:
    """Grow a deep tree, and prune it by the cost per split that cross-validation chooses."""
    table, random = with_equal_outputs(table), np.random.default_rng(FOLD_SEED)
    folds = draw_folds(table, ENOUGH_HELD_OUT, random)
    if not folds:
        return fit_plain_tree(table, rules_for, seed)
    encoder = CategoryEncoder(table, FOLD_SEED)
    options = [
        _try_rules(encoder, rules, folds, levels, seed)
        for rules in _leaf_rules(table, rules_for, levels)
    ]
    losses = np.array([options[0].losses, *(o.losses * SMALL_LEAF_RISK for o in options[1:])])
    best = options[simplest_within_noise(losses, _judges(table, options[0].trials), n_errors=2)]
    rules_for, features, trials, cost, _ = best
    fit = partial(_fit, rules_for, seed)
    del options, best

    def pruned(trials: Sequence[FoldTrial]) -> list[FoldTrial]:
        return [
            FoldTrial(t.learner.pruned(cost), t.table, Fold(t.fitted, t.held_out)) for t in trials
        ]

    search = QuantileSearch(
        [TAIL_SIZES], levels or (), plain_level(levels) or 0.5, keeps_leaves=True
    )

    def run(folds: list[Fold]) -> list[FoldTrial]:
        return pruned(run_trials(encoder, features, fit, folds))

    calibrated = calibrate(table, pruned(trials), run, search, random)
    del trials
    encoded = encoder.encode(features, table.weighted)
    sample = encoded.sorted if table.timeline is None else _copy_of_sorted(encoded)
    tree = _grow(encoded, sample, rules_for(sample), seed).pruned(cost)
    return with_refits(Predictor(encoded.encoding, tree, *calibrated), table, run)


class _Option(NamedTuple):
    """One way to grow the tree, with the encoding and the cost for a split that suit it."""

    rules_for: RulesFor
    features: tuple[int, ...]
    trials: list[FoldTrial]
    cost: float
    losses: np.ndarray  # of the rows of `_judges`


def _leaf_rules(
    table: TrainingRows, rules_for: RulesFor, levels: tuple[float, ...] | None
) -> list[RulesFor]:
    """Return the rules to try. If there are outliers, rules with larger leaves come first.

    A few outliers that lie together by chance set the quantile of a small leaf. The gain of that
    leaf is so large that pruning never removes it.
    """
    n_wild = max(map(count_wild, table.y[table.weighted].T))
    if n_wild < 2:
        return [rules_for]
    least = least_leaf(levels, min(n_wild, MOST_WILD_TOGETHER))

    def with_larger_leaves(sample: SortedRows) -> Rules:
        rules = rules_for(sample)
        return replace(rules, min_leaf=least, min_split=max(rules.min_split, 2 * least))

    return [with_larger_leaves, rules_for]


def _try_rules(
    encoder: CategoryEncoder,
    rules_for: RulesFor,
    folds: list[Fold],
    levels: tuple[float, ...] | None,
    seed: int,
) -> _Option:
    def attempt(features: tuple[int, ...]) -> tuple[float, _Option]:
        trials = run_trials(encoder, features, partial(_fit, rules_for, seed), folds)
        judges = _judges(encoder.table, trials)
        cost, losses = _choose_cost(judges, [trial.learner for trial in trials], levels)
        return float(losses @ judges.shares), _Option(rules_for, features, trials, cost, losses)

    return encoder.choose(attempt)


def _judges(table: TrainingRows, trials: Sequence[FoldTrial]) -> HeldOut:
    return HeldOut.of(table, trials).at_most(MOST_HELD_OUT, np.random.default_rng(FOLD_SEED))


def _copy_of_sorted(table: TrainingRows) -> SortedRows:
    """Copy the presort, since growing a tree overwrites it and the forward folds need it."""
    return table.sorted.resample(np.ones(len(table.y), np.int32))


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
    held_out: HeldOut, trees: Sequence[FittedTree], levels: tuple[float, ...] | None
) -> tuple[float, np.ndarray]:
    """Return the best cost for a split, and the held-out rows' losses at that cost."""
    table, costs = held_out.table, _candidate_costs(trees)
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

    losses = held_out.map(losses_by_cost).T
    best = simplest_within_noise(losses, held_out, errors_at(plain_level(levels) or 0.5))
    return float(costs[best]), losses[best]


def _candidate_costs(trees: Sequence[FittedTree]) -> np.ndarray:
    """Return falling costs, each of which leaves about 1.4 times as many splits as the last."""
    gains = np.sort(np.concatenate([tree.nodes.gains(tree.loss) for tree in trees]))[::-1]
    gains = gains[gains > 0]
    if not len(gains):
        return np.array([np.inf])
    count = round(2 * math.log2(len(gains))) + 1
    steps = np.sqrt(gains[np.unique(np.geomspace(1, len(gains), count).round().astype(int)) - 1])
    return np.concatenate([[np.inf], steps[:-1] * steps[1:], [0]])
