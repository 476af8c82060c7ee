"""Files of every format version still open, and predict what they did when they were written."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from public_models import MODELS, predictions, table_for

import torchml as ml
from torchml._saving import FORMAT_VERSION
from torchml._state import MODEL_MODULES

SAVED = Path(__file__).parent / "saved"


def test_every_model_has_a_file_of_the_current_format():
    files = (SAVED / f"version_{FORMAT_VERSION}").glob("*.pt")
    assert {path.stem for path in files} == set(MODEL_MODULES) == set(MODELS)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_saved_files_predict_as_they_did(path):
    model, (X, _) = ml.load(path), table_for(path.stem)
    assert type(model).__name__ == path.stem
    expected = json.loads(path.with_suffix(".json").read_text())
    for key, values in predictions(model, X[:8]).items():
        assert_allclose(values, expected[key], rtol=1e-9, atol=1e-9, err_msg=key)
