"""Gradients through the fit, and Ridge inside torch programs."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from torchml.linear_model import Ridge, RidgeCV

SOLVERS = ["auto", "cholesky", "qr", "svd", "cg"]


def leaves(*arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("solver", ["auto", "svd", "cg"])
@pytest.mark.parametrize("shape", [(6, 2), (3, 5), (2, 4, 2), (2, 3, 4)])
@pytest.mark.parametrize(("intercept", "normalize"), [(False, False), (True, False), (True, True)])
def test_first_and_second_order(rng, solver, shape, intercept, normalize):
    rows = shape[:-1]
    inputs = leaves(rng.normal(size=shape), rng.normal(size=(*rows, 2)), rng.random(rows) + 0.5)
    inputs += leaves([0.5, 2.0])

    def weight(X, y, w, alpha):
        model = Ridge(alpha=alpha, fit_intercept=intercept, normalize=normalize, solver=solver)
        return model.fit(X, y, w).weight

    assert gradcheck(weight, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(weight, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("shape", [(7, 3), (4, 4), (3, 6)])
def test_without_a_penalty(rng, shape):
    def weight(X, y):
        return Ridge(alpha=0, fit_intercept=True).fit(X, y).weight

    inputs = leaves(rng.normal(size=shape), rng.normal(size=shape[0]))
    assert gradcheck(weight, inputs) and gradgradcheck(weight, inputs, fast_mode=True)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("shape", [(7, 4), (4, 6)])
def test_at_constant_deficient_rank(rng, shape, normalize):
    def weight(left, right, y):
        return Ridge(alpha=0, normalize=normalize).fit(left @ right, y).weight

    inputs = leaves(*(rng.normal(size=s) for s in [(shape[0], 2), (2, shape[1]), shape[0]]))
    assert gradcheck(weight, inputs, check_forward_ad=True)
    assert gradgradcheck(weight, inputs, fast_mode=True)


@pytest.mark.parametrize("solver", SOLVERS)
def test_repeated_singular_values(solver):
    X, y, alpha = leaves(np.eye(3), [1, 2, 3], 1)
    Ridge(alpha=alpha, solver=solver).fit(X, y).weight.sum().backward()
    assert alpha.grad.item() == pytest.approx(-1.5)
    assert_close(y.grad, torch.full_like(y, 0.5))
    assert_close(X.grad, (y[:, None] - y) / 4)


@pytest.mark.parametrize("solver", ["auto", "svd", "cg"])
@pytest.mark.parametrize("shape", [(6, 3), (3, 6)])
def test_finite_on_singular_input_with_padding(rng, solver, shape):
    w = np.r_[0, np.ones(shape[0] - 1)]
    *data, alpha = leaves(np.ones(shape), rng.normal(size=shape[0]), w, 0)
    Ridge(alpha=alpha, solver=solver).fit(*data).weight.square().sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in [*data, alpha])


def test_through_predictions_and_a_chosen_alpha(rng):
    def predict(X, y, new):
        return RidgeCV(fit_intercept=True).fit(X, y)(new)

    assert gradcheck(predict, leaves(*(rng.normal(size=s) for s in [(8, 2), 8, (3, 2)])))


@pytest.mark.parametrize("shape", [(30, 4), (20_000, 20), (40, 8000)])
def test_sparse_gives_the_gradients_of_dense(rng, shape):
    X, values = sparse.random_array(shape, density=0.1, rng=rng), rng.normal(size=shape[0])
    gradients = []
    for matrix in (X.toarray(), X, torch.tensor(X.toarray()).to_sparse()):
        y, alpha = leaves(values, 2)
        model = Ridge(alpha=alpha, fit_intercept=True, normalize=True).fit(matrix, y)
        gradients.append(torch.autograd.grad(model.weight.square().sum(), [y, alpha]))
    assert_close(gradients[1], gradients[0])
    assert_close(gradients[2], gradients[0])


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, torch.enable_grad, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize("tasks", [(), (1,)])
def test_modes(mode, tasks):
    X = torch.tensor([[257.0], [259.0]]).expand(*tasks, 2, 1).requires_grad_()
    with mode():
        model = Ridge().fit(X, torch.tensor([1.0, 2.0]).expand(*tasks, 2))
        assert model(X).dtype == model.weight.dtype == torch.float32
    assert model.weight.item() == pytest.approx(775 / 133131, rel=1e-7)


def test_alpha_as_a_parameter_of_a_submodule(rng):
    network = torch.nn.Sequential(Ridge(alpha=torch.nn.Parameter(torch.tensor(1.0))))
    X, y = torch.tensor(rng.normal(size=(9, 2))), torch.tensor(rng.normal(size=9))
    network[0].fit(X, y)
    (network(X) - y).square().sum().backward()
    assert next(network.parameters()).grad > 0  # The training error grows with the penalty.


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(3000, 5), (5, 9), (3, 30, 4)])
@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_cuda_agrees_with_the_cpu(rng, solver, shape, kind):
    X, y = leaves(rng.normal(size=shape), rng.normal(size=shape[:-1]))
    results = []
    for device in ("cpu", "cuda"):
        model = kind(fit_intercept=True, solver=solver).fit(X.to(device), y.to(device))
        assert model.weight.device.type == model.predict(X.to(device), 0.5).device.type == device
        results.append([model.weight.cpu(), *torch.autograd.grad(model.weight.sum(), [X, y])])
    assert_close(*results)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("options", [{}, {"clusters": np.arange(90) % 30}])
@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize("width", [4, 200])
@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_cuda_holds_out_repeats_and_clusters_as_the_cpu_does(rng, kind, width, solver, options):
    distinct, y = torch.tensor(rng.normal(size=(31, width))), torch.tensor(rng.normal(size=90))
    intervals = []
    for device in ("cpu", "cuda"):
        model = kind(fit_intercept=True, solver=solver)
        model.fit(distinct[:30].repeat(3, 1).to(device), y.to(device), **options)
        intervals.append(torch.stack(model.predict_interval(distinct.to(device), 0.8)).cpu())
    assert_close(*intervals, atol=1e-4, rtol=1e-4)
