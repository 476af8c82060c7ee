"""A distribution centred on a tensor. Its quantiles keep that tensor's device and gradients."""

from typing import Any

import numpy as np
import torch

from torchml._core.distributions import Distribution, Shifted


def shifted(centre: np.ndarray | torch.Tensor, errors: Distribution) -> Shifted:
    """Return the distribution of a centre plus an error."""
    return (_ShiftedTensor if isinstance(centre, torch.Tensor) else Shifted)(centre, errors)


class _ShiftedTensor(Shifted):
    def cdf(self, y: np.ndarray) -> np.ndarray:
        return Shifted(self.centre.numpy(force=True), self.errors).cdf(y)

    def _add(self, errors: np.ndarray) -> Any:
        return self.centre[..., None] + self.centre.new_tensor(errors)
