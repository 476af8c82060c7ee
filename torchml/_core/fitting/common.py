"""Steps that the fits of trees, forests and stacks share."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from torchml._core.fitting.categories import CategoryEncoder
from torchml._core.learner import Learner
from torchml._core.robust import spread_of
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import Fold, cross_validation_folds
from torchml._core.validation.trials import FoldTrial

# Fits a learner to some rows of an encoded table.
Fit = Callable[[TrainingRows, np.ndarray], Learner]


def with_equal_outputs(table: TrainingRows) -> TrainingRows:
    """Let splits see each output in units of its own spread, so that all count alike."""
    if table.y.shape[1] == 1:
        return table
    scales = np.array([spread_of(y) for y in table.y[table.weighted].T])
    # Dividing by less could overflow.
    return replace(table, output_scales=np.maximum(scales, np.abs(table.y).max(axis=0) / 1e300))


def draw_folds(table: TrainingRows, enough: int, random: np.random.Generator) -> list[Fold]:
    """Return folds of rows like those that the model will meet: any row, or a new cluster."""
    return cross_validation_folds(table.weighted, table.clusters_of(table.weighted), enough, random)


def run_trials(
    encoder: CategoryEncoder, features: tuple[int, ...], fit: Fit, folds: Sequence[Fold]
) -> list[FoldTrial]:
    """Fit once without each fold. The fold is also left out of the category statistics."""
    tables = (encoder.encode(features, fold.fitted) for fold in folds)
    return [
        FoldTrial(fit(table, fold.fitted), table, fold)
        for table, fold in zip(tables, folds, strict=True)
    ]
