import onnxruntime
import pytest
from served import ask

from torchml.export._proto import serialise


@pytest.fixture
def evaluate():
    """Run any tensor of a graph on some rows."""
    return lambda tensor, X: ask(onnxruntime.InferenceSession(serialise(tensor, "out", {})), X)
