"""Turn an estimator's parameters into the rules for growing its trees."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend

from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import UNLIMITED, Rules
from torchml._inputs import (
    Schema,
    as_numbers,
    check_integer,
    check_levels,
    check_option,
    check_real,
    rows_in_share,
)

CRITERIA = ("quantile", "absolute_error", "squared_error")

_count_cores = cache(joblib.cpu_count)


def count_threads(n_jobs: Any, default: int) -> int:
    """Read `n_jobs` as scikit-learn does: -1 is all cores, -2 all but one, and None asks joblib."""
    if n_jobs is None:
        backend, n_jobs = get_active_backend()
        if n_jobs is None:  # inside a worker of a parallel search, the cores are already busy
            n_jobs = 1 if backend.nesting_level else default
    elif check_integer(n_jobs, "n_jobs", -(2**15), 2**15) == 0:
        raise ValueError("n_jobs must not be 0.")
    return int(n_jobs) if n_jobs > 0 else max(_count_cores() + 1 + int(n_jobs), 1)


def is_auto(value: Any, name: str) -> bool:
    return isinstance(value, str) and bool(check_option(value, name, ["auto"]))


def tunes_itself(model: Any) -> bool:
    """Whether `min_samples_leaf` is "auto"."""
    return is_auto(model.min_samples_leaf, "min_samples_leaf")


def trained_levels(model: Any) -> tuple[float, ...] | None:
    """Return the levels whose pinball loss the model minimises, or None for the squared error."""
    check_option(model.criterion, "criterion", CRITERIA)
    levels, _ = check_levels(model.quantile, "quantile")
    if model.criterion != "quantile" and levels != [0.5]:
        raise ValueError(
            f"quantile={model.quantile!r} needs criterion='quantile', not {model.criterion!r}."
        )
    return None if model.criterion == "squared_error" else tuple(levels)


def loss_per_impurity(model: Any, total_weight: float, n_outputs: int) -> float:
    """Return the summed loss that makes one unit of scikit-learn's impurity."""
    return total_weight * n_outputs / (2 if model.criterion == "absolute_error" else 1)


def read_rules(
    model: Any, sample: SortedRows, *, random_thresholds: bool, shuffle: bool, auto_leaf: int
) -> Rules:
    """Check the parameters that trees and forests share, and resolve them for this sample."""
    levels = trained_levels(model)
    n_outputs, n_rows = sample.y.shape
    n_features, min_leaf = len(sample.features), auto_leaf
    if not tunes_itself(model):
        min_leaf = row_count(model.min_samples_leaf, "min_samples_leaf", 1, n_rows)
    min_split = row_count(model.min_samples_split, "min_samples_split", 2, n_rows)
    max_features = _feature_count(model.max_features, n_features)
    leaf_share = check_real(model.min_weight_fraction_leaf, "min_weight_fraction_leaf", 0.0, 0.5)
    plain = Rules.of(sample, levels, min_leaf, random_thresholds=random_thresholds)
    scale, total_weight = plain.scale, sample.total_weight

    def as_loss(name: str) -> float:
        impurity = check_real(getattr(model, name), name) * scale * (1 if levels else scale)
        return impurity * loss_per_impurity(model, total_weight, n_outputs)

    return replace(
        plain,
        shuffle=shuffle or max_features < n_features,
        max_depth=optional_limit(model.max_depth, "max_depth", 1) or UNLIMITED,
        min_split=max(min_split, 2 * min_leaf),
        max_features=max_features,
        min_leaf_weight=leaf_share * total_weight * (1 - 1e-12),
        min_gain=as_loss("min_impurity_decrease"),
        max_leaves=optional_limit(model.max_leaf_nodes, "max_leaf_nodes", 2),
        split_cost=as_loss("ccp_alpha"),
    )


def read_constraints(constraints: Any, schema: Schema) -> dict[str, Any]:
    """Turn `monotonic_cst`, a sequence or a dict by name, into fields of `TrainingRows`."""
    if constraints is None:
        return {}
    if isinstance(constraints, Mapping):
        names = schema.names or ()
        if unknown := [name for name in constraints if name not in names]:
            raise ValueError(f"monotonic_cst names columns that X does not have: {unknown}.")
        constraints = [constraints.get(name, 0) for name in names]
    given = as_numbers(constraints, "monotonic_cst")
    if given.shape != (schema.n_columns,) or not np.isin(given, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {schema.n_columns} columns, "
            f"got {constraints!r}."
        )
    for feature in schema.features:
        if given[feature.column] and feature.kind == "category":
            raise ValueError(f"monotonic_cst cannot order the categories of {feature.name!r}.")
    directions = np.zeros(schema.n_features, np.int8)
    directions[: schema.n_columns] = given
    # A split on the hour or weekday of a constrained timestamp would break its constraint.
    derived = range(schema.n_columns, schema.n_features)
    unused = tuple(index for index in derived if given[schema.features[index].column])
    return {"directions": directions, "unused": unused}


def row_count(value: Any, name: str, least: int, n_rows: int) -> int:
    """Read a number of rows that is given as a count or as a fraction."""
    if isinstance(value, Integral):
        return min(check_integer(value, name, least), UNLIMITED)
    share = check_real(value, name, 0.0, 1.0, "right")
    return max(least, rows_in_share(share, n_rows))


def optional_limit(value: Any, name: str, least: int) -> int | None:
    return None if value is None else min(check_integer(value, name, least), UNLIMITED)


def _feature_count(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, Integral):
        return min(check_integer(value, "max_features", 1), n_features)
    if isinstance(value, str):
        root = check_option(value, "max_features", ("sqrt", "log2")) == "sqrt"
        return max(1, int(math.sqrt(n_features) if root else math.log2(n_features)))
    return max(1, int(check_real(value, "max_features", 0.0, 1.0, "right") * n_features))
