"""Intervals with a finite-sample guarantee, around any model."""

from torchml.conformal._regressor import ConformalRegressor

__all__ = ["ConformalRegressor"]
