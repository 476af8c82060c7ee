"""The ways in which a model of trees gives the quantiles of a later row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions.calibrated import LARGEST
from torchml._core.forecast.baseline import Baseline
from torchml._core.forecast.outlook import FORWARD_LEVELS
from torchml._core.forecast.series import fetch_features
from torchml._core.learner import ALL_ROWS, LEAVES, Learner
from torchml._core.saved import fetch, fetch_array
from torchml._core.threads import map_blocks


class AsOf(NamedTuple):
    """Replaces the time features of later rows with those of a typical recent time."""

    features: np.ndarray
    values: np.ndarray

    def apply(self, X: np.ndarray) -> np.ndarray:
        X = np.array(X, np.float64)
        X[:, self.features] = self.values
        return X

    @classmethod
    def restore(cls, saved: dict[str, Any], n_features: int) -> "AsOf":
        features = fetch_features(saved, n_features)
        return cls(features, fetch_array(saved, "values", np.float64, features.shape))


class Member(NamedTuple):
    """A baseline, and a learner that is fitted to its residuals without the time features."""

    baseline: Baseline
    learner: Learner
    size: int = LEAVES  # of the nodes that predict

    def rest(self, X: np.ndarray) -> np.ndarray:
        return self.learner.candidate(self.learner.locate(X), 0, self.size).quantiles(
            FORWARD_LEVELS
        )


@dataclass(frozen=True, eq=False)
class Forecaster:
    """For each output, the mean of the quantiles of a member or two."""

    members: list[list[Member]]

    def knows(self, X: np.ndarray) -> np.ndarray:
        """Mark the rows whose series was seen in training."""
        series = (members[0].baseline.trends[0].series for members in self.members)
        return np.all([own.find(X) >= 0 for own in series], axis=0)

    def quantiles(self, X: np.ndarray, horizons: np.ndarray, n_threads: int) -> np.ndarray:
        """Return (rows, outputs, FORWARD_LEVELS)."""

        def of_block(rows: slice) -> np.ndarray:
            own, ahead = X[rows], horizons[rows]
            found = [
                sum(m.baseline.apply(own, ahead, m.rest(own)) / len(members) for m in members)
                for members in self.members
            ]
            return np.stack(found, axis=1).clip(-LARGEST, LARGEST)

        return map_blocks(of_block, len(X), self.members[0][0].learner.rows_per_block, n_threads)

    def export(self) -> list[Any]:
        return [
            [
                {"baseline": m.baseline.export(), "learner": m.learner.export(), "size": m.size}
                for m in members
            ]
            for members in self.members
        ]

    @classmethod
    def restore(
        cls, saved: list[Any], kind: Any, category_counts: np.ndarray, n_outputs: int
    ) -> "Forecaster":
        def member(own: dict[str, Any]) -> Member:
            baseline = Baseline.restore(own["baseline"], len(category_counts))
            if not LEAVES <= (size := fetch(own, "size", int)) <= ALL_ROWS:
                raise ValueError("the node size of a forecast is out of range")
            return Member(baseline, kind.restore(own["learner"], category_counts, 1), size)

        if len(saved) != n_outputs or not all(saved):
            raise ValueError("an output lacks its forecast")
        return cls([list(map(member, members)) for members in saved])
