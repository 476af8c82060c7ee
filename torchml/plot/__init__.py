"""Pictures of trees, intervals, forecasts, importances and explanations. They need Matplotlib."""

from torchml.plot._charts import calibration, importances, intervals
from torchml.plot._effects import dependence, explanation
from torchml.plot._forecast import forecast
from torchml.plot._tree import tree

__all__ = [
    "calibration",
    "dependence",
    "explanation",
    "forecast",
    "importances",
    "intervals",
    "tree",
]
