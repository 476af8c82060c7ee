"""Exact quantile trees."""

from torchml.tree._export import export_text
from torchml.tree._regressor import DecisionTreeRegressor

__all__ = ["DecisionTreeRegressor", "export_text"]
