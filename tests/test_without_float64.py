"""Tensors on Apple's MPS, which has no float64. Where it is absent, a stand-in plays its part."""

import contextlib

import numpy as np
import pytest
import torch
from public_models import MODELS, further_answers, predictions
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import torchml as ml
from torchml.linear_model import Ridge, RidgeCV

MPS = torch.device("mps")


class OnMps(torch.Tensor):
    """A CPU tensor that says it is on MPS. The results of operations on it are too."""

    device, is_cpu = MPS, False


class PretendMps(TorchFunctionMode):
    """Moves tensors to and from the stand-in, and refuses float64 on it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to and isinstance(args[1], torch.device):
            kind = OnMps if args[1] == MPS else torch.Tensor
            result = args[0].to("cpu", *args[2:]).as_subclass(kind)
        elif function in (torch.Tensor.cpu, torch.Tensor.numpy):
            result = function(args[0].as_subclass(torch.Tensor), **kwargs or {})
        else:
            result = function(*args, **kwargs or {})
        if isinstance(result, OnMps) and result.dtype == torch.float64:
            raise TypeError("The MPS framework doesn't support float64.")
        return result


@pytest.fixture(autouse=True)
def mps():
    with contextlib.nullcontext() if torch.backends.mps.is_available() else PretendMps():
        yield


@pytest.fixture
def data(rng):
    X = rng.random((60, 2))
    return torch.tensor(X).float(), torch.tensor(X.sum(1) + rng.random(60)).float()


def assert_same_on_mps(found, expected):
    assert found.device.type == "mps"
    assert_close(found.cpu(), expected.float() if expected.is_floating_point() else expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("targets", ["float32 tensor", "float64 array"])
def test_models(data, name, targets):
    X, y = data
    y, given = (y, y.to(MPS)) if targets == "float32 tensor" else [y.double().numpy()] * 2
    model, on_cpu = MODELS[name]().fit(X.to(MPS), given), MODELS[name]().fit(X, y)
    for answers in (predictions, further_answers):
        found, expected = answers(model, X.to(MPS)), answers(on_cpu, X)
        for key, values in expected.items():
            if isinstance(values, torch.Tensor) and key != "cdf":  # That one is asked at a step.
                assert_same_on_mps(found[key], values)
    assert model.score(X.to(MPS), given) == pytest.approx(on_cpu.score(X, y))


@pytest.mark.parametrize("tasks", [(), (2,)])
def test_gradients_and_attributes_of_ridge(data, tasks):
    X, y = (tensor.reshape(*tasks, -1, *tensor.shape[1:]).requires_grad_() for tensor in data)
    model, on_cpu = RidgeCV().fit(X.to(MPS), y.to(MPS)), RidgeCV().fit(X, y)
    assert_same_on_mps(model.weight, on_cpu.weight)
    assert_close(torch.as_tensor(model.alpha_).cpu(), torch.as_tensor(on_cpu.alpha_).float())
    found = torch.autograd.grad(model(X.to(MPS)).cpu().square().sum(), [X, y])
    assert_close(found, torch.autograd.grad(on_cpu(X).square().sum(), [X, y]))
    stream = Ridge().partial_fit(X.to(MPS), y.to(MPS)).partial_fit(X.to(MPS), y.to(MPS))
    stream.load_state_dict(on_cpu.state_dict())
    assert_same_on_mps(stream.weight, on_cpu.weight)


@pytest.mark.parametrize(
    "metric",
    [
        lambda y, found, w: ml.metrics.pinball_loss(y, found, 0.3, w),
        lambda y, found, w: ml.metrics.crps(y, found[:, None], [0.3], sample_weight=w),
        lambda y, found, w: ml.metrics.coverage(y, found, found + 1, w),
        lambda y, found, w: ml.metrics.interval_score(y, found, found + 1, 0.8, w),
    ],
)
def test_metrics_of_float64_targets(data, metric):
    found, y, w = data[0][:, 0], data[1].double().numpy(), np.arange(60.0)
    assert_same_on_mps(metric(y, found.to(MPS), w), metric(y, found, w))
