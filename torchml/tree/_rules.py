"""From an estimator's parameters to the rules that the grower follows."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from torchml._core.trees.kernels import criterion
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.rules import Rules
from torchml._inputs import check_integer, check_levels, check_option, check_real, rows_in_share

CRITERIA = ("quantile", "absolute_error", "squared_error")
UNLIMITED = 2**31 - 1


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
    model: Any,
    sample: SortedRows,
    *,
    random_thresholds: bool,
    shuffle: bool,
    auto_leaf: int,
    auto_significance: float,
) -> Rules:
    """Check the parameters that trees and forests share, and settle them for one sample.

    The last two arguments say what `min_samples_leaf="auto"` means to this model.
    """
    levels = trained_levels(model)
    n_outputs, n_rows = sample.y.shape
    n_features = len(sample.features)
    auto = isinstance(model.min_samples_leaf, str)
    if auto:
        check_option(model.min_samples_leaf, "min_samples_leaf", ["auto"])
    min_leaf = (
        auto_leaf if auto else row_count(model.min_samples_leaf, "min_samples_leaf", 1, n_rows)
    )
    min_split = row_count(model.min_samples_split, "min_samples_split", 2, n_rows)
    max_features = _feature_count(model.max_features, n_features)
    leaf_share = check_real(model.min_weight_fraction_leaf, "min_weight_fraction_leaf", 0.0, 0.5)
    scale = criterion.scale_for(max(sample.y.max(), -sample.y.min()))
    total_weight = sample.total_weight

    def as_loss(name: str) -> float:
        impurity = check_real(getattr(model, name), name) * scale * (1 if levels else scale)
        return impurity * loss_per_impurity(model, total_weight, n_outputs)

    return Rules(
        pinball=levels is not None,
        levels=np.sort(levels or [0.5]),
        random_thresholds=random_thresholds,
        shuffle=shuffle or max_features < n_features,
        max_depth=_limit(model.max_depth, "max_depth", 1) or UNLIMITED,
        min_split=max(min_split, 2 * min_leaf),
        min_leaf=min_leaf,
        max_features=max_features,
        min_leaf_weight=leaf_share * total_weight * (1 - 1e-12),
        min_gain=as_loss("min_impurity_decrease"),
        min_significance=auto_significance if auto else 0.0,
        scale=scale,
        max_leaves=_limit(model.max_leaf_nodes, "max_leaf_nodes", 2),
        split_cost=as_loss("ccp_alpha"),
    )


def row_count(value: Any, name: str, least: int, n_rows: int) -> int:
    """Read a number of rows that is given as a count or as a fraction."""
    if isinstance(value, Integral):
        return min(check_integer(value, name, least), UNLIMITED)
    share = check_real(value, name, 0.0, 1.0, "right")
    return max(least, rows_in_share(share, n_rows))


def _limit(value: Any, name: str, least: int) -> int | None:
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
