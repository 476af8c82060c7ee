"""Differentiable ridge regression."""

from torchml.linear_model._ridge import Ridge
from torchml.linear_model._ridge_cv import RidgeCV

__all__ = ["Ridge", "RidgeCV"]
