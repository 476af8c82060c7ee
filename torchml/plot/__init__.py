"""Pictures of trees, intervals, importances and explanations. They need Matplotlib."""

from torchml.plot._charts import calibration, importances, intervals
from torchml.plot._effects import dependence, explanation
from torchml.plot._tree import tree

__all__ = ["calibration", "dependence", "explanation", "importances", "intervals", "tree"]
