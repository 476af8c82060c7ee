import os

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from toy_model import Toy

import torchml as ml
from torchml._io.state import MODEL_MODULES

FRAME = pd.DataFrame(
    {
        "x": np.linspace(0, 1, 6),
        "kind": ["é", "b", 1, 2.5, None, "b"],
        "t": pd.date_range("2024-03-30", periods=6, tz="Europe/Paris"),
    }
)


@pytest.fixture(autouse=True)
def loadable_toy(monkeypatch):
    monkeypatch.setitem(MODEL_MODULES, "Toy", "toy_model")


@pytest.fixture
def model():
    return Toy(levels=(0.1, 0.9)).fit(FRAME, np.arange(6) / 7)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


def reloaded(value, path):
    Toy(anything=value).save(path)
    return ml.load(str(path)).anything


def test_a_loaded_model_is_the_same(model, path):
    loaded = ml.load(path)
    assert loaded.get_params() == model.get_params()
    assert loaded._fitted.schema == model._fitted.schema
    assert_array_equal(loaded.predict(FRAME, [0.3]), model.predict(FRAME, [0.3]))


@pytest.mark.parametrize(
    "value",
    [
        {"a": [None, True, "text", np.inf, 2**70, (0.1,)]},
        np.float32(0.1),
        np.float64(0.1),
        np.int16(3),
        range(1, 9, 2),
        np.array([[-1, 300]]),
        np.array([2**64 - 1], np.uint64),
        np.empty((0, 2), np.int32),
        np.array([True]),
        torch.tensor(0.5, dtype=torch.bfloat16),
        torch.tensor([1, 2]),
        torch.nn.Parameter(torch.ones(2)),
    ],
)
def test_parameters_keep_their_type_and_value(path, value):
    result = reloaded(value, path)
    assert (type(result), repr(result)) == (type(value), repr(value))


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_random_states_go_on_where_they_were(path, make):
    random = make(0)
    random.normal()
    assert_array_equal(reloaded(random, path).normal(size=3), random.normal(size=3))


def test_models_inside_models(model, path):
    assert_array_equal(reloaded(model, path).predict(FRAME), model.predict(FRAME))
    assert not hasattr(reloaded(Toy(), path), "n_features_in_")


def test_small_integers_take_little_room(path):
    Toy(anything=np.arange(100_000) % 256).save(path)
    assert path.stat().st_size < 110_000


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    def fill_the_disk(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    with pytest.raises(TypeError, match="anything"):
        Toy(anything=print).save(path)
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda contents: contents.update(format_version=99), "newer"),
        (lambda contents: contents["tensors"]["fit.residuals"].add_(1), "altered"),
        (lambda contents: contents["tensors"].pop("fit.rows"), "altered"),
        (lambda contents: contents.clear(), "not written by"),
        (lambda contents: contents.update(format=Toy()), "not a torchml model"),
    ],
)
def test_altered_files_are_refused(path, alter, message):
    contents = torch.load(path, weights_only=True)
    alter(contents)
    torch.save(contents, path)
    with pytest.raises(ValueError, match=message):
        ml.load(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_changed_byte_is_found(path):
    whole = path.read_bytes()
    for position in range(0, len(whole), 37):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(ValueError, match="model"):
            ml.load(path)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_truncated_files_are_refused(path, share):
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="truncated"):
        ml.load(path)


def test_only_known_classes_are_saved_and_loaded(model, path, monkeypatch):
    monkeypatch.delitem(MODEL_MODULES, "Toy")
    with pytest.raises(ValueError, match="'Toy' is not a torchml model"):
        ml.load(path)
    with pytest.raises(TypeError, match="Toy"):
        model.save(path)
