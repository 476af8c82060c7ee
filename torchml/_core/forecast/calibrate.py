"""Create an outlook, from the errors on forward folds or from the model's own calibration."""

from dataclasses import replace

import numpy as np

from torchml._core.forecast.backtest import Backtest, History
from torchml._core.forecast.ladder import Ladder, spreads_of
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook, Reach
from torchml._core.forecast.support import Support
from torchml._core.forecast.tracker import WINDOW, Tracker
from torchml._core.losses import row_losses
from torchml._core.robust import clip_far, clip_wild, typical_size
from torchml._core.validation.folds import at_most
from torchml._core.validation.ranks import effective_count
from torchml._core.validation.selection import simplest_within_noise

# Updates correct a coverage error over this share of the training rows, within these limits.
MEMORY_SHARE, LEAST_MEMORY, MOST_MEMORY = 0.015, 80, 1000
LEAST_SLOPES = (1e-6, 0.3, 1.0)  # in typical errors
FINAL_SHARE = 0.5  # a fold's slope is at least this share of the final model's for the same row
GROWTHS = np.array([0, 10, 50, 250, 2000])
JUDGED_LEVELS, JUDGING_ROWS = np.array([0.1, 0.9]), 1500
# A drift is expected to last if it is about this many standard errors from zero across the folds.
SURE_ERRORS = 16
# In estimating the size of errors, each fold weighs RECENCY times as much as the one before it.
RECENCY, FEW_ROWS = 4.0, 30
SIZE_LEVEL, LEAST_SIZE = 0.75, 0.1  # a quantile low enough that one bad day does not move it
# A new drift lies √((k + 1) / (k - 1)) times as far from the mean of k drifts as they do, which is
# √2 for three folds. A model without trends needs no such factor: it mostly lags in one direction,
# so mirroring its drifts already widens its intervals more.
TREND_CAUTION = 2**0.5


def trusting_outlook(
    deviations: np.ndarray, support: Support, reach: Reach, is_rigid: bool, ranks: np.ndarray
) -> Outlook:
    """Start from a model's own calibration. `deviations` (rows, outputs) set the error scale."""
    least_slope = np.array([typical_size(own) for own in deviations.T]) * (1 if is_rigid else 0.01)
    tracker, growth = Tracker.trusting(ranks, 2.0 * LEAST_MEMORY), np.zeros(len(least_slope))
    return Outlook(None, 0.0, 1.0, False, reach, is_rigid, least_slope, growth, support, tracker)


def unmeasured_outlook(history: History, reach: Reach, is_rigid: bool) -> Outlook:
    """Create the outlook of dated training rows, before any forward fold has calibrated it."""
    y = history.y[history.weighted]
    evenly = y[np.arange(WINDOW) * len(y) // WINDOW]
    deviations, ranks = evenly / 2 - np.median(evenly / 2, axis=0), evenly.argsort(0).argsort(0)
    outlook = trusting_outlook(deviations, Support.of(y), reach, is_rigid, ranks)
    memory = float(np.clip(MEMORY_SHARE * len(y), LEAST_MEMORY, MOST_MEMORY))
    return replace(
        outlook,
        time=history.feature,
        end=float(history.times[history.dated].max()),
        span=history.span,
        tracker=replace(outlook.tracker, memory=memory),
    )


@np.errstate(all="ignore")
def measured(
    outlook: Outlook, backtest: Backtest, table: np.ndarray, final: np.ndarray, has_trends: bool
) -> Outlook:
    """Calibrate an outlook on forward folds. `table` holds the held-out rows' quantiles.

    `final` holds the same rows' quantiles from the final model. Errors will later be scaled by that
    model's spreads, so a fold that predicted almost no spread must not make them look huge.
    """
    own = FINAL_SHARE * spreads_of(FORWARD_LEVELS, final) * (not outlook.is_rigid)

    def ladder(rows: np.ndarray | slice, least_slope: np.ndarray) -> Ladder:
        found = Ladder.of(FORWARD_LEVELS, table[rows], least_slope, outlook.is_rigid)
        return found._replace(slope=np.maximum(found.slope, own[rows]))

    rows = at_most(np.arange(len(table)), JUDGING_ROWS, np.random.default_rng(0))
    judges = backtest.take(rows)
    least_slope = _choose_slope(judges, ladder(rows, np.zeros(table.shape[1])), outlook.support)
    positions = ladder(slice(None), least_slope).positions(*outlook.support.cells(backtest.y))
    positions = np.stack([clip_far(output) for output in positions.T], axis=1)
    growth = np.array([_choose_growth(judges, output) for output in positions[rows].T])
    positions /= np.sqrt(1 + backtest.horizons[:, None] * growth)
    tracker = Tracker.of(
        _hedged(positions, backtest, TREND_CAUTION if has_trends else 1.0),
        np.tile(backtest.shares, 2),
        effective_count(backtest.shares, backtest.units),
        outlook.tracker.memory,
    )
    return replace(
        outlook, is_measured=True, least_slope=least_slope, growth=growth, tracker=tracker
    )


def _choose_slope(judges: Backtest, ladder: Ladder, support: Support) -> np.ndarray:
    """Return for each output the minimum ladder slope that gives the lowest pinball loss."""
    y, medians = judges.y, ladder.table[..., len(ladder.rungs) // 2]
    error = 2 * np.array([min(typical_size(own), 1e300) for own in (y / 2 - medians / 2).T])
    slopes = np.outer(LEAST_SLOPES, error)
    if (ladder.slope[..., 0] >= slopes[-1]).all():
        return slopes[0]
    losses = []
    for slope in slopes:
        floored = ladder._replace(slope=np.maximum(ladder.slope, slope[:, None]))
        ends = np.quantile(floored.positions(*support.cells(y)), JUDGED_LEVELS, axis=0)
        losses.append(
            row_losses(y / error, floored.values(ends.T[None]) / error[:, None], JUDGED_LEVELS)
        )
    best = [simplest_within_noise(own, judges, 2) for own in np.moveaxis(np.array(losses), -1, 0)]
    return slopes[best, np.arange(len(best))]


def _choose_growth(judges: Backtest, positions: np.ndarray) -> float:
    """Return the growth of errors with the horizon that has the best Laplace likelihood.

    Unlike a loss, a likelihood notices when a few errors at short horizons are far smaller.
    """
    stretches = np.sqrt(1 + np.outer(GROWTHS, judges.horizons))
    sizes = np.abs(clip_wild(positions)) / stretches
    scales = (sizes @ judges.shares)[:, None] + 1e-300
    surprise = sizes / scales + np.log(scales * stretches)
    return float(GROWTHS[simplest_within_noise(surprise, judges)])


def _hedged(positions: np.ndarray, backtest: Backtest, caution: float) -> np.ndarray:
    """Count each row twice: as it was, and as if its fold had drifted the other way.

    A few folds show how far targets drift, but not in which direction they will drift next. Only a
    drift on which the folds agree closely is expected to last. The size of the errors does last, so
    the latest folds weigh most in it.
    """
    folds = np.unique(backtest.folds, return_inverse=True)[1]
    drifts = np.array([np.median(positions[folds == i], axis=0) for i in range(folds.max() + 1)])
    middle, lasting = np.median(drifts, axis=0), 0.0
    if len(drifts) > 1:
        doubt = SURE_ERRORS**2 * drifts.var(axis=0, ddof=1) / len(drifts)
        lasting = middle * middle**2 / (middle**2 + doubt + 1e-300)
    noise, counts = positions - drifts[folds], np.bincount(folds)[:, None]
    by_fold = (np.abs(noise[folds == i]) for i in range(len(drifts)))
    sizes = np.log([np.quantile(own, SIZE_LEVEL, axis=0).clip(LEAST_SIZE) for own in by_fold])
    now = np.average(sizes, axis=0, weights=RECENCY ** np.arange(len(sizes)) * counts[:, 0])
    noise *= np.exp((now - sizes) * counts / (counts + FEW_ROWS))[folds]
    passing = (middle - lasting + caution * (drifts - middle))[folds]
    return np.concatenate([noise + passing, noise - passing]) + lasting
