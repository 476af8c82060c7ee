"""Write fitted models in a form that runs without Python. This needs the `onnx` package."""

from torchml.export._onnx import to_onnx

__all__ = ["to_onnx"]
