"""Exact quantile trees."""

from torchml.tree._regressor import DecisionTreeRegressor

__all__ = ["DecisionTreeRegressor"]
