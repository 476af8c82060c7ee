"""Quantile forests and boosting."""

from torchml.ensemble._auto import AutoQuantileForest
from torchml.ensemble._boosting import GradientBoostingRegressor
from torchml.ensemble._forest import ExtraTreesRegressor, RandomForestRegressor

__all__ = [
    "AutoQuantileForest",
    "ExtraTreesRegressor",
    "GradientBoostingRegressor",
    "RandomForestRegressor",
]
