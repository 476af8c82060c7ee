"""Every model takes tensors on a GPU, and answers there what it answers on the CPU."""

import numpy as np
import pytest
import torch
from public_models import MODELS, predictions
from sklearn.linear_model import LinearRegression

import torchml as ml

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

MAKERS = MODELS | {
    "conformal Ridge": lambda: ml.conformal.ConformalRegressor(MODELS["Ridge"](), random_state=0),
    "conformal scikit-learn": lambda: ml.conformal.ConformalRegressor(
        LinearRegression(), random_state=0
    ),
}


def answers(model, X):
    found = predictions(model, X)
    found["mean"], found["tail"] = model.predict_mean(X), model.predict_tail_mean(X, 0.9)
    found["cdf"], found["draws"] = model.cdf(X, X[:, 0]), model.sample(X, 3, 0)
    return found


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("clustered", [False, True])
def test_answers_are_on_the_device_and_as_on_the_cpu(rng, name, copies, clustered):
    X = rng.random((100, 3)).repeat(copies, axis=0)
    data = X, X[:, 0] + rng.exponential(size=len(X)), 1 + rng.random(len(X)), np.arange(len(X)) // 2
    found = {}
    for device in ("cpu", "cuda"):
        X, y, weights, clusters = (torch.tensor(array, device=device) for array in data)
        model = MAKERS[name]().fit(X, y, weights, clusters=clusters if clustered else None)
        found[device] = answers(model, X)
    for key, expected in found["cpu"].items():
        torch.testing.assert_close(found["cuda"][key], expected.cuda(), msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_moves_to_the_device_and_is_saved_from_it(rng, name, tmp_path):
    X = torch.tensor(rng.random((100, 3)), dtype=torch.float32)
    model = MODELS[name]().fit(X, X[:, 0] + X[:, 1] ** 2)
    expected = model.predict(X)
    torch.testing.assert_close(model.cuda().predict(X.cuda()), expected.cuda())
    model.save(tmp_path / "model.pt")
    torch.testing.assert_close(ml.load(tmp_path / "model.pt").predict(X), expected)
