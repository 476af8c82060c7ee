"""The order of a table's rows in time, and the folds that respect it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchml._core.validation.folds import MOST_HELD_OUT, Fold, at_most

# Each fold is fitted to this earliest share of the rows, and holds out those up to the next share.
ORIGINS = (0.55, 0.7, 0.85)
RECENT_SHARE, FEWEST_RECENT_TIMES = 0.1, 5
FEWEST_FOR_STRAYS, STRAY_SPANS = 20, 1
YEAR = 365 * 86400


@dataclass(frozen=True)
class Timeline:
    """Which features tell the time."""

    feature: int  # the one that orders the rows
    instants: tuple[int, ...] = ()  # the features that are timestamps
    days_of_year: tuple[int, ...] = ()  # the day-of-year feature of each timestamp
    calendar: tuple[int, ...] = ()  # all features derived from timestamps

    def times(self, X: Any) -> np.ndarray:
        return np.asarray(X[:, self.feature], np.float64)

    def clocks(self, X: np.ndarray, is_ordered: np.ndarray) -> list[int]:
        """Return the features on which a split would put all future rows with the latest ones.

        These are the times, the day of the year if the data spans at most a year, and any other
        feature that keeps moving out of its past range, such as a serial number.
        """
        times = self.times(X)
        is_recent = recent(times)
        new, old = X[is_recent], X[~is_recent]
        low, high = np.fmin.reduce(old, initial=np.inf), np.fmax.reduce(old, initial=-np.inf)
        moves_on = is_ordered & (((new < low) | (new > high)).mean(axis=0) > 0.9) & (low < high)
        first_years = [
            day
            for instant, day in zip(self.instants, self.days_of_year, strict=True)
            if not np.fmax.reduce(X[:, instant]) - np.fmin.reduce(X[:, instant]) > YEAR
        ]
        moves_on[list(self.days_of_year)] = False
        moves_on[[self.feature, *self.instants, *first_years]] = True
        return np.flatnonzero(moves_on).tolist()


def dated_rows(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Keep the rows whose time is known. A stray time, such as 1970 or 9999, counts as missing."""
    rows = rows[np.isfinite(times[rows])]
    if len(rows) < FEWEST_FOR_STRAYS:
        return rows
    own, few = times[rows] / 4, max(len(rows) // 100, 1)
    first, last = np.partition(own, [few, -1 - few])[[few, -1 - few]]
    room = STRAY_SPANS * (last - first) or np.inf
    return rows[(own >= first - room) & (own <= last + room)]


def recent(times: np.ndarray) -> np.ndarray:
    """Mark the last tenth of the rows, or more if they have only a few times among them."""
    rising = np.sort(times)
    enough_times = np.unique(rising)[-FEWEST_RECENT_TIMES:][0]
    return times >= min(rising[int((1 - RECENT_SHARE) * len(rising))], enough_times)


def forward_folds(
    times: np.ndarray, rows: np.ndarray, clusters: np.ndarray | None, most_fitted: int | None = None
) -> list[Fold]:
    """Hold out later blocks of some dated rows, each from a fit to what came before it."""
    own, random = times[rows], np.random.default_rng(0)
    rising = np.sort(own)
    later = np.unique(rising)[2:]  # a fit to one time alone says nothing of change
    if not len(later):
        return []
    starts = np.unique(rising[(np.array(ORIGINS) * len(own)).astype(int)].clip(later[0]))
    folds = []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        fitted, held_out = rows[own < start], rows[(own >= start) & (own < stop)]
        if clusters is not None:
            fitted, held_out = _apart(fitted, held_out, clusters, random)
        fitted = at_most(fitted, most_fitted or len(fitted), random)
        if len(fitted):
            folds.append(Fold(fitted, at_most(held_out, MOST_HELD_OUT // len(starts), random)))
    return folds


def _apart(
    fitted: np.ndarray, held_out: np.ndarray, clusters: np.ndarray, random: np.random.Generator
) -> Fold:
    """Keep each cluster on one side of the fold. A third of the shared ones are held out."""
    shared = random.permutation(np.intersect1d(clusters[fitted], clusters[held_out]))
    judged, kept = np.split(shared, [-(-len(shared) // 3)])
    return Fold(
        fitted[~np.isin(clusters[fitted], judged)], held_out[~np.isin(clusters[held_out], kept)]
    )
