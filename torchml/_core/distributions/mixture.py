"""A forest's distribution: the training targets, weighted by the nodes shared with a row."""

from collections.abc import Callable

import numpy as np

from torchml import _predictor
from torchml._core.distributions.base import Distribution


class Mixture(Distribution):
    """An even mix of one node from each tree. In `nodes` (rows, trees), -1 leaves a tree out."""

    def __init__(self, kernel: _predictor.Mixture, nodes: np.ndarray) -> None:
        self.kernel, self.nodes, self.shape = kernel, nodes, (len(nodes),)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.kernel.quantiles(self.nodes, levels.reshape(-1, levels.shape[-1]))

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self.kernel.means(self.nodes, low, high)


class LeafMixture(Mixture):
    """A mixture of leaves. Their values are sorted, so `cdf` and `locate` are exact."""

    kernel: _predictor.LeafMixture

    def __init__(
        self, kernel: _predictor.LeafMixture, leaves: np.ndarray, means: Callable[[], np.ndarray]
    ) -> None:
        """`means` gives the means of the whole distributions, from those of the leaves."""
        super().__init__(kernel, leaves)
        self.means = means

    def mean(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self.means() if (low, high) == (0, 1) else super().mean(low, high)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.locate(y)[:, 0]

    def locate(self, y: np.ndarray) -> np.ndarray:
        return self.kernel.locate(self.nodes, y).T
