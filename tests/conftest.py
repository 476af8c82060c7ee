import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.register_profile("long", max_examples=5000, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path_factory, monkeypatch):
    """Whatever a test writes by a relative path lands in a temporary folder."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture
def rng():
    return np.random.default_rng(0)
