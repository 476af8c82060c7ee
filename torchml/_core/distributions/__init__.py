"""What a model predicts: a distribution for each row and output."""

from torchml._core.distributions.base import Distribution
from torchml._core.distributions.combined import Blockwise, Grouped, Joint, Stacked
from torchml._core.distributions.empirical import Empirical, Errors, SortedSets
from torchml._core.distributions.mixture import LeafMixture, Mixture
from torchml._core.distributions.transforms import Blend, Clipped, Recalibrated, Shifted, Spliced

__all__ = [
    "Blend",
    "Blockwise",
    "Clipped",
    "Distribution",
    "Empirical",
    "Errors",
    "Grouped",
    "Joint",
    "LeafMixture",
    "Mixture",
    "Recalibrated",
    "Shifted",
    "SortedSets",
    "Spliced",
    "Stacked",
]
