"""What trees and forests do alike before and after they grow."""

from typing import Any, NamedTuple

import numpy as np

from torchml import _predictor
from torchml._core.trees.presort import SortedRows, presort, tame_weights
from torchml._inputs import Features, Schema, Target, check_sample_weight, check_targets


class Training(NamedTuple):
    """Checked training data."""

    schema: Schema
    target: Target
    X: Features
    y: np.ndarray  # (rows, outputs)
    weights: np.ndarray | None  # rescaled; None if all are equal
    total_weight: float  # in the user's units

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any) -> "Training":
        schema, features = Schema.learn(X)
        targets, target = check_targets(y, features.shape[0])
        weights = check_sample_weight(sample_weight, len(targets))
        with np.errstate(over="ignore"):
            total = float(len(targets) if weights is None else weights.sum())
        return cls(schema, target, features, targets, tame_weights(weights), total)

    def presort(self, n_threads: int) -> SortedRows:
        return presort(self.X, self.y, self.weights, self.schema.category_counts > 0, n_threads)

    def weighted_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    def digests(self) -> np.ndarray:
        """Return a hash of each row's features and targets."""
        return _predictor.hash_rows(self.X, self.y)


def column_importances(schema: Schema, feature_gains: np.ndarray) -> np.ndarray:
    """Return each column's share of the gains, with those of the features derived from it."""
    columns = [feature.column for feature in schema.features]
    return np.bincount(columns, feature_gains) / (feature_gains.sum() or 1)
