"""What the boosted models predict with: a centre for each row, and forests for the spread."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torchml._core import Features
from torchml._core.boosting.averaged import AveragedTrees
from torchml._core.boosting.sums import TreeSum
from torchml._core.boosting.trend import Trend
from torchml._core.distributions import Blend, Clipped, Distribution, Shifted, Stacked
from torchml._core.learner import ALL_ROWS, LEAVES, Learner
from torchml._core.saved import HUGE, fetch, fetch_array, fetch_within
from torchml._core.trees.forest import Forest

MOST_WEIGHT = 2


class Centre(NamedTuple):
    """A constant, plus a weighted linear trend around that constant, plus boosted trees."""

    mean: float
    trend: Trend | None
    trend_weight: float
    boosted: TreeSum | None  # which sees the trend as a feature, if there is one

    def locate(self, X: Features) -> tuple[np.ndarray, Features]:
        """Return each row's centre, and the features that the boosted trees see."""
        centre = np.full(X.shape[0], self.mean)
        if self.trend is not None:
            trend = self.trend.predict(X)
            centre += self.trend_weight * (trend - self.mean)
            X = with_feature(X, trend)
        return centre if self.boosted is None else centre + self.boosted.predict(X), X

    def export(self) -> dict[str, Any]:
        return self._asdict() | {
            "trend": self.trend and self.trend.export(),
            "boosted": self.boosted and self.boosted.export(),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Centre":
        mean, weight = fetch(saved, "mean", float), fetch(saved, "trend_weight", float)
        if not (0 <= weight <= 2 * MOST_WEIGHT and abs(mean) < HUGE):
            raise ValueError("the weights of the stack are out of range")
        trend = boosted = None
        if saved["trend"] is not None:
            trend = Trend.restore(saved["trend"], len(category_counts))
            category_counts = np.append(category_counts, 0)
        if saved["boosted"] is not None:
            boosted = TreeSum.restore(saved["boosted"], category_counts)
        return cls(mean, trend, weight, boosted)


class Member(NamedTuple):
    """One forest of a stack, with its inputs and its weights."""

    forest: Forest
    extra: str | None  # the feature that it sees beside the table's: "trend" or "centre"
    on_residuals: bool  # whether its targets are measured from the centre so far
    averaged: (
        AveragedTrees | None
    )  # if its trees' quantiles are averaged, and not their rows pooled
    size: int = LEAVES  # of the nodes that it predicts from in the blend
    centre_weight: float = 0.0  # of its mean, in the centre; only files before format 3 have any
    blend_weight: float = 0.0  # of its quantiles, in the blend

    def export(self) -> dict[str, Any]:
        fields = self._asdict()
        averaged = fields.pop("averaged")
        directions = averaged and averaged.directions
        return {**fields, "forest": self.forest.export(), "directions": directions}

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Member":
        extra, weights = saved["extra"], [fetch(saved, name, float) for name in cls._fields[-2:]]
        counts = category_counts if extra is None else np.append(category_counts, 0)
        forest, size = Forest.restore(saved["forest"], counts, 1), fetch(saved, "size", int)
        if not (
            extra in (None, "trend", "centre")
            and all(0 <= weight <= MOST_WEIGHT for weight in weights)
            and np.abs(forest.y).max() < HUGE
            and abs(size) < ALL_ROWS
        ):
            raise ValueError("a forest of the stack is out of range")
        averaged = None
        if saved["directions"] is not None:
            directions = fetch_array(saved, "directions", np.int8, counts.shape)
            averaged = AveragedTrees(forest, directions)
        return cls(forest, extra, fetch(saved, "on_residuals", bool), averaged, size, *weights)


class Places(NamedTuple):
    """Where some rows fall in a stack."""

    leaves: list[np.ndarray]  # in each member
    centre: np.ndarray


@dataclass(frozen=True, eq=False)
class Stack:
    """A centre, and forests. The last two learn from the residuals, and from the targets."""

    centre: Centre
    members: list[Member]  # those that see the centre come after all that move it
    limits: np.ndarray  # the minimum and maximum target
    scale: float  # a power of two that multiplies y and the fields above, to avoid overflow

    def locate(self, X: Features, among: Sequence[np.ndarray] = ()) -> Places:
        """Return the rows' centres and leaves, skipping the trees that are -1 in `among`."""
        centre, with_trend = self.centre.locate(X)
        inputs, leaves = {None: X, "trend": with_trend}, []
        for i, member in enumerate(self.members):
            if member.extra not in inputs:
                inputs[member.extra] = with_feature(X, centre)
            found = member.forest.locate(inputs[member.extra])
            leaves.append(np.where(among[i] < 0, among[i], found) if among else found)
            if member.centre_weight:
                origin = 0 if member.on_residuals else self.centre.mean
                means = member.forest.means(leaves[-1], 0)
                centre = centre + member.centre_weight * (means - origin)
        return Places(leaves, centre)

    def candidate(self, places: Places, size: int) -> Distribution:
        """Return the blend of the members for `LEAVES`, and all the targets for `ALL_ROWS`.

        Any other size blends only the averaged members, at that node size.
        """
        if size == ALL_ROWS:
            return Clipped(self.of_member(-1, places, size), self.limits, self.scale)
        shares = self._blend if size == LEAVES else self._resized_blend
        parts = [self.of_member(i, places, size) for i in shares]
        whole = parts[0] if len(parts) == 1 else Blend(parts, list(shares.values()))
        return Clipped(whole, self.limits, self.scale)

    @cached_property
    def _blend(self) -> dict[int, float]:
        return {i: m.blend_weight for i, m in enumerate(self.members) if m.blend_weight}

    @cached_property
    def _resized_blend(self) -> dict[int, float]:
        shares = {i: share for i, share in self._blend.items() if self.members[i].averaged}
        total = sum(shares.values())
        return {i: share / total for i, share in shares.items()} or {-2 % len(self.members): 1.0}

    def of_targets(self, places: Places) -> Distribution:
        """Return the distribution of the forest of targets that weighs most in the blend."""
        weights = [-1 if m.on_residuals or m.averaged else m.blend_weight for m in self.members]
        return Clipped(self.of_member(int(np.argmax(weights)), places), self.limits, self.scale)

    def of_member(self, index: int, places: Places, size: int = LEAVES) -> Distribution:
        member, leaves = self.members[index], places.leaves[index]
        size = member.size if size == LEAVES else size
        if member.averaged is None:
            found = member.forest.candidate(leaves, 0, size)
        else:
            found = member.averaged.candidate(leaves, size)
        return Clipped(Shifted(places.centre, found), self.limits) if member.on_residuals else found

    def export(self) -> dict[str, Any]:
        members = [member.export() for member in self.members]
        return self.centre.export() | {
            "members": members,
            "limits": self.limits,
            "scale": self.scale,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Stack":
        centre = Centre.restore(saved, category_counts)
        members = [Member.restore(member, category_counts) for member in saved["members"]]
        limits, scale = (
            fetch_within(saved, "limits", (2,), -HUGE, HUGE),
            fetch(saved, "scale", float),
        )
        if not (
            0 < scale < np.inf
            and float(np.abs(limits).max()) / scale < np.inf
            and any(member.blend_weight for member in members)
        ):
            raise ValueError("the weights of the stack are out of range")
        if centre.trend is None and any(member.extra == "trend" for member in members):
            raise ValueError("the stack lacks its trend")
        return cls(centre, members, limits, scale)


@dataclass(frozen=True, eq=False)
class Stacks(Learner):
    """A stack for each output."""

    stacks: list[Stack]
    gains: np.ndarray
    n_rounds: int  # the most that any boosted sum kept

    @property
    def looks_up_ties(self) -> bool:  # type: ignore[override]
        """A blend can miss a tied target by a hair, but a forest that pools its rows knows it."""
        return not all(member.averaged for stack in self.stacks for member in stack.members)

    @property
    def n_outputs(self) -> int:
        return len(self.stacks)

    @property
    def rows_per_block(self) -> int:
        return max(self.stacks[0].members[0].forest.rows_per_block, 256)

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
        return {**vars(self), "stacks": [stack.export() for stack in self.stacks]}

    @classmethod
    def restore(
        cls, saved: dict[str, Any], category_counts: np.ndarray, n_outputs: int
    ) -> "Stacks":
        stacks = [Stack.restore(stack, category_counts) for stack in saved["stacks"]]
        if len(stacks) != n_outputs:
            raise ValueError("an output lacks its model")
        gains = fetch_within(saved, "gains", category_counts.shape, -HUGE, HUGE)
        return cls(stacks, gains, fetch(saved, "n_rounds", int))


def with_feature(X: Features, values: np.ndarray) -> Features:
    if isinstance(X, np.ndarray):
        return np.column_stack([X, values])
    return sparse.hstack([X, sparse.csr_array(values[:, None])], format="csr")
