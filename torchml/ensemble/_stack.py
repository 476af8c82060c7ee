"""The stack of forests that `AutoQuantileForest` fits to one output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from torchml._copies import first_alike
from torchml._core.saved import HUGE, fetch, fetch_within
from torchml._inputs import Features
from torchml.ensemble._distribution import Forest
from torchml.ensemble._forest import ExtraTreesRegressor, ForestRegressor, RandomForestRegressor
from torchml.ensemble._trend import Trend
from torchml.metrics import pinball_loss

JUDGED_LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])
MOST_JUDGES = 10_000  # rows
BLEND_STEPS = 10
FEWEST_TO_POOL = 10  # rows
MOST_PULL = 2


class Member(NamedTuple):
    kind: type[ForestRegressor]
    settings: dict[str, Any]
    extra: str | None  # the feature that it sees beside the table's: "trend" or "centre"
    on_residuals: bool = False


def _of_the_mean(max_features: float, min_samples_leaf: int) -> dict[str, Any]:
    return {
        "criterion": "squared_error",
        "max_features": max_features,
        "min_samples_leaf": min_samples_leaf,
    }


def _of_the_spread(max_features: float, min_samples_leaf: int) -> dict[str, Any]:
    return {
        "quantile": [0.1, 0.5, 0.9],
        "max_features": max_features,
        "min_samples_leaf": min_samples_leaf,
    }


MEMBERS = {
    "extra": Member(ExtraTreesRegressor, _of_the_mean(1.0, 1), None),
    "random": Member(RandomForestRegressor, _of_the_mean(1 / 3, 1), None),
    "fine": Member(ExtraTreesRegressor, _of_the_mean(1.0, 1), "trend"),
    "smooth": Member(ExtraTreesRegressor, _of_the_mean(0.5, 5), "trend"),
    "correction": Member(ExtraTreesRegressor, _of_the_mean(1.0, 2), "trend", on_residuals=True),
    "residual": Member(ExtraTreesRegressor, _of_the_spread(0.5, 10), "centre", on_residuals=True),
    "coarse": Member(RandomForestRegressor, _of_the_spread(1 / 3, 30), "centre"),
}
FIRST_GUESSES = ("extra", "random", "fine", "smooth")
DISTRIBUTIONS = (*FIRST_GUESSES, "residual", "coarse")

# Grows a member on features, targets and weights.
Grow = Callable[[Member, Features, np.ndarray, np.ndarray | None], Forest]


class View(NamedTuple):
    """Where some rows fall in a stack."""

    leaves: dict[str, np.ndarray]
    centre: np.ndarray


@dataclass(frozen=True, eq=False)
class Stack:
    """Forests that agree on a centre, and a blend of the quantiles that they predict."""

    trend: Trend
    forests: dict[str, Forest]
    mean: float
    pulls: dict[str, float]  # of the trend and of forests' means, on the centre
    shares: dict[str, float]  # of forests' quantiles, in the blend
    limits: np.ndarray  # the least and the most target

    def view(self, X: Features) -> View:
        trend = self.trend.predict(X)
        inputs = {None: X, "trend": with_feature(X, trend)}
        centre = self.mean + self.pulls["trend"] * (trend - self.mean)
        leaves = {}
        for name, forest in self.forests.items():
            member = MEMBERS[name]
            if member.extra not in inputs:
                inputs[member.extra] = with_feature(X, centre)
            leaves[name] = forest.leaves(inputs[member.extra], slice(None))
            if name in self.pulls:
                origin = 0 if member.on_residuals else self.mean
                centre = centre + self.pulls[name] * (forest.means(leaves[name])[:, 0] - origin)
        return View(leaves, centre)

    def quantiles(self, view: View, levels: np.ndarray) -> np.ndarray:
        """Return (rows, levels)."""
        parts = np.array([self.quantiles_of(name, view, levels) for name in self.shares])
        blend = sum(share * part for share, part in zip(self.shares.values(), parts, strict=True))
        # Where the forests agree on a tied target, rounding must not move the blend off it.
        return np.clip(blend, parts.min(axis=0), parts.max(axis=0))

    def quantiles_of(self, name: str, view: View, levels: np.ndarray) -> np.ndarray:
        found = self.forests[name].mixtures[0].quantiles(view.leaves[name], levels[None])
        if MEMBERS[name].on_residuals:
            return (found + view.centre[:, None]).clip(*self.limits)
        return found

    def export(self) -> dict[str, Any]:
        return {
            "trend": self.trend.export(),
            "forests": {name: forest.export() for name, forest in self.forests.items()},
            **{name: getattr(self, name) for name in ("mean", "pulls", "shares", "limits")},
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], category_counts: np.ndarray) -> "Stack":
        forests = {
            name: Forest.restore(
                saved["forests"][name],
                np.append(category_counts, 0) if member.extra else category_counts,
                n_outputs=1,
            )
            for name, member in MEMBERS.items()
            if name in saved["forests"]
        }
        pulls, shares = (
            {name: fetch(saved[part], name, float) for name in saved[part]}
            for part in ("pulls", "shares")
        )
        mean, limits = fetch(saved, "mean", float), fetch_within(saved, "limits", (2,), -HUGE, HUGE)
        largest = [abs(mean), *(np.abs(forest.y).max() for forest in forests.values())]
        in_range = all(value < HUGE for value in largest) and all(
            0 <= weight <= MOST_PULL for weight in (*pulls.values(), *shares.values())
        )
        if not (in_range and shares and {*pulls, *shares} == {"trend", *forests} > set(shares)):
            raise ValueError("the weights of the stack do not match its forests")
        trend = Trend.restore(saved["trend"], len(category_counts))
        return cls(trend, forests, mean, pulls, shares, limits)


def with_feature(X: Features, values: np.ndarray) -> Features:
    if isinstance(X, np.ndarray):
        return np.column_stack([X, values])
    return sparse.hstack([X, sparse.csr_array(values[:, None])], format="csr")


def fit_stack(
    X: Features,
    is_category: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    grow: Grow,
    shares: dict[str, float] | None = None,
) -> Stack:
    """Fit a stack. Its weights are chosen out of bag, and so is the blend unless it is given."""
    judges = slice(None, None, len(y) // MOST_JUDGES + 1)
    mean = float(y[0] + np.average(y - y[0], weights=weights))
    trend, unseen = Trend.fit(X, is_category, y - mean, weights)
    trend = replace(trend, weight=np.append(trend.weight[0] + mean, trend.weight[1:]))
    alike = first_alike(X)
    inputs = {None: X, "trend": with_feature(X, _pooled(unseen, alike) + mean)}
    forests, leaves, guesses = {}, {}, {"trend": unseen}

    def add(name: str, targets: np.ndarray, origin: float) -> np.ndarray:
        """Grow a member, and return how far its means lie from `origin` out of bag."""
        forest = grow(MEMBERS[name], inputs[MEMBERS[name].extra], targets, weights)
        outside = forest.outside_leaves()
        forests[name], leaves[name] = forest.without_outside(), outside[judges].copy()
        return np.nan_to_num(forest.means(outside)[:, 0] - origin)

    guesses |= {name: add(name, y, mean) for name in FIRST_GUESSES}
    pulls, shift = _pull_together(guesses, y - mean, weights)
    correction = {"correction": add("correction", y - mean - shift, 0)}
    more_pulls, more_shift = _pull_together(correction, y - mean - shift, weights)
    centre = mean + shift + more_shift
    inputs["centre"] = with_feature(X, _pooled(centre, alike))
    for name, targets in (("residual", y - centre), ("coarse", y)):
        if shares is None or name in shares:
            add(name, targets, 0)

    stack = Stack(trend, forests, mean, {}, {}, np.array([y.min(), y.max()]))
    if shares is None:
        view = View(leaves, centre[judges])
        shares = _blend(stack, view, y[judges], None if weights is None else weights[judges])
    # Only what the blend needs is kept.
    needs_centre = any(MEMBERS[name].extra == "centre" for name in shares)
    pulls = {"trend": 0.0} | (pulls | more_pulls if needs_centre else {})
    forests = {name: forest for name, forest in forests.items() if name in pulls or name in shares}
    return replace(stack, forests=forests, pulls=pulls, shares=shares)


def _pooled(values: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Average held-out predictions over many rows with the same features.

    Among those they differ only by which target was left out, which would give it away.
    """
    counts = np.bincount(alike)[alike]
    return np.where(counts >= FEWEST_TO_POOL, np.bincount(alike, values / counts)[alike], values)


def _pull_together(
    guesses: dict[str, np.ndarray], y: np.ndarray, weights: np.ndarray | None
) -> tuple[dict[str, float], np.ndarray]:
    """Return the positive weights with which guesses add up closest to y, and that sum."""
    matrix = np.column_stack(list(guesses.values()))
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights / weights.max())
    unit = max(np.abs(y).max(), np.abs(matrix).max()) or 1
    # Few or weak guesses can call for any multiple, which new rows would not bear out.
    pulls = nnls(matrix / unit * roots[:, None], y / unit * roots, maxiter=1000)[0]
    pulls = pulls.clip(max=MOST_PULL)
    return {k: float(pull) for k, pull in zip(guesses, pulls, strict=True) if pull}, matrix @ pulls


def _blend(stack: Stack, view: View, y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    """Add one forest at a time, repeats allowed, and keep the mix with the least pinball loss."""
    found = np.array([stack.quantiles_of(name, view, JUDGED_LEVELS) for name in DISTRIBUTIONS])
    known = ~np.isnan(found[..., 0]).any(axis=0)
    if not known.any():
        return {"coarse": 1.0}
    found, y, weights = found[:, known], y[known], None if weights is None else weights[known]
    total, picks, losses = np.zeros_like(found[0]), [], []
    for count in range(1, BLEND_STEPS + 1):
        mixes = (total + found) / count
        tried = [pinball_loss(y, mix, JUDGED_LEVELS, sample_weight=weights) for mix in mixes]
        picks.append(int(np.argmin(tried)))
        losses.append(min(tried))
        total += found[picks[-1]]
    counts = np.bincount(picks[: np.argmin(losses) + 1])
    return {DISTRIBUTIONS[i]: float(counts[i] / counts.sum()) for i in np.flatnonzero(counts)}
