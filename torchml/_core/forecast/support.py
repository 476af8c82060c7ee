"""The values that targets can take, so that forecasts keep whole numbers and exact zeros."""

from typing import Any, NamedTuple

import numpy as np

from torchml._core.distributions.calibrated import LARGEST
from torchml._core.saved import fetch_array, fetch_within

FEW_ZEROS = 0.02  # of the rows


class Support(NamedTuple):
    """Each field has an entry for each output."""

    is_amount: np.ndarray  # no target was negative
    is_whole: np.ndarray  # all were whole numbers
    near_zero: np.ndarray  # an amount below this counts as zero, where zeros are common

    @classmethod
    def of(cls, y: np.ndarray) -> "Support":
        near_zero = [
            np.quantile(own[own > 0], 0.05) / 2 if FEW_ZEROS < np.mean(own <= 0) < 1 else 0.0
            for own in y.T
        ]
        yes = np.ones(y.shape[1], bool)
        return cls(yes, yes, np.array(near_zero)).including(y)

    @classmethod
    def of_ladders(cls, table: np.ndarray, is_amount: np.ndarray) -> "Support":
        """Infer the support from quantiles. For whole numbers, most are whole or end in .5."""
        is_whole = ((table % 0.5 == 0).mean(axis=(0, 2)) > 0.7) & table.any(axis=(0, 2))
        return cls(is_amount, is_whole, np.zeros(len(is_amount)))

    def including(self, y: np.ndarray) -> "Support":
        is_amount, is_whole = (y >= 0).all(axis=0), (y % 1 == 0).all(axis=0)
        return Support(self.is_amount & is_amount, self.is_whole & is_whole, self.near_zero)

    def snap(self, values: Any) -> Any:
        """Move values (rows, outputs, k) to the nearest that a target can take."""
        if self.is_whole.any():
            values = np.where(self.is_whole[:, None], np.floor(values + 0.5), values)
        return np.where(
            values < np.where(self.is_amount, self.near_zero, -np.inf)[:, None], 0.0, values
        )

    def cells(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the most value that `snap` moves to each target (rows, outputs)."""
        half, is_zero = self.is_whole / 2, self.is_amount & (y == 0)
        return np.where(is_zero, -np.inf, y - half), np.maximum(
            y + half, np.where(is_zero, self.near_zero, y)
        )

    @classmethod
    def restore(cls, saved: dict[str, Any], n_outputs: int) -> "Support":
        flags = (fetch_array(saved, name, np.bool_, (n_outputs,)) for name in cls._fields[:2])
        return cls(*flags, fetch_within(saved, "near_zero", (n_outputs,), 0, LARGEST))  # type: ignore[call-arg]
