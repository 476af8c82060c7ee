"""Calibrate a learner for each way in which a row can be new to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchml._core.distributions.calibrated import QuantileCalibration
from torchml._core.losses import row_losses
from torchml._core.robust import spread_of
from torchml._core.samples import Samples
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import MOST_HELD_OUT, Fold, cross_validation_folds
from torchml._core.validation.intervals import HeldOutIntervals, score_rows
from torchml._core.validation.novelty import (
    UNSEEN_CATEGORY,
    Novelty,
    category_keys,
    feature_digests,
    first_with_same_features,
)
from torchml._core.validation.quantiles import QuantileSearch
from torchml._core.validation.selection import simplest_within_noise
from torchml._core.validation.trials import HeldOut, Trial

ENOUGH_ROWS = 1000  # to calibrate one kind of row
SCREENED_LEVELS = np.array([0.05, 0.5, 0.95])

RunTrials = Callable[[list[Fold]], Sequence[Trial]]


class Units(NamedTuple):
    """A column of IDs, and the trials of a second learner that predicts rows with a new one."""

    feature: int
    trials: Sequence[Trial]


class Calibrated(NamedTuple):
    """The fields of a `Predictor` that follow its learner."""

    calibrations: dict[int, QuantileCalibration]
    novelty: Novelty
    intervals: HeldOutIntervals


def calibrate(
    table: TrainingRows,
    trials: Sequence[Trial],
    run_trials: RunTrials,
    search: QuantileSearch | None,
    random: np.random.Generator,
    judging_rows: int = MOST_HELD_OUT,
    units: Units | None = None,
    samples: Samples | None = None,
) -> Calibrated:
    """Calibrate intervals on the held-out rows of trials, and quantiles too if there is a search.

    More trials are run if too few held-out rows have new features. `samples` are any further
    rows that the learner was fitted to.
    """
    # A row of a new cluster is new whatever its features.
    digests = feature_digests(table) if table.clusters is None else None
    novelty, everyone = Novelty.of(table, digests), HeldOut.of(table, trials)
    new, repeated = everyone, HeldOut(table, [])
    if digests is not None:
        is_elsewhere = np.zeros(len(digests), bool)
        if samples is not None:
            is_elsewhere = samples.have_features(digests, novelty.ignored)
        if len(novelty.repeated) or is_elsewhere.any():
            new, repeated = _new_and_repeated(everyone, digests, is_elsewhere, run_trials, random)
    kinds = [_with_seen_categories(new, novelty), repeated]
    kinds = [kind.at_most(MOST_HELD_OUT, random) for kind in kinds]
    unit_feature = None if units is None else units.feature
    new_units = new if units is None else HeldOut.of(table, units.trials)
    for features in novelty.unseen_sets:
        count = max(MOST_HELD_OUT // len(novelty.unseen_sets), ENOUGH_ROWS // 2)
        rows = new_units if unit_feature in features else new
        kinds.append(replace(rows.at_most(count, random), unseen=features))

    calibrations = {}
    if search is not None and len(everyone):
        judges = _with_seen_categories(everyone, novelty).at_most(judging_rows, random)
        calibrations[0] = usual = search.run(judges)[0]
        for kind, unseen in list(enumerate(kinds))[UNSEEN_CATEGORY:]:
            unseen = unseen.at_most(judging_rows, random)
            # If missing values were common, an unseen category is predicted as a missing value.
            is_gap = any(novelty.seen[feature][0] for feature in unseen.unseen)
            if unit_feature in unseen.unseen or (not is_gap and _is_harder(unseen, usual)):
                calibrations[kind] = replace(search, keeps_leaves=False).run(unseen)[0]
    scores = [
        score_rows(rows, calibrations.get(i, calibrations.get(0))) for i, rows in enumerate(kinds)
    ]
    return Calibrated(calibrations, novelty, HeldOutIntervals(scores))


def _new_and_repeated(
    everyone: HeldOut,
    digests: np.ndarray,
    is_elsewhere: np.ndarray,
    run_trials: RunTrials,
    random: np.random.Generator,
) -> tuple[HeldOut, HeldOut]:
    """Return held-out rows whose features were not fitted, and others whose features were."""
    table = everyone.table
    rows, keys = table.weighted, np.zeros(len(table.y), np.intp)
    keys[rows] = np.unique(first_with_same_features(digests, rows), return_inverse=True)[1]

    def is_repeated(trial: Trial) -> np.ndarray:
        return (trial.times_fitted(keys) > 0) | is_elsewhere[trial.held_out]

    repeated = everyone.where(is_repeated)
    if len(everyone) - len(repeated) >= min(ENOUGH_ROWS, len(everyone) / 2):
        return everyone.where(lambda trial: ~is_repeated(trial)), repeated
    folds = cross_validation_folds(rows, keys[rows], ENOUGH_ROWS, random)
    return HeldOut.of(table, run_trials(folds)) if folds else everyone, repeated


def _with_seen_categories(held_out: HeldOut, novelty: Novelty) -> HeldOut:
    """Keep the rows all of whose categories were fitted, unless that leaves too few to go by."""
    if not novelty.seen:
        return held_out
    keys = [category_keys(held_out.table.X[:, feature]) for feature in novelty.seen]
    kept = held_out.where(lambda trial: np.all([trial.times_fitted(k) > 0 for k in keys], axis=0))
    return kept if len(kept) >= min(ENOUGH_ROWS, len(held_out) / 4) else held_out


@np.errstate(all="ignore")
def _is_harder(unseen: HeldOut, calibration: QuantileCalibration) -> bool:
    """Whether rows are predicted worse, beyond noise, if some of their categories are hidden."""
    if not len(unseen):
        return False
    y = unseen.table.y[unseen.rows]
    losses = [
        row_losses(y, rows.quantiles(calibration, SCREENED_LEVELS), SCREENED_LEVELS)
        for rows in (unseen, replace(unseen, unseen=()))
    ]
    units = np.array([spread_of(column) for column in y.T])
    return simplest_within_noise((losses / units).sum(axis=-1), unseen, n_errors=2) > 0
