"""Casts, buffers, `load_state_dict` and settings behave as they do for torch's own modules."""

import copy
import pickle

import numpy as np
import pytest
import torch
from public_models import MODELS
from torch.testing import assert_close
from torch.utils.serialization import config

import torchml as ml
from torchml.linear_model import Ridge

X = 1.7e7 + 2 * torch.arange(60.0)[:, None]  # so far out that a float32 intercept is off by 0.2
Y = torch.arange(60.0) / 3


def line(y=Y):
    return Ridge(alpha=0, fit_intercept=True).fit(X, y)


def conformal():
    return ml.conformal.ConformalRegressor(line(), random_state=0).fit(X, Y)


@pytest.mark.parametrize("make", [line, conformal])
@pytest.mark.parametrize("casts", ["double", "float double", "double float", "bfloat16 double"])
def test_casts_lose_no_digits(make, casts):
    model = make()
    for cast in casts.split():
        getattr(torch.nn.Sequential(model), cast)()
    assert_close(model(X), Y, atol=1e-5, rtol=0)


def test_a_cast_keeps_edits_and_gradients():
    model = line()
    model.weight[1] = 0.25
    assert model.double().weight[1] == 0.25
    y = torch.ones(3, requires_grad=True)
    Ridge().fit(torch.eye(3), y).double().weight.sum().backward()
    assert_close(y.grad, torch.full((3,), 0.5))


@pytest.mark.parametrize("name", MODELS)
def test_a_users_buffers_survive(name, tmp_path):
    model = MODELS[name]()
    model.register_buffer("before", torch.ones(1))
    model.fit(X, Y).register_buffer("after", torch.zeros(1))
    model.register_buffer("scratch", torch.ones(1), persistent=False)
    model.fit(X, Y).double().save(tmp_path / "model.pt")
    for other in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (other.before, other.after, other.scratch) == (1, 0, 1)
        assert other.before.dtype == torch.float64
        assert {"before", "after", "scratch"} & other.state_dict().keys() == {"before", "after"}
    assert ml.load(tmp_path / "model.pt").before == 1
    fresh = MODELS[name]()
    assert fresh.load_state_dict(model.state_dict(), strict=False) == ([], ["before", "after"])
    fresh.register_buffer("before", torch.zeros(1))
    assert fresh.load_state_dict(model.state_dict(), strict=False) == ([], ["after"])
    assert fresh.before == 1


def test_loading_keeps_the_tensor_and_its_dtype():
    model = line(-Y).double()
    weight = model.weight.requires_grad_()
    model.load_state_dict(line().state_dict())
    assert model.weight is weight and weight.dtype == torch.float64 and weight.requires_grad
    assert_close(model(X), Y, atol=1e-5, rtol=0)
    model.load_state_dict(Ridge().fit(torch.eye(3), torch.ones(3)).state_dict())
    assert_close(model.weight, torch.full((3,), 0.5, dtype=torch.float64))
    outer = conformal().double()
    outer.load_state_dict(conformal().state_dict())
    assert outer.model_.weight.dtype == torch.float64


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_assign_takes_the_tensor_of_the_state(device):
    model, state = line(-Y).double().to(device), line().state_dict()
    model.load_state_dict(state, assign=True)
    assert model.weight is state["weight"]
    assert_close(model(X), Y, atol=1e-5, rtol=0)
    assert model.state_dict(keep_vars=True)["weight"] is model.weight


def test_without_strict_a_weight_loads_alone():
    model, state = line(), {"weight": torch.tensor([1.0, 0.0]), "other": torch.ones(1)}
    with pytest.raises(RuntimeError, match="Missing key"):
        model.load_state_dict(state)
    assert_close(model(X), Y, atol=1e-5, rtol=0)
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert set(missing) == model.state_dict().keys() - {"weight"} and unexpected == ["other"]
    assert_close(model(X), torch.ones(60))
    assert Ridge().load_state_dict({}, strict=False) == (["_extra_state"], [])


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("make", [line, conformal])
def test_a_failed_load_restores_every_tensor(make, assign):
    model, other = make(), make().fit(X, -Y)
    for module, value in ((model, 0.0), (other, 1.0)):
        module.register_buffer("note", torch.tensor(value))
        module.extra = torch.nn.Parameter(torch.tensor(value))
    with pytest.raises(RuntimeError, match="Unexpected key"):
        model.load_state_dict({**other.state_dict(), "stray": Y}, assign=assign)
    assert model.note == model.extra == 0
    assert_close(model(X), Y, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_pre_hooks_run_once_before_the_fit_is_read(name):
    source, model, calls = MODELS[name]().fit(X, Y), MODELS[name](), []

    def rename(module, state, prefix, *_):
        calls.append(module)
        for key in list(state):
            state[prefix + key.removeprefix(prefix + "old_")] = state.pop(key)

    model.register_load_state_dict_pre_hook(rename)
    torch.nn.Sequential(model).load_state_dict(source.state_dict(prefix="0.old_"))
    assert len(calls) == 1
    assert torch.equal(model(X), source(X))


@pytest.mark.parametrize(
    "settings",
    [
        {"load.mmap": True},
        {"load.calculate_storage_offsets": True, "save.storage_alignment": 4096},
        {"load.endianness": torch.serialization.LoadEndianness.BIG},
        {"save.compute_crc32": False},
    ],
)
def test_files_ignore_the_settings_of_torch(settings, tmp_path):
    line().save(tmp_path / "before.pt")
    with config.patch(settings):
        line().save(tmp_path / "during.pt")
        for path in tmp_path.iterdir():
            assert torch.equal(ml.load(path)(X), line()(X))
    assert torch.equal(ml.load(tmp_path / "during.pt")(X), line()(X))


def test_skipping_data_is_refused(tmp_path):
    model, path = line(), tmp_path / "model.pt"
    model.save(path)
    for use in (model.save, ml.load):
        with torch.serialization.skip_data(), pytest.raises(RuntimeError, match="skip_data"):
            use(path)
    assert np.array_equal(ml.load(path).weight, model.weight)
