"""Fit a forecaster, using forward folds to choose the form and the damping of its trends."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from torchml._core.fitting.common import Fit
from torchml._core.forecast.backtest import Backtest
from torchml._core.forecast.calibrate import RECENCY
from torchml._core.forecast.detrend import Detrender, Form
from torchml._core.forecast.forecaster import Member
from torchml._core.forecast.outlook import FORWARD_LEVELS, horizons
from torchml._core.forecast.series import MOST_COLUMNS, Series, SeriesSearch
from torchml._core.forecast.timeline import YEAR, Timeline
from torchml._core.learner import LEAVES
from torchml._core.losses import row_losses
from torchml._core.memo import Memo
from torchml._core.threads import thread_map
from torchml._core.trees.forest import Forest
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import Fold, at_most
from torchml._core.validation.selection import simplest_within_noise

# A column identifies series if grouping by it cuts the loss below SERIES_SHARE of what it was.
# Another grouping gets its own trends if it cuts the loss below DRIFT_SHARE.
SERIES_SHARE, DRIFT_SHARE = 0.85, 0.99
DAMPINGS = (0.0, 0.5, 1.0)  # the share of a slope that continues into the future
SEASONS_SEEN = 1.5  # years
HANDICAP = 1.02  # multiplies the loss of a candidate that must win clearly
NODE_SIZES, SIZING_LEVELS, SIZING_ROWS = (LEAVES, 25, 100, 400), np.array([0.1, 0.5, 0.9]), 1000
# For a larger table, the choices and the forward folds use a uniform sample. The final fit uses all
# rows.
TRIAL_ROWS, TRIAL_ROWS_PER_SERIES = 40_000, 100
# Rows; with fewer, fitting trends is mostly Python, so threads do not help.
FEWEST_FOR_THREADS = 20_000
HALF_LIFE = 0.7  # of a row's weight in the learner, as a share of the history


class Fits(NamedTuple):
    """Three ways to fit the residuals of a baseline, from the cheapest to the most accurate."""

    screen: Fit  # used to compare the forms
    trial: Fit  # used to measure the errors that `final` will make; may be `screen`
    final: Fit


@dataclass(frozen=True, eq=False)
class _Origin:
    """A forward fold: its earlier rows, and the features of its later ones."""

    detrender: Detrender
    X: np.ndarray
    _forecasts: Memo = field(default_factory=Memo, init=False)

    def forecast(self, form: Form, fit: Fit) -> np.ndarray:
        """Return quantiles (DAMPINGS, rows, levels); NaN for a series that has no past."""
        return self._forecasts.recall((form, id(fit)), partial(self._forecast, form, fit))

    def _forecast(self, form: Form, fit: Fit) -> np.ndarray:
        detrender, X, member = self.detrender, self.X, _fit(self.detrender, form, fit)
        ahead = horizons(detrender.timeline.times(X), detrender.end, detrender.span)
        rest = member.rest(X)
        found = np.array([member.baseline.apply(X, ahead * share, rest) for share in DAMPINGS])
        found[:, detrender.series[0].find(X) < 0] = np.nan
        return found


def fit_members(
    table: TrainingRows, rows: np.ndarray, folds: Sequence[Fold], backtest: Backtest, fits: Fits
) -> tuple[list[Member], np.ndarray]:
    """Fit the forecaster of a table with one output. Also return its held-out quantiles."""
    timeline = table.timeline
    assert timeline is not None
    key = _find_series(dated := table.take(rows), timeline)
    most = max(TRIAL_ROWS, TRIAL_ROWS_PER_SERIES * len(Series.of(dated.X, key)[0]))
    kept = at_most(rows, most, np.random.default_rng(0))
    keys = _with_drifting_sets(thinned := table.take(kept), timeline, key)
    whole = Detrender(thinned, timeline, keys)
    origins = [
        _Origin(Detrender(table.take(_among(fitted, kept)), timeline, keys), table.X[held_out])
        for fitted, held_out in folds
    ]
    series = whole.series[0].find(np.concatenate([origin.X for origin in origins]))
    is_known = np.concatenate([o.detrender.series[0].find(o.X) >= 0 for o in origins])
    if not is_known.any():
        return [], np.full((len(is_known), len(FORWARD_LEVELS)), np.nan)
    judges, sizes = backtest.take(is_known), whole.sizes[series[is_known]]

    def forecast(forms: Sequence[Form], fit: Fit, origins: Sequence[_Origin]) -> np.ndarray:
        """Return the quantiles (DAMPINGS, rows, levels) of the mean of some forms."""
        if len(kept) >= FEWEST_FOR_THREADS:
            thread_map(lambda o: [*map(o.detrender.fit, forms)], origins, table.n_threads)
        found = np.array([np.hstack([o.forecast(form, fit) for o in origins]) for form in forms])
        return (found / len(forms)).sum(axis=0)

    @np.errstate(all="ignore")
    def losses(forms: Sequence[Form], origins: Sequence[_Origin]) -> np.ndarray:
        """Return (DAMPINGS, rows), in units that make all series count alike."""
        found = forecast(forms, fits.screen, origins)[:, is_known] / sizes[:, None]
        return row_losses(judges.y[:, 0] / sizes, found, FORWARD_LEVELS)

    # With a short history, seasonality is used only if it clearly helps, or a one-off shift would
    # be expected every year. With a longer one it stays unless it clearly hurts, since the folds
    # may have missed the busy season.
    if whole.has_seasons:
        plain = [
            replace(o, detrender=o.detrender.without_seasons()) if o.detrender.has_seasons else o
            for o in origins
        ]
        both = np.array([losses([whole.usual_form], own)[1] for own in (plain, origins)])
        if whole.span > SEASONS_SEEN * YEAR:
            # Later folds weigh more, since the first may have seen little of a second year.
            latest = replace(judges, weights=judges.weights * RECENCY**judges.folds)
            is_plain = simplest_within_noise(both[::-1] * [[1], [HANDICAP]], latest) == 1
        else:
            is_plain = simplest_within_noise(both * [[1], [HANDICAP]], judges) == 0
        if is_plain:
            whole, origins = whole.without_seasons(), plain
    # Averaging two forms gains about 1%, so it is tried only if the screening fits can be reused.
    counts = (1, 2) if fits.trial is fits.screen else (1,)
    options = [forms for n in counts for forms in combinations(whole.forms, n)]
    tried = np.array([losses(forms, origins) for forms in options])
    best = simplest_within_noise(np.concatenate(tried), judges, n_errors=0) // len(DAMPINGS)
    forms, damping = options[best], simplest_within_noise(tried[best], judges)
    # Trends are dropped only if they clearly lose. A shift in the last fold hurts all candidates
    # equally, yet only a model with a fitted level can follow it.
    both = np.array([tried[best, damping], losses(["none"], origins)[0] * HANDICAP])
    forms = ("none",) if simplest_within_noise(both, judges) else forms
    if len(kept) < len(rows):
        whole = whole.on(dated)
    members = [_fit(whole, form, fits.final, DAMPINGS[damping]) for form in forms]
    return members, forecast(forms, fits.trial, origins)[damping]


def _among(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return those of a fold's rows that were kept, or all of them if none was."""
    return own if len(own := rows[np.isin(rows, kept)]) else rows


def _free_features(table: TrainingRows, timeline: Timeline) -> list[int]:
    """List the features that may identify series. Constrained ones must not select a trend."""
    clocks = timeline.clocks(table.X, table.category_counts == 0)
    return np.setdiff1d(np.flatnonzero(table.directions == 0), [*clocks, *table.unused]).tolist()


def _find_series(table: TrainingRows, timeline: Timeline) -> tuple[int, ...]:
    """Return the features that identify a row's series."""
    columns = [f for f in _free_features(table, timeline) if f not in timeline.calendar]
    y, search = table.y[:, 0], SeriesSearch(table, timeline.times(table.X), columns)
    with np.errstate(over="ignore"):  # like a logarithm, so that small series count too
        unit = np.quantile(np.abs(y[y != 0]), 0.05) if y.any() else 1.0
        compressed = np.arcsinh((y / unit).clip(-1e300, 1e300))
    key: tuple[int, ...] = ()
    # Series that differ by an amount, and grow from near zero, show only in the plain targets.
    for values in (compressed, y / (np.abs(y).max() or 1)):
        while len(key) < MOST_COLUMNS and (
            more := search.extend(values, [key], columns, SERIES_SHARE, names_only=True)
        ):
            key = more
        if key:
            break
    return key


def _with_drifting_sets(
    table: TrainingRows, timeline: Timeline, key: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """Return the keys for a `Detrender`: the series' key, and perhaps a second grouping."""
    detrender, free = Detrender(table, timeline, [key]), _free_features(table, timeline)
    search = SeriesSearch(table, timeline.times(table.X), sorted({*free, *key}))
    unexplained = detrender.fit(detrender.usual_form).unexplained
    other = search.extend(unexplained, sorted({(), key}), free, DRIFT_SHARE, names_only=False)
    return [key] if other is None or other == key else [key, other]


def _fit(detrender: Detrender, form: Form, fit: Fit, damping: float = 1.0) -> Member:
    baseline, rest, _ = detrender.fit(form)
    table, weights = detrender.table, 2.0 ** (detrender.times / HALF_LIFE)
    weights = weights if table.weights is None else weights * table.weights
    learner = fit(replace(table, y=rest[:, None], weights=weights), np.arange(len(rest)))
    trends = [own._replace(lines=own.lines * [1, damping]) for own in baseline.trends]
    baseline = replace(baseline, trends=trends)
    if not isinstance(learner, Forest):  # other learners choose their own node sizes
        return Member(baseline, learner)
    return Member(baseline, learner.without_out_of_bag(), _node_size(learner, rest))


@np.errstate(all="ignore")
def _node_size(forest: Forest, y: np.ndarray) -> int:
    """Return the node size with the least out-of-bag loss, as residuals are often mostly noise."""
    if not len(forest.trees.out_of_bag):
        return LEAVES
    rows = at_most(np.arange(len(y)), SIZING_ROWS, np.random.default_rng(0))
    places = forest.out_of_bag_places(rows)
    found = np.array([forest.candidate(places, 0, s).quantiles(SIZING_LEVELS) for s in NODE_SIZES])
    return NODE_SIZES[np.nansum(row_losses(y[rows], found, SIZING_LEVELS), axis=1).argmin()]
