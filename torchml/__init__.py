"""Exact quantile trees and forests, calibrated intervals, and a differentiable Ridge."""

from importlib import import_module
from pkgutil import extend_path
from types import ModuleType
from typing import TYPE_CHECKING

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"

from torchml.model import Model, load

if TYPE_CHECKING:
    from torchml import conformal, ensemble, export, inspection, linear_model, metrics, plot, tree

__all__ = [
    "Model",
    "conformal",
    "ensemble",
    "export",
    "inspection",
    "linear_model",
    "load",
    "metrics",
    "plot",
    "tree",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
