"""Pictures of trees, intervals and importances. They need Matplotlib."""

from torchml.plot._charts import calibration, importances, intervals
from torchml.plot._tree import tree

__all__ = ["calibration", "importances", "intervals", "tree"]
