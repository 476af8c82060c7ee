import pytest

from torchml._dask import samples
from torchml.ensemble import _forest, _stacked


@pytest.fixture
def small_samples(monkeypatch):
    """Make a table of a few thousand rows count as large."""
    monkeypatch.setattr(samples, "CLIENT_ROWS", 1000)
    monkeypatch.setattr(_forest, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(_stacked, "SAMPLE_ROWS", 1000)
