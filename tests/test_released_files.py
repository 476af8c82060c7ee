"""Files of every format version still open, and predict what they did when they were written."""

import json

import pytest
from numpy.testing import assert_allclose
from public_models import MODELS
from saved_samples import SAMPLES, SAVED, answers

import torchml as ml
from torchml._io.migrations import FORMAT_VERSION
from torchml._io.state import MODEL_MODULES

every_file = pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def assert_answers_as_written(model, path):
    assert type(model).__name__ == path.stem.partition("-")[0]
    expected, found = json.loads(path.with_suffix(".json").read_text()), answers(path.stem, model)
    for key, values in expected.items():
        assert_allclose(found[key], values, rtol=1e-9, atol=1e-9, err_msg=key)


def test_every_model_has_files_of_the_current_format():
    files = (SAVED / f"version_{FORMAT_VERSION}").glob("*.pt")
    assert {path.stem for path in files} == {*MODEL_MODULES, *SAMPLES}
    assert set(MODEL_MODULES) == set(MODELS)


@every_file
def test_saved_files_predict_as_they_did(path):
    assert_answers_as_written(ml.load(path), path)


@every_file
def test_saving_again_loses_nothing(path, tmp_path):
    ml.load(path).save(tmp_path / "again.pt")
    assert_answers_as_written(ml.load(tmp_path / "again.pt"), path)
