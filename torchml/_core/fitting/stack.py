"""Fit a boosted stack, and calibrate it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from torchml._core.boosting.folds import cross_folds
from torchml._core.boosting.plans import Plan
from torchml._core.boosting.stacking import FEW_CATEGORIES, Stacker
from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.fitting.common import draw_folds, run_trials, with_equal_outputs
from torchml._core.fitting.forecast import Fits
from torchml._core.fitting.forest import ForestPlan, choose_encoding
from torchml._core.fitting.forward import Prepared, with_forecaster
from torchml._core.predictor import Predictor, WithoutIds
from torchml._core.samples import Samples
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.calibrate import Units, calibrate
from torchml._core.validation.folds import Fold
from torchml._core.validation.novelty import (
    FEW_MISSING,
    category_keys,
    feature_digests,
    ignored_features,
)
from torchml._core.validation.quantiles import QuantileSearch
from torchml._core.validation.ties import Ties
from torchml._core.validation.trials import FoldTrial

SEARCH = QuantileSearch([(-160, -640, -2560), (60, 250, 1000, 4000)])
PILOT_DRAWS = 20_000
SCREEN_TREES = 10
AMPLE_ROWS = 1000  # for each category
TRIAL_ROWS = 2400


def fit_stacks(
    table: TrainingRows,
    plan: Plan,
    seed: int,
    report: Callable[[int], object],
    samples: Samples | None,
) -> Prepared:
    table, random = with_equal_outputs(table), np.random.default_rng(seed)
    features = _choose_features(encoder := CategoryEncoder(table, seed))
    rows, stacker = table.weighted, Stacker(plan, random, report, samples)
    light = Stacker(plan.for_trials(), random, report)  # it uses only the rows of this table
    encoded = encoder.encode(features, rows)
    folds = cross_folds(table, rows, plan.schedule.rows_boosted, random)
    run = partial(_run_trials, encoder, features, replace(light, samples=samples))
    # A held-out row's target would leak into the trees through the statistics of its category. So
    # one fold is left out of the statistics, if it is large enough to calibrate on. Otherwise
    # separate fits are needed.
    if not features:
        stacks, trials = stacker.cross_fit(table, rows, folds)
    elif folds and len(folds[0].held_out) >= TRIAL_ROWS:
        without = encoder.encode(features, np.delete(rows, folds[0].held_out))
        stacks, (first, *_) = stacker.cross_fit(without, rows, folds)
        trials = [first]
    else:
        stacks = stacker.cross_fit(encoded, rows, folds)[0]
        trials = [*run(draw_folds(table, TRIAL_ROWS, random))]
    without_ids, units = _fit_without_ids(table, light)
    calibrated = calibrate(table, trials, run, SEARCH, random, units=units, samples=samples)
    ties = tuple(map(Ties.of, table.y[rows].T))
    predictor = Predictor(encoded.encoding, stacks, *calibrated, ties=ties, without_ids=without_ids)
    draws = min(PILOT_DRAWS / len(rows), 1)
    screen = ForestPlan(partial(Rules.of, levels=None, min_leaf=1), None, draws, seed)
    fit = light.fit
    return with_forecaster(predictor, table, Fits(screen.for_forecasts(SCREEN_TREES), fit, fit))


def _run_trials(
    encoder: CategoryEncoder, features: tuple[int, ...], stacker: Stacker, folds: Sequence[Fold]
) -> list[FoldTrial]:
    """Fit without each fold. On Dask data, the workers leave out its rows' copies as well."""
    if (samples := stacker.samples) is None:
        return run_trials(encoder, features, stacker.fit, folds)
    digests, ignored = feature_digests(encoder.table), ignored_features(encoder.table)
    trials = []
    for fold in folds:
        own = replace(stacker, samples=samples.without_features(digests[fold.held_out], ignored))
        trials += run_trials(encoder, features, own.fit, [fold])
    return trials


def _fit_without_ids(
    table: TrainingRows, stacker: Stacker
) -> tuple[WithoutIds | None, Units | None]:
    """Fit a second stack for rows with a new ID, with the rows of each ID held out together.

    The first stack learns most of a row's target from its ID. Without that it is far too sure of
    itself, by an amount that differs too much from fit to fit for calibration to make good.
    """
    if (feature := _unit_feature(table)) is None:
        return None, None
    ids, rows = category_keys(table.X[:, feature]), table.weighted
    if np.count_nonzero(ids[rows] == 0) >= FEW_MISSING:  # a new ID then counts as a missing one
        return None, None
    own = replace(table, clusters=ids, unused=(*table.unused, feature))
    folds = cross_folds(own, rows, stacker.plan.schedule.rows_boosted, stacker.random)
    stacks, trials = stacker.cross_fit(own, rows, folds)
    if not any(len(trial.held_out) for trial in trials):
        return None, None
    return WithoutIds(feature, stacks), Units(feature, trials)


def _unit_feature(table: TrainingRows) -> int | None:
    """Return the ID column most likely to have unseen values; None if clusters were given."""
    most = table.category_counts.max()
    has_ids = most > FEW_CATEGORIES and not _has_ample_categories(table)
    return int(table.category_counts.argmax()) if has_ids and table.clusters is None else None


def _has_ample_categories(table: TrainingRows) -> bool:
    return bool(len(table.weighted) >= AMPLE_ROWS * table.category_counts.max())


def _choose_features(encoder: CategoryEncoder) -> tuple[int, ...]:
    """Return the features to add statistics of. Categories with ample rows need none."""
    n_rows = len(encoder.table.weighted)
    if _has_ample_categories(encoder.table):
        return ()
    rules, draws = partial(Rules.of, levels=(0.5,), min_leaf=3), min(PILOT_DRAWS / n_rows, 1)
    return choose_encoding(encoder, ForestPlan(rules, None, draws, encoder.seed))
