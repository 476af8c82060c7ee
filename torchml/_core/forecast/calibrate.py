"""Start an outlook, from the errors on forward folds or from trust in the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from torchml._core.forecast.ladder import Ladder
from torchml._core.forecast.outlook import FORWARD_LEVELS, Outlook, Reach, horizons, span_of
from torchml._core.forecast.tracker import WINDOW, Tracker
from torchml._core.losses import row_losses
from torchml._core.robust import shares_of, typical_size
from torchml._core.trees.training import renumbered
from torchml._core.validation.folds import Fold, at_most
from torchml._core.validation.ranks import effective_count
from torchml._core.validation.selection import simplest_within_noise

# An update makes good a miss over this share of the training rows, within these limits.
MEMORY_SHARE, LEAST_MEMORY, MOST_MEMORY = 0.015, 80, 1000
LEAST_SLOPES = (1e-6, 0.3, 1.0)  # in typical errors
GROWTHS = (0.0, 20.0, 200.0)
JUDGED_LEVELS = np.array([0.1, 0.9])
# A drift is expected to last if the folds agree on it to so many standard errors.
SURE_ERRORS = 16
# In the size of errors, each fold counts so many times as much as the one before it.
RECENCY, FEW_ROWS = 4.0, 30
SIZE_LEVEL, LEAST_SIZE = 0.75, 0.1  # a level that one bad day does not reach
# A new drift lies √((k + 1) / (k - 1)) times as far from the mean of k as those do. A model without
# trends needs no such room: it mostly lags behind, so mirroring its drifts already gives it more.
TREND_CAUTION = 2**0.5
JUDGING_ROWS, N_PERIODS = 1500, 9


@dataclass(frozen=True, eq=False)
class Backtest:
    """The held-out rows of forward folds, one fold after another."""

    y: np.ndarray  # (rows, outputs)
    times: np.ndarray
    horizons: np.ndarray  # from the end of each row's fold, in spans of the whole table
    folds: np.ndarray
    weights: np.ndarray
    units: np.ndarray | None  # the user's clusters

    @classmethod
    def of(
        cls,
        folds: Sequence[Fold],
        times: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        clusters: np.ndarray | None,
        span: float,
    ) -> "Backtest":
        rows = np.concatenate([fold.held_out for fold in folds])
        ahead = [horizons(times[own], times[fitted].max(), span) for fitted, own in folds]
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        numbers = np.repeat(np.arange(len(folds)), list(map(len, ahead)))
        return cls(
            y[rows],
            times[rows],
            np.concatenate(ahead),
            numbers,
            weights,
            renumbered(clusters, rows),
        )

    def take(self, rows: np.ndarray) -> "Backtest":
        arrays = (
            array[rows] for array in (self.y, self.times, self.horizons, self.folds, self.weights)
        )
        return Backtest(*arrays, renumbered(self.units, rows))  # type: ignore[call-arg]

    @cached_property
    def shares(self) -> np.ndarray:
        return shares_of(self.weights / self.weights.max(), self.units)

    @cached_property
    def clusters(self) -> np.ndarray:
        """A few periods. Rows close in time err together, so a period counts as one draw."""
        return np.sort(self.times).searchsorted(self.times) * N_PERIODS // len(self.times)


def trusting_outlook(
    table: np.ndarray, is_amount: np.ndarray, reach: Reach, is_rigid: bool, ranks: np.ndarray
) -> Outlook:
    """Start from a model's own calibration, given the ladders of some rows or their targets."""
    spreads = np.array([typical_size(own) for own in (table[..., -1] / 2 - table[..., 0] / 2).T])
    least_slope = spreads / 3 * (1 if is_rigid else 0.01)
    tracker = Tracker.trusting(ranks, 2.0 * LEAST_MEMORY)
    growth = np.zeros(len(spreads))
    return Outlook(None, 0.0, 1.0, False, reach, is_rigid, least_slope, growth, is_amount, tracker)


def unmeasured_outlook(
    time: int, times: np.ndarray, y: np.ndarray, reach: Reach, is_rigid: bool
) -> Outlook:
    """Start the outlook of some dated training rows. Without forward folds, it stays so."""
    ranks = np.tile(np.arange(WINDOW)[:, None], y.shape[1])
    if y.shape[1] > 1:
        rows = np.arange(WINDOW) * len(y) // WINDOW
        ranks = y[rows].argsort(axis=0).argsort(axis=0)
    around_median = np.stack([np.broadcast_to(np.median(y / 2, axis=0) * 2, y.shape), y], axis=-1)
    outlook = trusting_outlook(around_median, y.min(axis=0) >= 0, reach, is_rigid, ranks)
    memory = float(np.clip(MEMORY_SHARE * len(y), LEAST_MEMORY, MOST_MEMORY))
    tracker = replace(outlook.tracker, memory=memory)
    return replace(outlook, time=time, end=float(times.max()), span=span_of(times), tracker=tracker)


@np.errstate(all="ignore")
def measured(
    outlook: Outlook, backtest: Backtest, table: np.ndarray, has_trends: bool = False
) -> Outlook:
    """Calibrate an outlook on a backtest, whose rows had these quantiles at FORWARD_LEVELS."""
    rows = at_most(np.arange(len(table)), JUDGING_ROWS, np.random.default_rng(0))
    judges = backtest.take(rows)
    choices = [
        _choose_scale(judges, table[rows], output, outlook) for output in range(table.shape[1])
    ]
    least_slope, growth = np.array(choices).T
    ladder = Ladder.of(FORWARD_LEVELS, table, least_slope, outlook.is_rigid)
    positions = ladder.positions(backtest.y, outlook.floor)
    positions /= np.sqrt(1 + backtest.horizons[:, None] * growth)
    count = effective_count(backtest.shares, backtest.units)
    positions, shares = _hedged(positions, backtest, TREND_CAUTION if has_trends else 1.0)
    tracker = Tracker.of(positions, shares, count, outlook.tracker.memory)
    return replace(
        outlook, is_measured=True, least_slope=least_slope, growth=growth, tracker=tracker
    )


def _hedged(
    positions: np.ndarray, backtest: Backtest, caution: float
) -> tuple[np.ndarray, np.ndarray]:
    """Count each row twice: as it was, and as if its fold had drifted the other way.

    A few folds say how far targets drift, but not which way they will next. Only a drift on which
    they agree closely is expected to last. The size of errors does last, so the latest sets it.
    """
    folds = np.unique(backtest.folds, return_inverse=True)[1]
    drifts = np.array([np.median(positions[folds == i], axis=0) for i in range(folds.max() + 1)])
    mean, lasting = drifts.mean(axis=0), 0.0
    if len(drifts) > 1:
        doubt = SURE_ERRORS**2 * drifts.var(axis=0, ddof=1) / len(drifts)
        lasting = mean * mean**2 / (mean**2 + doubt + 1e-300)
    noise, counts = positions - drifts[folds], np.bincount(folds)[:, None]
    by_fold = (np.abs(noise[folds == i]) for i in range(len(drifts)))
    sizes = np.log([np.quantile(own, SIZE_LEVEL, axis=0).clip(LEAST_SIZE) for own in by_fold])
    now = np.average(sizes, axis=0, weights=RECENCY ** np.arange(len(sizes)) * counts[:, 0])
    noise *= np.exp((now - sizes) * counts / (counts + FEW_ROWS))[folds]
    passing = (mean - lasting + caution * (drifts - mean))[folds]
    both = np.concatenate([noise + passing, noise - passing]) + lasting
    return both, np.tile(backtest.shares, 2)


def _choose_scale(
    judges: Backtest, table: np.ndarray, output: int, outlook: Outlook
) -> tuple[float, float]:
    """Return the least slope and the growth with which a ladder's quantiles have the least loss."""
    y, table = judges.y[:, [output]], table[:, [output]]
    error = typical_size(y[:, 0] / 2 - table[:, 0, len(FORWARD_LEVELS) // 2] / 2) * 2
    slopes = np.minimum(error, 1e300) * np.array(LEAST_SLOPES)
    own = Ladder.of(FORWARD_LEVELS, table, slopes[:1], outlook.is_rigid).slope
    slopes = slopes[(slopes == slopes[0]) | (slopes > own.min())]  # the others change nothing
    losses = []
    for slope in slopes:
        ladder = Ladder.of(FORWARD_LEVELS, table, np.array([slope]), outlook.is_rigid)
        positions = ladder.positions(y, outlook.floor[[output]])[:, 0]
        for growth in GROWTHS:
            stretch = np.sqrt(1 + growth * judges.horizons)
            ends = np.quantile(positions / stretch, JUDGED_LEVELS)
            found = ladder.values(stretch[:, None, None] * ends)
            losses.append(row_losses(y / error, found / error, JUDGED_LEVELS)[:, 0])
    return list(product(slopes, GROWTHS))[simplest_within_noise(np.array(losses), judges, 2)]
