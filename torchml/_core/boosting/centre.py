"""Fit the centre of a stack, which predicts a central value for each row, by cross-fitting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from torchml import _predictor
from torchml._core.boosting.folds import CrossFold, cross_folds
from torchml._core.boosting.rounds import UNCLIPPED_SHARE, Boosted, Schedule, boost
from torchml._core.boosting.stack import MOST_WEIGHT, Centre, with_feature
from torchml._core.boosting.sums import TreeSum
from torchml._core.boosting.trend import Trend, fit_trends
from torchml._core.robust import clip_wild, damp_wild
from torchml._core.samples import Sample, Samples
from torchml._core.saved import HUGE
from torchml._core.trees.encoding import CategoryEncoding
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.novelty import first_with_same_features

SHALLOW_DEPTH = 3
FEWEST_TO_AVERAGE = 10  # rows


class CrossFitted(NamedTuple):
    whole: Centre  # the average of `by_fold`
    by_fold: list[Centre]
    held_out: np.ndarray  # each row's held-out prediction, minus the median
    gains: np.ndarray
    n_rounds: int
    narrowing: float  # the size of the errors of `whole`, relative to the held-out errors


@dataclass(frozen=True, eq=False)
class CentreFitter:
    """Fits the centre of one output, leaving out each fold in turn."""

    table: TrainingRows
    y: np.ndarray  # measured from the median
    median: float
    shares: np.ndarray  # tempered weights
    folds: Sequence[CrossFold]
    random: np.random.Generator
    report: Callable[[int], object]

    def fit(self, schedule: Schedule, several: bool) -> CrossFitted:
        """Boost from the median. With `several`, boost two more models and weight the three.

        The second has shallow trees, for additive effects. The third, for smooth effects, starts
        from a linear trend and uses mostly random thresholds. Under monotonic constraints it has no
        trend, and all its thresholds are random.
        """
        plain = self._boost(self.table, self.y, schedule)
        if not several or not self.folds:
            return self._combine([], 0.0, [(plain, 1.0)], plain.held_out, plain)
        shallow = self._boost(self.table, self.y, replace(schedule, max_depth=SHALLOW_DEPTH))
        tame = self._tamed(plain.held_out)
        trends: list[Trend] = []
        if self.table.directions.any():
            linear, table = np.zeros(len(tame)), self.table
            schedule = replace(schedule, random_thresholds=(True,))
        else:
            # A row of very large weight would tilt the trend for all rows, so weights are clipped
            # here. The forests still use its full weight.
            shares = clip_wild(self.shares)
            trends, linear = fit_trends(self.table, tame, shares, self.folds, self.random)
            trends = [trend.shifted(self.median) for trend in trends]
            table = with_extra(self.table, linear + self.median)
            schedule = replace(schedule, random_thresholds=(False, True, True))
        third = self._boost(table, self.y - linear, schedule)
        guesses = np.column_stack(
            [plain.held_out, shallow.held_out, linear + third.held_out, linear]
        )
        rows = np.concatenate([fold.held_out for fold in self.folds])
        weights = _least_squares(guesses[rows], tame[rows], self.shares[rows])
        parts = list(zip((plain, shallow, third), weights[:3], strict=True))
        trend_weight = float(weights[2:].sum()) if trends else 0.0
        return self._combine(trends, trend_weight, parts, guesses @ weights, plain)

    def fit_elsewhere(
        self,
        schedule: Schedule,
        samples: Samples,
        encoding: CategoryEncoding,
        output: int,
        scale: float,
    ) -> CrossFitted:
        """Boost a model on each worker's sample and average them. This table only sets a scale."""
        seed = int(self.random.integers(2**63))
        job = partial(_boost_sample, schedule, output, scale, self.median, seed)
        found = samples.map_tables(job, range(samples.count), self.table, encoding)
        self.report(sum(len(part.nodes.roots) for own in found for part in own.sums))
        terms = [(part, 1 / len(found) / len(own.sums)) for own in found for part in own.sums]
        boosted, held_out = None, np.zeros(len(self.y))
        if terms:
            boosted = TreeSum.join(terms, self.table.category_counts > 0)
            guess = boosted.predict(self.table.X)
            # Each model stopped early to limit its noise. Their mean is less noisy, so it can be
            # scaled up.
            stretch = _least_squares(guess[:, None], self._tamed(guess), self.shares)[0]
            boosted, held_out = replace(boosted, values=boosted.values * stretch), guess * stretch
        centre, gains = (
            Centre(self.median, None, 0.0, boosted),
            np.sum([own.gains for own in found], axis=0),
        )
        n_rounds = max(own.n_rounds for own in found)
        return CrossFitted(centre, [centre] * len(self.folds), held_out, gains, n_rounds, 1.0)

    def _boost(self, table: TrainingRows, y: np.ndarray, schedule: Schedule) -> Boosted:
        weights = None if table.weights is None else self.shares * len(y)
        # With constant targets the presort keeps the row order, which the residuals are indexed by.
        sample = replace(table, y=np.zeros((len(y), 1)), weights=weights).presort()
        return boost(sample, y, self.folds, schedule, self.random, table.n_threads, self.report)

    def _tamed(self, guess: np.ndarray) -> np.ndarray:
        """Return the targets with outliers pulled towards a robust guess, for least squares."""
        deviations = self.y - guess
        damped = damp_wild(deviations)
        return np.where(damped == deviations, self.y, guess + damped)

    def _combine(
        self,
        trends: list[Trend],
        trend_weight: float,
        parts: list[tuple[Boosted, float]],
        held_out: np.ndarray,
        plain: Boosted,
    ) -> CrossFitted:
        is_category = self.table.category_counts > 0
        if trend_weight:
            is_category = np.append(is_category, False)

        def average(folds: Sequence[int]) -> Centre:
            terms = [
                (part.sums[fold], weight / len(folds))
                for part, weight in parts
                if weight and part.sums
                for fold in folds
            ]
            trend = Trend.average([trends[fold] for fold in folds]) if trend_weight else None
            boosted = TreeSum.join(terms, is_category) if terms else None
            return Centre(self.median, trend, trend_weight, boosted)

        every = range(len(self.folds))
        by_fold = [average([fold]) for fold in every]
        narrowing = self._narrowing(by_fold, held_out)
        return CrossFitted(
            average(every), by_fold, held_out, plain.gains, plain.n_rounds, narrowing
        )

    def _narrowing(self, by_fold: list[Centre], held_out: np.ndarray) -> float:
        """Find how much smaller the errors of an average of k fits are than those of one.

        Half the mean squared difference between two fits estimates the variance of one fit.
        Averaging leaves 1/k of that variance. Where noise is low, it is most of the error.
        """
        pairs = [(c, f.shared) for c, f in zip(by_fold, self.folds, strict=True) if len(f.shared)]
        if not pairs:
            return 1.0
        rows = np.concatenate([own for _, own in pairs])
        second = np.concatenate([c.locate(self.table.X[own])[0] for c, own in pairs])
        errors = self.y[rows] - [held_out[rows], second - self.median]
        # The largest errors are scaled down, so that a few hard rows do not dominate.
        sizes = np.abs(errors).mean(axis=0)
        errors /= np.maximum(sizes, np.quantile(sizes, UNCLIPPED_SHARE)).clip(1e-300)
        apart, whole = np.square(errors[0] - errors[1]) / 2, np.square(errors).mean(axis=0)
        if not whole.any():
            return 1.0
        share = apart.sum() / whole.sum()
        doubt = np.sqrt(np.square(apart - share * whole).sum()) / whole.sum()
        return float(np.sqrt(1 - np.clip(share - doubt, 0, 1) * (1 - 1 / len(by_fold))))


def _boost_sample(
    schedule: Schedule,
    output: int,
    scale: float,
    median: float,
    seed: int,
    number: int,
    table: TrainingRows,
    _: Sample,
) -> Boosted:
    random = np.random.default_rng([seed, number])
    with np.errstate(over="ignore"):  # the scale was chosen for other rows
        y = (table.y[:, output] * scale - median).clip(-HUGE, HUGE)
    folds = cross_folds(table, table.weighted, schedule.rows_boosted, random)
    fitter = CentreFitter(table, y, median, table.shares, folds, random, lambda _: None)
    return fitter._boost(table, y, schedule)._replace(held_out=np.empty(0))


def with_extra(table: TrainingRows, values: np.ndarray, direction: int = 0) -> TrainingRows:
    """Add a feature of held-out predictions, averaged over many rows with the same features.

    Predictions for identical rows differ only in which targets were held out, so without the
    averaging they would leak those targets.
    """
    is_unused = np.isin(np.arange(table.X.shape[1]), table.unused)
    digests = _predictor.hash_features(table.X, is_unused)
    repeats = first_with_same_features(digests, np.arange(len(values)))
    counts = np.bincount(repeats)[repeats]
    means = np.bincount(repeats, values / counts)[repeats]
    return replace(
        table,
        X=with_feature(table.X, np.where(counts >= FEWEST_TO_AVERAGE, means, values)),
        category_counts=np.append(table.category_counts, 0),
        directions=np.append(table.directions, np.int8(direction)),
    )


def _least_squares(guesses: np.ndarray, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the non-negative least-squares weights of the columns of `guesses`."""
    roots = np.sqrt(shares / shares.max())
    unit = max(np.abs(y).max(), np.abs(guesses).max()) or 1
    weights = nnls(guesses / unit * roots[:, None], y / unit * roots, maxiter=1000)[0]
    # The weights are capped, since few or weak guesses can get huge ones that do not generalise.
    return np.nan_to_num(weights).clip(0, MOST_WEIGHT)
