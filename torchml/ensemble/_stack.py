"""The stacks of forests that `AutoQuantileForest` predicts with, one for each output."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torchml._core import Features
from torchml._core.distributions import Blend, Clipped, Distribution, Shifted, Stacked
from torchml._core.learner import ALL_ROWS, LEAVES, Learner
from torchml._core.saved import HUGE, fetch, fetch_within
from torchml._core.trees.forest import Forest
from torchml.ensemble._trend import Trend

MOST_WEIGHT = 2


class Member(NamedTuple):
    """One forest of a stack, and its part there."""

    forest: Forest
    extra: str | None  # the feature that it sees beside the table's: "trend" or "centre"
    on_residuals: bool  # whether its targets are measured from the centre so far
    centre_weight: float = 0.0  # of its mean, in the centre
    blend_weight: float = 0.0  # of its quantiles, in the blend

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Member":
        extra, weights = saved["extra"], [fetch(saved, name, float) for name in cls._fields[-2:]]
        counts = category_counts if extra is None else np.append(category_counts, 0)
        forest = Forest.restore(saved["forest"], counts, n_outputs=1)
        if not (
            extra in (None, "trend", "centre")
            and all(0 <= weight <= MOST_WEIGHT for weight in weights)
            and np.abs(forest.y).max() < HUGE
        ):
            raise ValueError("a forest of the stack is out of range")
        return cls(forest, extra, fetch(saved, "on_residuals", bool), *weights)


class Places(NamedTuple):
    """Where some rows fall in a stack."""

    leaves: list[np.ndarray]  # in each member
    centre: np.ndarray


@dataclass(frozen=True, eq=False)
class Stack:
    """Forests that agree on a centre, and a blend of the quantiles that they predict."""

    trend: Trend
    trend_weight: float
    mean: float
    members: list[Member]  # those that see the centre come after all that move it
    limits: np.ndarray  # the least and the most target
    scale: float  # a power of two on y and all the above, which keeps squares and sums in range

    def locate(self, X: Features) -> Places:
        trend = self.trend.predict(X)
        inputs = {None: X, "trend": with_feature(X, trend)}
        centre, leaves = self.mean + self.trend_weight * (trend - self.mean), []
        for member in self.members:
            if member.extra not in inputs:
                inputs[member.extra] = with_feature(X, centre)
            leaves.append(member.forest.locate(inputs[member.extra]))
            if member.centre_weight:
                origin = 0 if member.on_residuals else self.mean
                means = member.forest.means(leaves[-1], 0)
                centre = centre + member.centre_weight * (means - origin)
        return Places(leaves, centre)

    def candidate(self, places: Places, size: int) -> Distribution:
        """Return the blend. Larger nodes are those of the residuals, and all rows the targets'."""
        whole: Distribution
        if size == LEAVES:
            blended = [i for i, member in enumerate(self.members) if member.blend_weight]
            parts = [self.of_member(i, places) for i in blended]
            whole = Blend(parts, [self.members[i].blend_weight for i in blended])
        else:
            whole = self.of_member(-1 if size == ALL_ROWS else -2 % len(self.members), places, size)
        return Clipped(whole, self.limits, self.scale)

    def of_targets(self, places: Places) -> Distribution:
        """Return the distribution of the forest of targets that weighs most in the blend."""
        weights = [-1 if m.on_residuals else m.blend_weight for m in self.members]
        return Clipped(self.of_member(int(np.argmax(weights)), places), self.limits, self.scale)

    def of_member(self, index: int, places: Places, size: int = LEAVES) -> Distribution:
        member = self.members[index]
        found = member.forest.candidate(places.leaves[index], 0, size)
        return Clipped(Shifted(places.centre, found), self.limits) if member.on_residuals else found

    def export(self) -> dict[str, Any]:
        members = [{**m._asdict(), "forest": m.forest.export()} for m in self.members]
        return {**vars(self), "trend": self.trend.export(), "members": members}

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Stack":
        members = [Member.restore(member, category_counts) for member in saved["members"]]
        weight, mean, scale = (fetch(saved, n, float) for n in ("trend_weight", "mean", "scale"))
        limits = fetch_within(saved, "limits", (2,), -HUGE, HUGE)
        if not (
            0 <= weight <= MOST_WEIGHT
            and abs(mean) < HUGE
            and 0 < scale < np.inf
            and float(np.abs(limits).max()) / scale < np.inf
            and any(member.blend_weight for member in members)
        ):
            raise ValueError("the weights of the stack are out of range")
        trend = Trend.restore(saved["trend"], len(category_counts))
        return cls(trend, weight, mean, members, limits, scale)


@dataclass(frozen=True, eq=False)
class Stacks(Learner):
    """A stack for each output."""

    stacks: list[Stack]
    gains: np.ndarray

    keeps_ties = False

    @property
    def n_outputs(self) -> int:
        return len(self.stacks)

    @property
    def rows_per_block(self) -> int:
        return self.stacks[0].members[0].forest.rows_per_block

    def locate(self, X: Features) -> list[Places]:
        return [stack.locate(X) for stack in self.stacks]

    def candidate(self, places: list[Places], output: int, size: int) -> Distribution:
        return self.stacks[output].candidate(places[output], size)

    def of_targets(self, places: list[Places]) -> Distribution:
        pairs = zip(self.stacks, places, strict=True)
        return Stacked([stack.of_targets(own) for stack, own in pairs])

    @property
    def feature_gains(self) -> np.ndarray:
        return self.gains

    def export(self) -> dict[str, Any]:
        return {"stacks": [stack.export() for stack in self.stacks], "gains": self.gains}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "Stacks":
        stacks = [Stack.restore(stack, category_counts) for stack in saved["stacks"]]
        if len(stacks) != n_outputs:
            raise ValueError("an output lacks its model")
        return cls(stacks, fetch_within(saved, "gains", category_counts.shape, -HUGE, HUGE))


def with_feature(X: Features, values: np.ndarray) -> Features:
    if isinstance(X, np.ndarray):
        return np.column_stack([X, values])
    return sparse.hstack([X, sparse.csr_array(values[:, None])], format="csr")
