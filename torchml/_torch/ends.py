"""Rules that every model applies to the ends of its intervals, as arrays or as tensors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True, eq=False)
class EndRules:
    """Adjusts the ends of intervals by two rules.

    A two-sided interval must contain the median. If an output is an amount, meaning that none of
    its training targets was negative, a finite low end below zero is raised to zero or to the
    median, whichever is lower.
    """

    is_amount: np.ndarray  # (..., 1, outputs): whether no training target was negative

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None) -> "EndRules":
        """Learn the rules from targets (..., rows, outputs) and their weights (..., rows)."""
        is_negative = y < 0 if weights is None else (y < 0) & (weights > 0)[..., None]
        return cls(~np.any(is_negative, axis=-2, keepdims=True))

    @cached_property
    def _has_amounts(self) -> bool:
        return bool(self.is_amount.any())

    def apply(self, low: Any, median: Any, high: Any, two_sided: bool) -> tuple[Any, Any]:
        in_torch = isinstance(low, torch.Tensor)
        xp: Any = torch if in_torch else np
        if two_sided:
            low, high = xp.minimum(low, median), xp.maximum(high, median)
        if self._has_amounts and (in_torch or np.count_nonzero(low < 0)):
            is_amount = (
                torch.tensor(self.is_amount, device=low.device) if in_torch else self.is_amount
            )
            floor = xp.minimum(median, xp.zeros_like(median))
            low = xp.where(is_amount & (low < floor) & (low > -math.inf), floor, low)
        return low, high
