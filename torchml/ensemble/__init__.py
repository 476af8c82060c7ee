"""Quantile forests."""

from torchml.ensemble._auto import AutoQuantileForest
from torchml.ensemble._forest import ExtraTreesRegressor, RandomForestRegressor

__all__ = ["AutoQuantileForest", "ExtraTreesRegressor", "RandomForestRegressor"]
