"""Fit a stack: a cross-fitted centre, forests on its held-out rows, and a blend of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torchml._core.boosting.averaged import AveragedTrees
from torchml._core.boosting.centre import CentreFitter, CrossFitted, with_extra
from torchml._core.boosting.folds import CrossFold, cross_folds
from torchml._core.boosting.plans import Plan, Recipe
from torchml._core.boosting.stack import Member, Places, Stack, Stacks
from torchml._core.learner import LEAVES
from torchml._core.losses import row_losses
from torchml._core.samples import Samples
from torchml._core.threads import thread_map
from torchml._core.trees.bagging import Bagged, grow_forest
from torchml._core.trees.encoding import NO_ENCODING, CategoryEncoding
from torchml._core.trees.forest import Forest
from torchml._core.trees.kernels import criterion
from torchml._core.trees.rules import UNLIMITED, Rules
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import at_most
from torchml._core.validation.trials import Trial

FEW_CATEGORIES = 32
JUDGED_LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])
JUDGING_ROWS = 5000
# Negative sizes leave small leaves as they are, so that a rare group keeps its own spread.
NODE_SIZES = (LEAVES, -40, -160, -640, -2560)
BLEND_STEPS = 8


class Output(NamedTuple):
    """The stack of one output, whose forests still know their out-of-bag rows."""

    stack: Stack
    centre: CrossFitted


@dataclass(frozen=True)
class Stacker:
    """Fits stacks to a plan, and reports the trees as they are done. `fit` is a `Fit`."""

    plan: Plan
    random: np.random.Generator
    report: Callable[[int], object] = lambda _: None
    samples: Samples | None = None  # on which the centre is boosted, in place of the table

    def fit(self, table: TrainingRows, rows: np.ndarray) -> Stacks:
        """Fit a stack to each output, on some rows of a table."""
        folds = cross_folds(table, rows, self.plan.schedule.rows_boosted, self.random)
        return self.cross_fit(table, rows, folds)[0]

    def cross_fit(
        self, table: TrainingRows, rows: np.ndarray, folds: Sequence[CrossFold]
    ) -> tuple[Stacks, list[Trial]]:
        """Return the stacks, and a trial for each fold from the parts that did not see it."""
        own = _some_rows(table, rows)
        known = np.sort(np.concatenate([f.held_out for f in folds] or [np.arange(len(rows))]))
        outputs = [
            self._fit_output(own, i, folds, known, table.encoding) for i in range(own.y.shape[1])
        ]
        whole = Stacks(
            [_finished(*output) for output in outputs],
            np.sum([output.centre.gains for output in outputs], axis=0),
            max(output.centre.n_rounds for output in outputs),
        )
        trials: list[Trial] = []
        for i, fold in enumerate(folds):
            stacks = [replace(stack, centre=centre.by_fold[i]) for stack, centre in outputs]
            learner, places = replace(whole, stacks=stacks), known.searchsorted(fold.held_out)
            trials.append(CrossFitTrial(learner, table, rows[fold.held_out], places))
        return whole, trials

    def _fit_output(
        self,
        table: TrainingRows,
        output: int,
        folds: Sequence[CrossFold],
        known: np.ndarray,
        encoding: CategoryEncoding,
    ) -> Output:
        """`known` are the rows that have a held-out centre, from which the spread is learnt."""
        plan, scale = self.plan, criterion.scale_for(np.abs(table.y[:, output]).max())
        y, shares = table.y[:, output] * scale, table.shares
        median = float(np.quantile(y, 0.5, method="inverted_cdf", weights=shares))
        fitter = CentreFitter(table, y - median, median, shares, folds, self.random, self.report)
        if self.samples is None:
            centre = fitter.fit(plan.schedule, plan.has_several_sums)
        else:
            centre = fitter.fit_elsewhere(plan.schedule, self.samples, encoding, output, scale)

        limits, held_out = np.array([y.min(), y.max()]), median + centre.held_out[known]
        y, shares, table = y[known], shares[known], _some_rows(table, known)
        # The centre obeys the constraints, so any increasing function of it obeys them too.
        tables = {None: table, "centre": with_extra(table, held_out, int(table.directions.any()))}
        members = [
            self._grow(recipe, tables[recipe.extra], y - held_out if recipe.on_residuals else y)
            for recipe in plan.recipes_for(table)
        ]
        stack = Stack(centre.whole, members, limits, scale)
        judges = at_most(np.arange(len(y)), JUDGING_ROWS, self.random)
        places = Places([m.forest.out_of_bag_leaves(judges) for m in members], held_out[judges])
        *others, residuals, targets = _blended(
            stack, places, y[judges], shares[judges], table.n_threads
        )
        # It is still needed for `ALL_ROWS`, for which one leaf is enough.
        if not targets.blend_weight:
            targets = self._grow(None, tables["centre"], y)
        members = [*(member for member in others if member.blend_weight), residuals, targets]
        return Output(replace(stack, members=members), centre)

    def _grow(self, recipe: Recipe | None, table: TrainingRows, y: np.ndarray) -> Member:
        """Grow a member. Without a recipe, its trees are single leaves."""
        n_trees = self.plan.n_trees if recipe else min(self.plan.n_trees, 10)
        recipe = recipe or Recipe(None, UNLIMITED // 2, 1.0, True, "centre")
        table, seed = replace(table, y=y[:, None]), int(self.random.integers(2**63))
        draws = min(self.plan.most_draws / len(y), recipe.draws)
        rules = Rules.of(table.sorted, *recipe[:4])
        bagging = table.bagging(rules, seed, draws, np.arange(len(y)))
        trees = grow_forest(bagging, range(n_trees), table.n_threads, self.report)
        forest = Forest(Bagged.join(trees), table.y, table.weights)
        averaged = None if recipe.pools_rows else AveragedTrees(forest, table.directions)
        return Member(forest, recipe.extra, recipe.on_residuals, averaged)


class CrossFitTrial(Trial):
    """Predicts a fold's rows with the centre that left them out and their out-of-bag trees."""

    learner: Stacks

    def __init__(
        self, learner: Stacks, table: TrainingRows, fold: np.ndarray, places: np.ndarray
    ) -> None:
        """`places` are those of the fold's rows among the rows that the forests were grown on."""
        self.learner, self.table, self._fold = learner, table, fold
        self._leaves = [
            [member.forest.out_of_bag_leaves(places) for member in stack.members]
            for stack in learner.stacks
        ]
        has_tree = [leaves.max(axis=1) >= 0 for own in self._leaves for leaves in own]
        self.held_out = fold[np.all(has_tree, axis=0)]

    def locate(self, rows: np.ndarray, unseen: Sequence[int] = ()) -> list[Places]:
        X, places = self.table.X[rows], self._fold.searchsorted(rows)
        X = self.table.encoding.hide(X, unseen) if unseen else X
        return [
            stack.locate(X, [leaves[places] for leaves in own])
            for stack, own in zip(self.learner.stacks, self._leaves, strict=True)
        ]


def _some_rows(table: TrainingRows, rows: np.ndarray) -> TrainingRows:
    # A column with few categories stays available for splits beside its statistics, to capture
    # interactions. An ID column does not, since a new ID would just follow the heavier side of each
    # split.
    ids = [f for f in table.encoding.statistics if table.category_counts[f] > FEW_CATEGORIES]
    unused = (*table.unused, *ids)
    return replace(table.take(rows), unused=unused, encoding=NO_ENCODING, output_scales=None)


def _finished(stack: Stack, centre: CrossFitted) -> Stack:
    """Drop what only trials need, and narrow the residuals to those of the averaged centre."""
    members = []
    for member in stack.members:
        forest = member.forest.without_out_of_bag()
        if member.on_residuals:
            forest = replace(forest, y=forest.y * centre.narrowing)
        averaged = member.averaged and AveragedTrees(forest, member.averaged.directions)
        members.append(member._replace(forest=forest, averaged=averaged))
    return replace(stack, members=members)


def _blended(
    stack: Stack, places: Places, y: np.ndarray, shares: np.ndarray, n_threads: int
) -> list[Member]:
    """Give the members the node sizes, and then the weights, with the least pinball loss.

    The blend is built greedily: each step adds one member, with repeats allowed. The best blend of
    any step is kept.
    """
    known = np.all([leaves.max(axis=1) >= 0 for leaves in places.leaves], axis=0)
    if not known.any():
        return [*stack.members[:-1], stack.members[-1]._replace(blend_weight=1.0)]
    places = Places([leaves[known] for leaves in places.leaves], places.centre[known])
    y, shares = y[known], shares[known]

    def sized(i: int) -> tuple[Member, np.ndarray]:
        sizes = NODE_SIZES if stack.members[i].averaged else (LEAVES,)
        tables = np.array([stack.of_member(i, places, s).quantiles(JUDGED_LEVELS) for s in sizes])
        best = (row_losses(y, tables, JUDGED_LEVELS) @ shares).argmin()
        return stack.members[i]._replace(size=sizes[best]), tables[best]

    members, found = zip(*thread_map(sized, range(len(stack.members)), n_threads), strict=True)
    total, picks, losses = np.zeros_like(found[0]), [], []
    for count in range(1, BLEND_STEPS + 1):
        tried = row_losses(y, (total + found) / count, JUDGED_LEVELS) @ shares
        picks.append(tried.argmin())
        losses.append(tried.min())
        total += found[picks[-1]]
    counts = np.bincount(picks[: np.argmin(losses) + 1], minlength=len(members))
    weights = (counts / counts.sum()).tolist()
    return [m._replace(blend_weight=w) for m, w in zip(members, weights, strict=True)]
