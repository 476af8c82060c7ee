"""Exact quantile trees and forests, calibrated intervals, and a differentiable Ridge."""

from pkgutil import extend_path

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"
