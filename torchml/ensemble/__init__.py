"""Quantile forests."""

from torchml.ensemble._forest import ExtraTreesRegressor, RandomForestRegressor

__all__ = ["ExtraTreesRegressor", "RandomForestRegressor"]
