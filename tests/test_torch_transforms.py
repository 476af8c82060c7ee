"""Under tracing, forward-mode derivatives and torch.func, a prediction is right or refused."""

from functools import cache

import pytest
import torch
from public_models import MODELS
from sklearn.linear_model import LinearRegression
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import torchml as ml
from torchml.linear_model import Ridge

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
]

X = torch.rand(80, 2, generator=torch.Generator().manual_seed(0))
Y = 10 * X[:, 0] + torch.sin(90 * X[:, 1])
EXAMPLE, NEW = X[:3], X[3:6] + 0.01
MAKERS = MODELS | {
    "conformal ridge": lambda: ml.conformal.ConformalRegressor(Ridge(), random_state=0),
    "conformal other": lambda: ml.conformal.ConformalRegressor(LinearRegression(), random_state=0),
}
LINEAR = ("Ridge", "RidgeCV", "conformal ridge")
METHODS = {
    "point": lambda model, X: model(X),
    "levels": lambda model, X: model(X, [0.9, 0.2]),
    "interval": lambda model, X: torch.stack(model.predict_interval(X, 0.6), -1),
    "mean": lambda model, X: model.predict_mean(X),
    "tail": lambda model, X: model.predict_tail_mean(X, 0.8),
    "cdf": lambda model, X: model.cdf(X, 4.0),
    "draws": lambda model, X: model.sample(X, 2, 0),
}


class Asking(torch.nn.Module):
    def __init__(self, model, method):
        super().__init__()
        self.model, self.method = model, METHODS[method]

    def forward(self, X):
        return self.method(self.model, X)


def forward_mode(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(NEW, EXAMPLE))).tangent


VALUES = {
    "trace": lambda ask: torch.jit.trace(ask, EXAMPLE)(NEW),
    "export": lambda ask: torch.export.export(ask, (EXAMPLE,)).module()(NEW),
    "make_fx": lambda ask: make_fx(ask)(EXAMPLE)(NEW),
    "vmap": lambda ask: torch.func.vmap(ask)(torch.stack([EXAMPLE, NEW]))[1],
    "functionalize": lambda ask: torch.func.functionalize(ask)(NEW),
}
DERIVATIVES = {
    "dual": forward_mode,
    "jvp": lambda ask: torch.func.jvp(ask, (NEW,), (EXAMPLE,))[1],
    "jacrev": lambda ask: (torch.func.jacrev(ask)(NEW) * EXAMPLE).sum((-2, -1)),
}


@cache
def fitted(name):
    return MAKERS[name]().fit(X, Y)


@pytest.mark.parametrize("transform", VALUES | DERIVATIVES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", MAKERS)
def test_right_or_refused(name, method, transform):
    ask, run = Asking(fitted(name), method), (VALUES | DERIVATIVES)[transform]
    is_random = method == "draws" and transform != "dual"
    if name not in LINEAR or method == "cdf" or is_random:
        with pytest.raises(NotImplementedError, match=r"torch\.func, tracing|forward-mode"):
            run(ask)
    elif transform in VALUES:
        assert_close(run(ask), ask(NEW))
    else:
        assert_close(run(ask), ask(NEW + EXAMPLE) - ask(NEW), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", MAKERS)
def test_a_fit_is_not_frozen_into_a_trace(name):
    with pytest.raises(NotImplementedError, match="tracing"):
        torch.jit.trace(lambda y: MAKERS[name]().fit(X.numpy(), y.numpy()) and y, Y)


def test_what_else_leaves_torch_is_refused():
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda y: Ridge().fit(X, y).weight.sum())(Y)
    with pytest.raises(NotImplementedError, match="tracing"):
        torch.jit.trace(lambda rows: fitted("RandomForestRegressor").leaf_indices(rows), EXAMPLE)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        forward_mode(lambda rows: Ridge().partial_fit(rows, Y[:3]).weight)
    stacked = Ridge().fit(X.repeat(2, 1), Y.repeat(2))
    with pytest.raises(NotImplementedError, match="repeated rows"):
        torch.jit.trace(Asking(stacked, "interval"), EXAMPLE)


def test_a_weight_can_be_swapped_in():
    def total(weight):
        return torch.func.functional_call(fitted("RidgeCV"), {"weight": weight}, (NEW,)).sum()

    for weight in (fitted("RidgeCV").weight, torch.ones(2)):
        assert_close(torch.func.grad(total)(weight), NEW.sum(0))


@pytest.mark.parametrize("name", ["Ridge", "DecisionTreeRegressor"])
def test_compiling_changes_no_answer(name):
    ask = Asking(fitted(name), "levels")
    compiled = torch.compile(ask, backend="eager")
    for rows in (EXAMPLE, NEW):
        assert_close(compiled(rows), ask(rows))
