"""Fit one stack of forests. Every weight in it is chosen out of bag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from torchml._core.fitting.forest import ForestPlan
from torchml._core.learner import LEAVES
from torchml._core.losses import row_losses
from torchml._core.robust import clip_wild, damp_wild, tempered
from torchml._core.trees.encoding import NO_ENCODING
from torchml._core.trees.forest import Forest
from torchml._core.trees.importance import out_of_bag_gains
from torchml._core.trees.kernels import criterion
from torchml._core.trees.rules import Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import MOST_HELD_OUT, at_most
from torchml._core.validation.novelty import feature_digests, first_with_same_features
from torchml.ensemble._stack import MOST_WEIGHT, Member, Places, Stack, Stacks, with_feature
from torchml.ensemble._trend import Trend

JUDGED_LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])
BLEND_STEPS = 10
FEWEST_TO_AVERAGE = 10  # rows
MOST_DRAWS = 100_000  # for one tree; this bounds the time and the size of a large model
PILOT_TREES = 16


class Recipe(NamedTuple):
    """How to grow one member."""

    levels: tuple[float, ...] | None
    min_leaf: int
    feature_share: float
    random_thresholds: bool
    extra: str | None = None
    on_residuals: bool = False


PILOT = Recipe((0.5,), 5, 1.0, False)
FIRST_GUESSES = (
    Recipe(None, 1, 1.0, True),
    Recipe(None, 1, 1 / 3, False),
    Recipe(None, 1, 1.0, True, "trend"),
    Recipe(None, 5, 0.5, True, "trend"),
)
CORRECTION = Recipe(None, 2, 1.0, True, "trend", on_residuals=True)
RESIDUAL_SPREAD = Recipe((0.1, 0.5, 0.9), 10, 0.5, True, "centre", on_residuals=True)
TARGET_SPREAD = Recipe((0.1, 0.5, 0.9), 30, 1 / 3, False, "centre")
N_MEMBERS = len(FIRST_GUESSES) + 3


@dataclass(frozen=True)
class Stacker:
    """Fits stacks with so many trees in each forest, and reports the trees as they are done."""

    n_trees: int
    random: np.random.Generator
    report: Callable[[int], object]

    def fit(self, table: TrainingRows, rows: np.ndarray) -> Stacks:
        """Fit a stack to each output, on some rows of a table."""
        own = replace(
            table,
            X=table.X[rows],
            weights=None if table.weights is None else table.weights[rows],
            clusters=table.clusters_of(rows),
            unused=(*table.unused, *table.encoding.statistics),
            encoding=NO_ENCODING,
            output_scales=None,
        )
        stacks, gains = zip(*(self._fit_output(own, y) for y in table.y[rows].T), strict=True)
        return Stacks(list(stacks), np.sum(gains, axis=0))

    def _fit_output(self, table: TrainingRows, y: np.ndarray) -> tuple[Stack, np.ndarray]:
        scale = criterion.scale_for(np.abs(y).max())
        y, everything = y * scale, np.arange(len(y))
        shares = tempered(np.ones(len(y)) if table.weights is None else table.weights)
        judges = at_most(everything, MOST_HELD_OUT, self.random)
        repeats = first_with_same_features(feature_digests(table), everything)
        tame = self._without_wild_targets(table, y)
        mean = float(tame[0] + shares @ (tame - tame[0]))
        # A very heavy row would tilt the trend for all rows. The forests give it its due.
        trend, unseen = Trend.fit(table, tame - mean, clip_wild(shares), self.random)
        trend = replace(trend, weight=np.append(trend.weight[0] + mean, trend.weight[1:]))
        tables = {None: table, "trend": _with_extra(table, _averaged(unseen, repeats) + mean)}
        members, leaves, gains = [], [], []

        def add(recipe: Recipe, targets: np.ndarray) -> np.ndarray:
            """Grow a member, and return its means out of bag."""
            forest = self._grow(recipe, tables[recipe.extra], targets, self.n_trees)
            if recipe.extra is None:
                gains.append(out_of_bag_gains(forest, None))
            out_of_bag = forest.out_of_bag_leaves()
            members.append(Member(forest.without_out_of_bag(), recipe.extra, recipe.on_residuals))
            leaves.append(out_of_bag[judges])
            return forest.means(out_of_bag, 0)

        guesses = [unseen, *(add(recipe, tame) - mean for recipe in FIRST_GUESSES)]
        (trend_weight, *weights), shift = _least_squares(guesses, tame - mean, shares)
        rest = tame - mean - shift
        last_weight, last_shift = _least_squares([add(CORRECTION, rest)], rest, shares)
        centre = mean + shift + last_shift
        tables["centre"] = _with_extra(table, _averaged(centre, repeats))
        add(RESIDUAL_SPREAD, y - centre)
        add(TARGET_SPREAD, y)

        stack = Stack(trend, trend_weight, mean, members, np.array([y.min(), y.max()]), scale)
        blend = _choose_blend(stack, Places(leaves, centre[judges]), y[judges], shares[judges])
        parts = zip(members, [*weights, *last_weight, 0.0, 0.0], blend, strict=True)
        members = [m._replace(centre_weight=in_centre, blend_weight=b) for m, in_centre, b in parts]
        # The last two also offer larger nodes, which calibration may prefer to the blend.
        needed = [m for m in members[:-2] if m.centre_weight or m.blend_weight] + members[-2:]
        return replace(stack, members=needed), np.sum(gains, axis=0)

    def _without_wild_targets(self, table: TrainingRows, y: np.ndarray) -> np.ndarray:
        """Draw in the targets that lie far from the median of rows like them, as means need."""
        pilot = self._grow(PILOT, table, y, PILOT_TREES)
        medians = pilot.candidate(pilot.out_of_bag_leaves(), 0, LEAVES).quantiles(np.array([0.5]))
        medians = np.nan_to_num(medians[:, 0], nan=np.median(y))
        deviations = y - medians
        damped = damp_wild(deviations)
        return np.where(damped == deviations, y, medians + damped)

    def _grow(self, recipe: Recipe, table: TrainingRows, y: np.ndarray, n_trees: int) -> Forest:
        plan = ForestPlan(
            lambda sample: Rules.of(sample, *recipe[:4]),
            recipe.levels,
            min(MOST_DRAWS / len(y), 1),
            int(self.random.integers(2**63)),
        )
        return plan.grow(
            range(n_trees), replace(table, y=y[:, None]), np.arange(len(y)), self.report
        )


def _with_extra(table: TrainingRows, values: np.ndarray) -> TrainingRows:
    return replace(
        table,
        X=with_feature(table.X, values),
        category_counts=np.append(table.category_counts, 0),
        directions=np.append(table.directions, 0),
    )


def _averaged(values: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Average held-out predictions over many rows with the same features.

    Among those they differ only by which target was left out, which would give it away.
    """
    counts = np.bincount(repeats)[repeats]
    means = np.bincount(repeats, values / counts)[repeats]
    return np.where(counts >= FEWEST_TO_AVERAGE, means, values)


def _least_squares(
    guesses: list[np.ndarray], y: np.ndarray, shares: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Return the positive weights with which guesses add up closest to y, and that sum."""
    matrix, roots = np.nan_to_num(np.column_stack(guesses)), np.sqrt(shares / shares.max())
    unit = max(np.abs(y).max(), np.abs(matrix).max()) or 1
    weights = nnls(matrix / unit * roots[:, None], y / unit * roots, maxiter=1000)[0]
    # Few or weak guesses can call for any multiple, which new rows would not bear out.
    weights = weights.clip(max=MOST_WEIGHT)
    return weights.tolist(), matrix @ weights


def _choose_blend(stack: Stack, places: Places, y: np.ndarray, shares: np.ndarray) -> list[float]:
    """Add one forest at a time, repeats allowed, and keep the mix with the least pinball loss."""
    members = [i for i in range(N_MEMBERS) if i != len(FIRST_GUESSES)]  # all but the correction
    found = np.array([stack.of_member(i, places).quantiles(JUDGED_LEVELS) for i in members])
    known = ~np.isnan(found[..., 0]).any(axis=0)
    if not known.any():
        return [0.0] * (N_MEMBERS - 1) + [1.0]
    found, y, shares = found[:, known], y[known], shares[known]
    total, picks, losses = np.zeros_like(found[0]), [], []
    for count in range(1, BLEND_STEPS + 1):
        tried = row_losses(y, (total + found) / count, JUDGED_LEVELS) @ shares
        picks.append(members[tried.argmin()])
        losses.append(tried.min())
        total += found[tried.argmin()]
    counts = np.bincount(picks[: np.argmin(losses) + 1], minlength=N_MEMBERS)
    return (counts / counts.sum()).tolist()
