"""State with altered arrays is refused when it is loaded, or else gives sound answers."""

import re
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from public_models import MODELS, check_sound, table_for

import torchml as ml
from torchml._io import files
from torchml._io.state import OUTLINE

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FLOATS = st.sampled_from([np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 5e-324, 0.0, -1.0, 0.5, 1e9])
INTEGERS = st.sampled_from([-(2**31), -3, -2, -1, 0, 1, 2, 5, 23, 24, 127, 2**31 - 1])
SCALARS = st.sampled_from(
    ["null", "true", "false", '"x"', "-1", "0", "3", "0.0", "-1.0", "1e-320", "1e308", "NaN"]
)
RESHAPES = st.sampled_from(
    [
        lambda array: array[:0],
        lambda array: array[1:],
        lambda array: array[::-1],
        lambda array: array[None],
        lambda array: np.roll(array, 1),
        lambda array: np.concatenate([array, array]),
        lambda array: array.astype(np.int16 if array.dtype.kind == "i" else np.bool_),
    ]
)
KINDS = MODELS | {
    "monotonic": lambda: MODELS["RandomForestRegressor"]().set_params(monotonic_cst={"size": 1})
}


@cache
def fitted(name, weighted):
    X, y = table_for(name)
    return KINDS[name]().fit(X, y, 1 + np.arange(len(y)) % 3 if weighted else None), X


def alter_scalar(tensors, data):
    text = tensors[OUTLINE].numpy().tobytes().decode()
    scalars = list(re.finditer(r"(?<=[:,\[])(-?\d[\d.e+-]*|null|true|false)", text))
    found = data.draw(st.sampled_from(scalars), label="scalar")
    text = text[: found.start()] + data.draw(SCALARS) + text[found.end() :]
    tensors[OUTLINE] = torch.tensor(list(text.encode()), dtype=torch.uint8)


def alter_array(tensors, data):
    key = data.draw(st.sampled_from(sorted(k for k in tensors if k != OUTLINE)), label="array")
    array = np.atleast_1d(tensors[key].numpy().copy())
    if array.size and data.draw(st.integers(0, 3)):
        where = data.draw(st.integers(0, array.size - 1) | st.just(slice(None)), label="where")
        value = data.draw(FLOATS if array.dtype.kind == "f" else INTEGERS, label="value")
        array.flat[where] = np.array(value).astype(array.dtype)
    else:
        array = data.draw(RESHAPES)(array)
    tensors[key] = torch.from_numpy(array.copy())


def check_loaded(model, X):
    try:
        check_sound(model, X)
        if getattr(model, "oob_score", False):
            assert not np.isinf(model.oob_quantiles([0.5])).any()
    except ValueError as error:  # what is checked only where it is used
        assert "overflow" in str(error) or "out of bag" in str(error).lower().replace("-", " ")


@settings(max_examples=4 * settings().max_examples)
@given(name=st.sampled_from(list(KINDS)), weighted=st.booleans(), data=st.data())
def test_altered_state_dicts(name, weighted, data):
    original, X = fitted(name, weighted)
    model, state = KINDS[name](), original.state_dict()
    model.load_state_dict(state)
    data.draw(st.sampled_from([alter_array, alter_scalar]))(state, data)
    try:
        model.load_state_dict(state)
    except ValueError as error:
        assert "does not hold a valid model" in str(error)
        assert_array_equal(model.predict(X), original.predict(X))
    else:
        check_loaded(model, X)


@given(name=st.sampled_from(list(KINDS)), data=st.data())
def test_altered_files_with_a_fresh_checksum(tmp_path_factory, name, data):
    model, X = fitted(name, False)
    path = tmp_path_factory.getbasetemp() / "altered.pt"
    model.save(path)
    contents = torch.load(path, weights_only=True)
    alter_array(contents["tensors"], data)
    path.write_bytes(files._pack(contents))
    try:
        loaded = ml.load(path)
    except ValueError as error:
        assert "does not hold a valid model" in str(error)
    else:
        check_loaded(loaded, X)


def test_a_lack_of_memory_does_not_pass_for_damage(tmp_path, monkeypatch):
    fitted("Ridge", False)[0].save(tmp_path / "model.pt")
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError):
        ml.load(tmp_path / "model.pt")
