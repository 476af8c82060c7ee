"""Fit a forest, either as specified or with node sizes and quantiles tuned on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.fitting.common import (
    Fit,
    draw_folds,
    run_trials,
    with_equal_outputs,
)
from torchml._core.fitting.forecast import Fits
from torchml._core.fitting.forward import Prepared, with_forecaster, with_refits
from torchml._core.fitting.groups import grow_in_groups
from torchml._core.fitting.monotonic import constrain
from torchml._core.learner import ALL_ROWS, LEAVES
from torchml._core.losses import row_losses
from torchml._core.predictor import Predictor, plain_level
from torchml._core.samples import Samples
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.forest import Forest
from torchml._core.trees.importance import out_of_bag_gains
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.calibrate import ENOUGH_ROWS, calibrate
from torchml._core.validation.folds import MOST_HELD_OUT, at_most
from torchml._core.validation.quantiles import QuantileSearch, by_simplicity
from torchml._core.validation.selection import simplest_within_noise
from torchml._core.validation.trials import HeldOut, OtherRowsTrial, OutOfBagTrial, Trial

AUTO_LEAF = 2  # rows; held-out loss may then choose larger nodes to predict from
LADDERS = ((-10, -40, -160, -640, -2560), (15, 60, 250, 1000, 4000))
MEAN_SIZES = by_simplicity((LEAVES, *LADDERS[0], ALL_ROWS), spare_leaves=True)

FORECAST_LEAF, FORECAST_DRAWS = 5, 0.5
JUDGING_ROWS = 4000
TRIAL_TREES = 50  # fewer are noisier than the whole forest, and would widen its intervals
PILOT_TREES, PILOT_ROWS, PILOT_LADDER = 16, 2000, (10, 100)


@dataclass(frozen=True)
class ForestPlan:
    """How to grow a forest on any encoding of a table."""

    rules_for: Callable[[SortedRows], Rules]
    levels: tuple[float, ...] | None
    draws: float | None  # for each row, with replacement; None takes each row once
    seed: int

    def grow(
        self,
        indices: range,
        table: TrainingRows,
        rows: np.ndarray,
        report: Callable[[int], object] = lambda _: None,
        earlier: Sequence[Bagged] = (),
    ) -> Forest:
        """Grow these trees on some rows of a table, after any earlier ones."""
        bagging = table.bagging(self.rules_for(table.sorted), self.seed, self.draws, rows)
        trees = grow_forest(bagging, indices, table.n_threads, report)
        forest = bagged = Forest(Bagged.join([*earlier, *trees]), table.y, table.weights)
        if not table.directions.any():
            return forest
        if not self.leaves_rows_out:
            pilot = range(min(indices.stop, TRIAL_TREES))
            trees = grow_forest(replace(bagging, draws=1.0), pilot, table.n_threads)
            bagged = replace(forest, trees=Bagged.join(trees))
        return constrain(forest, bagged, table, rows, plain_level(self.levels), self.seed)

    def grow_group(self, tune: bool, indices: range, table: TrainingRows) -> Bagged:
        """Grow trees to be merged with those of other samples, dropping their out-of-bag rows."""
        forest = self.grow(indices, table, table.weighted)
        trees = forest.without_out_of_bag().trees
        if not (tune and len(forest.trees.out_of_bag)):
            return trees
        gains = out_of_bag_gains(forest, self.levels).clip(0)
        return trees._replace(gains=gains * len(indices) / (gains.sum() or 1))

    def for_forecasts(self, n_trees: int) -> Fit:
        """Return a way to grow lighter trees. A forecast's error is mostly drift, not detail."""

        def rules_for(sample: SortedRows) -> Rules:
            rules = self.rules_for(sample)
            leaf = min(max(len(sample.rows) // 100, AUTO_LEAF), FORECAST_LEAF)
            return replace(rules, min_leaf=leaf, min_split=max(rules.min_split, 2 * leaf))

        draws = self.draws and min(self.draws, FORECAST_DRAWS)
        return partial(replace(self, rules_for=rules_for, draws=draws).grow, range(n_trees))

    @property
    def leaves_rows_out(self) -> bool:
        """Whether most rows are out of bag in enough trees to evaluate the forest on them."""
        return self.draws is not None and self.draws < 2


class FittedForest(NamedTuple):
    prepared: Prepared
    node_size: int  # the size of the nodes that the plain prediction comes from
    positions: np.ndarray | None  # of its rows in the whole table, if it grew on other samples


def choose_encoding(encoder: CategoryEncoder, plan: ForestPlan) -> tuple[int, ...]:
    """Return the features whose encoding gives small forests the least held-out loss."""
    table, random = encoder.table, np.random.default_rng(plan.seed)
    if len(encoder.choices) == 1 or not (folds := draw_folds(table, PILOT_ROWS, random)):
        return ()

    def attempt(features: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
        trials = run_trials(encoder, features, partial(plan.grow, range(PILOT_TREES)), folds)
        held_out = HeldOut.of(table, trials).at_most(JUDGING_ROWS, np.random.default_rng(0))
        return QuantileSearch([PILOT_LADDER], plan.levels or ()).run(held_out)[1], features

    return encoder.choose(attempt)


def fit_forest(
    table: TrainingRows,
    plan: ForestPlan,
    n_trees: int,
    tune: bool,
    report: Callable[[int], object],
    earlier: Predictor[Forest] | None = None,
    samples: Samples | None = None,
) -> FittedForest:
    """Grow and calibrate a forest. With `samples`, trees grow on those and `table` is held out."""
    table = replace(with_equal_outputs(table) if tune else table, y=table.y.copy())
    encoder, random = CategoryEncoder(table, plan.seed), np.random.default_rng(plan.seed)
    if earlier is not None:
        features = tuple(earlier.encoding.statistics)
    else:
        features = choose_encoding(encoder, plan) if tune else ()
    encoded = encoder.encode(features, table.weighted)
    indices = range(earlier.learner.n_trees if earlier else 0, n_trees)
    kept, positions = earlier.learner.trees if earlier else None, None
    if samples is None:
        forest = plan.grow(indices, encoded, table.weighted, report, [kept] if kept else [])
    else:
        grow = partial(plan.grow_group, tune)
        forest, positions = grow_in_groups(grow, indices, encoded, samples, kept)
        report(len(indices))

    smaller = range(min(n_trees, max(n_trees // 3, TRIAL_TREES)))
    run = partial(run_trials, encoder, features, partial(plan.grow, smaller))
    trials: list[Trial]
    if samples is not None:
        trials = [OtherRowsTrial(forest, encoded, at_most(table.weighted, MOST_HELD_OUT, random))]
    # An out-of-bag row's target would reach the trees through the statistics of its category.
    elif plan.leaves_rows_out and not features:
        trials = [OutOfBagTrial(forest, table, at_most(table.weighted, MOST_HELD_OUT, random))]
    else:
        trials = [*run(draw_folds(table, JUDGING_ROWS if tune else ENOUGH_ROWS, random))]
    level = plain_level(plan.levels)
    search = QuantileSearch(LADDERS, plan.levels or (), level or 0.5) if tune else None
    predictor = Predictor(
        encoded.encoding,
        forest,
        *calibrate(table, trials, run, search, random, _judging_rows(table, level), None, samples),
    )
    if (calibration := predictor.calibration) is None:
        return FittedForest(with_refits(predictor, table, run), LEAVES, positions)
    small = plan.for_forecasts(min(n_trees, PILOT_TREES))
    fits = Fits(small, small, plan.for_forecasts(min(n_trees, max(n_trees // 2, TRIAL_TREES))))
    size = int(calibration.sizes[0, calibration.anchor])
    if level is None:
        size = _choose_mean_size(HeldOut.of(table, trials).at_most(MOST_HELD_OUT, random))
    return FittedForest(with_forecaster(predictor, table, fits), size, positions)


def _judging_rows(table: TrainingRows, level: float | None) -> int:
    """Return how many rows choose the node sizes. An extreme trained level needs more."""
    if min(level or 0.5, 1 - (level or 0.5)) < 0.1:
        return MOST_HELD_OUT
    return min(max(len(table.weighted) // 3, ENOUGH_ROWS), JUDGING_ROWS)


def _choose_mean_size(held_out: HeldOut) -> int:
    table = held_out.table
    unit = np.abs(table.scaled_y[table.weighted]).max() or 1

    def losses_by_size(forest: Forest, leaves: np.ndarray, rows: np.ndarray) -> np.ndarray:
        means = np.array([forest.all_means(leaves, size) for size in MEAN_SIZES])
        means = means if table.output_scales is None else means / table.output_scales
        return row_losses(table.scaled_y[rows] / unit, means[..., None] / unit, None).sum(-1).T

    return MEAN_SIZES[simplest_within_noise(held_out.map(losses_by_size).T, held_out)]
