"""A sound CSR matrix is read without a copy, so no model may write to it or keep it."""

import gc
import weakref

import pytest
import torch
from numpy.testing import assert_equal
from public_models import MODELS, predictions
from scipy import sparse

from torchml._inputs.arrays import as_csr
from torchml.linear_model import Ridge, RidgeCV

# Ridge makes a small matrix dense, summarises a tall one, and iterates on a wide one.
SHAPES = {"small": (40, 4), "tall": (3000, 90), "wide": (100, 3000)}
CASES = [(name, "small") for name in MODELS] + [
    (name, shape) for name in ("Ridge", "RidgeCV") for shape in ("tall", "wide")
]


def problem(rng, shape):
    dense = rng.normal(size=SHAPES[shape]) * (rng.random(SHAPES[shape]) < 0.3)
    X = sparse.csr_array(dense)
    X.data[::7] = 0  # stored zeros, which a model might want to drop
    assert as_csr(X) is X
    return X, rng.normal(size=X.shape[0])


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_the_matrix_is_neither_changed_nor_kept(rng, name, shape):
    X, y = problem(rng, shape)
    original = X.copy()
    X.data, X.indices, X.indptr = X.data.copy(), X.indices.copy(), X.indptr.copy()
    model = MODELS[name]().fit(X, y)
    expected = predictions(model, X)
    assert_equal((X.data, X.indices, X.indptr), (original.data, original.indices, original.indptr))
    references = [weakref.ref(array) for array in (X.data, X.indices, X.indptr)]
    del X
    gc.collect()
    assert all(reference() is None for reference in references)
    assert_equal(predictions(model, original), expected)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_reusing_the_matrix_before_backward_leaves_gradients_alone(rng, kind, shape, solver):
    X, y = problem(rng, shape)
    targets = torch.tensor(y, requires_grad=True)
    loss = kind(solver=solver).fit(X, targets).weight.square().sum()
    (expected,) = torch.autograd.grad(loss, targets, retain_graph=True)
    X.data *= 2
    torch.testing.assert_close(torch.autograd.grad(loss, targets)[0], expected)
