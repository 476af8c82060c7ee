"""What the two boosted models are made of."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torchml._core.boosting.rounds import Schedule
from torchml._core.trees.training import TrainingRows

SPREAD_LEVELS = (0.1, 0.5, 0.9)
ROUNDS_PER_TREE = 7  # the most that AutoQuantileForest boosts, per tree of a forest
THIN_SHARE = 0.1  # a sparse table with at most this share of stored cells uses exact thresholds
TRIAL_SPEED, TRIAL_TREES = 3, 30


class Recipe(NamedTuple):
    """How to grow one forest of a stack."""

    levels: tuple[float, ...] | None
    min_leaf: int
    feature_share: float
    random_thresholds: bool
    extra: str | None = None
    on_residuals: bool = False
    pools_rows: bool = False  # pooling keeps ties and several modes, but cannot obey constraints
    draws: float = 1.0  # bootstrap draws per row


RESIDUALS = Recipe(SPREAD_LEVELS, 10, 0.5, True, "centre", on_residuals=True)
TARGETS = Recipe(SPREAD_LEVELS, 10, 0.5, True, "centre")
NEIGHBOURS = Recipe(None, 1, 1.0, True, pools_rows=True, draws=1.5)
POOLED_TARGETS = Recipe(SPREAD_LEVELS, 20, 1 / 3, False, "centre", pools_rows=True)


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    has_several_sums: bool
    recipes: tuple[Recipe, ...]  # the last two are fitted to the residuals and to the targets
    n_trees: int  # in each forest
    most_draws: int  # for one tree of a forest; this bounds the size of the model

    @classmethod
    def of_booster(cls, schedule: Schedule) -> "Plan":
        n_trees = min(max(schedule.most_rounds // 10, 10), 50)
        return cls(schedule, False, (RESIDUALS, TARGETS), n_trees, 15_000)

    @classmethod
    def of_auto(cls, n_trees: int) -> "Plan":
        schedule = Schedule(ROUNDS_PER_TREE * n_trees)
        recipes = (NEIGHBOURS, RESIDUALS, POOLED_TARGETS)
        return cls(schedule, True, recipes, n_trees, 36_000)

    def recipes_for(self, table: TrainingRows) -> tuple[Recipe, ...]:
        recipes = (RESIDUALS, TARGETS) if table.directions.any() else self.recipes
        X = table.X
        if isinstance(X, np.ndarray) or X.nnz > THIN_SHARE * X.shape[0] * X.shape[1]:
            return recipes
        # Only the search for exact thresholds skips the zeros, which makes it many times quicker.
        return tuple(recipe._replace(random_thresholds=False) for recipe in recipes)

    def for_trials(self) -> "Plan":
        """Return a plan that gives nearly the same model in about a third of the time."""
        return replace(
            self,
            schedule=_hurried(self.schedule),
            n_trees=min(self.n_trees, max(self.n_trees // TRIAL_SPEED, TRIAL_TREES)),
        )


def _hurried(schedule: Schedule) -> Schedule:
    """Boost fewer folds, in fewer and longer steps, unless the steps are long already."""
    speed = min(max(0.3 / schedule.learning_rate, 1), TRIAL_SPEED)
    return replace(
        schedule,
        most_rounds=max(round(schedule.most_rounds / speed), 1),
        learning_rate=schedule.learning_rate * speed,
        rows_boosted=-(-schedule.rows_boosted // TRIAL_SPEED),
        patience=schedule.patience and max(round(schedule.patience / speed), 1),
    )
