"""Convert the fit in a file of an older format, so that models know only the newest layout.

A migrated model predicts as it did when it was saved. Rules added since do not apply to it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchml._core.learner import LEAVES
from torchml._core.validation.intervals import OFF_THE_STEP

FORMAT_VERSION = 4

Fit = dict[str, Any]

# The forests of version 1's AutoQuantileForest, in order: their extra feature, and whether they
# were fitted to residuals.
_MEMBERS_1 = {
    "extra": (None, False),
    "random": (None, False),
    "fine": ("trend", False),
    "smooth": ("trend", False),
    "correction": ("trend", True),
    "residual": ("centre", True),
    "coarse": ("centre", False),
}


def upgrade(version: int, name: str, fit: Fit) -> Fit:
    """Return the fit of the named model, which was saved in this version, in the newest."""
    for step in _STEPS[version - 1 :]:
        fit = step(name, fit)
    return fit


def _from_1(name: str, fit: Fit) -> Fit:
    fit = {**fit, "_header": {**fit["_header"], "is_amount": None}}
    if name == "DecisionTreeRegressor":
        intervals = {"concentration": fit["concentration"]}
        return fit | _predictor_2(fit, intervals, len(fit["directions"]))
    if name in ("RandomForestRegressor", "ExtraTreesRegressor"):
        # Version 1 read a level that fell on a step as the value further out.
        scores = fit["scores"]
        scores = np.where(scores < 0, np.minimum(scores + OFF_THE_STEP, 0), scores)
        predictor = _predictor_2(
            _forest_2(fit), _intervals_2(scores, fit["ranks"]), len(fit["gains"])
        )
        return {"positions": None, **fit, **predictor, "node_size": LEAVES}
    if name == "AutoQuantileForest":
        outputs = fit["outputs"]
        scores = [np.where(o["scores"] > 0, o["scores"] / o["scale"], o["scores"]) for o in outputs]
        ranks = np.concatenate([output["ranks"] for output in outputs], axis=1)
        learner = {"stacks": list(map(_stack_2, outputs)), "gains": fit["gains"]}
        intervals = _intervals_2(np.concatenate(scores, axis=1), ranks)
        return fit | _predictor_2(learner, intervals, len(fit["gains"]))
    if name in ("Ridge", "RidgeCV"):
        return fit | _ridge_2(fit)
    if name == "ConformalRegressor":
        return {**fit, "clusters": None, "may_stop_at_zero": np.zeros(fit["y"].shape[1], bool)}
    return fit


def _ridge_2(fit: Fit) -> Fit:
    """Convert a Ridge fit that had one set of errors for all rows. Drop a stream's sampled rows."""
    any_row = {
        "values": fit["residuals"],
        "weights": fit["residual_weights"],
        "n_clusters": None,
        "is_tempered": False,
    }
    stream = fit["digest"] and {**fit["digest"], "n_rows": fit["digest"]["count"]}
    errors = {"sets": {"-1": any_row}, "repeated": None}
    return {"errors": errors, "categories": None, "stream": stream}


def _predictor_2(learner: Fit, intervals: Fit, n_features: int) -> Fit:
    novelty = {"repeated": np.empty(0, np.int64), "ignored": np.zeros(n_features, bool), "seen": {}}
    parts = {"encoding": {}, "calibrations": {}, "novelty": novelty}
    return {**parts, "learner": learner, "intervals": intervals}


def _intervals_2(scores: np.ndarray, ranks: np.ndarray) -> Fit:
    """Convert `ranks`, which were cumulative weights in effective rows. No row is a repeat."""
    count = float(ranks[0, 0, -1]) if ranks.size else 0.0
    new = {"values": scores, "weights": np.diff(ranks, prepend=0), "count": count}
    return {"scores": [new, {"values": scores[..., :0], "weights": None, "count": 0.0}]}


def _forest_2(forest: Fit) -> Fit:
    return {**forest, "out_of_bag": forest["outside"]}


def _stack_2(stack: Fit) -> Fit:
    members = [
        {
            "forest": _forest_2(stack["forests"][name]),
            "extra": extra,
            "on_residuals": on_residuals,
            "centre_weight": stack["pulls"].get(name, 0.0),
            "blend_weight": stack["shares"].get(name, 0.0),
        }
        for name, (extra, on_residuals) in _MEMBERS_1.items()
        if name in stack["forests"]
    ]
    return {**stack, "members": members, "trend_weight": stack["pulls"]["trend"]}


def _from_2(name: str, fit: Fit) -> Fit:
    fit = {**fit, "_header": {**fit["_header"], "outlook": None}}
    if "learner" in fit:
        fit |= {"as_of": None, "forecaster": None, "ties": []}
    if name == "AutoQuantileForest":
        stacks = list(map(_stack_3, fit["learner"]["stacks"]))
        fit = fit | {"learner": {**fit["learner"], "stacks": stacks, "n_rounds": 0}}
    return fit


def _stack_3(stack: Fit) -> Fit:
    """Convert a stack of version 2, which had no boosted trees and only pooling forests."""
    members = [{**member, "size": LEAVES, "directions": None} for member in stack["members"]]
    return {**stack, "boosted": None, "members": members}


def _from_3(_name: str, fit: Fit) -> Fit:
    if "learner" in fit:
        fit = fit | {"common_trend": None, "without_ids": None}
    return fit | {"held_out_score": None} if "positions" in fit else fit


_STEPS: list[Callable[[str, Fit], Fit]] = [_from_1, _from_2, _from_3]
