"""The weight is right: exact arithmetic, scikit-learn, and data that breaks the usual formula."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as peer

from torchml.linear_model import Ridge
from torchml.linear_model._solvers.direct import Settings
from torchml.linear_model._solvers.rows import Rows
from torchml.linear_model._stream import Stream

SOLVERS = ["auto", "cholesky", "qr", "svd", "cg"]
seeds = st.integers(0, 2**32 - 1)


def exact_weight(X, y, alpha=0):
    """Solve the normal equations with an intercept in rational arithmetic."""
    A = np.vectorize(Fraction, otypes=[object])(np.column_stack([np.ones(len(X)), X, y]))
    system = A[:, :-1].T @ A
    for i in range(1, len(system)):
        system[i, i] += Fraction(alpha)
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


def polynomial(rng, degree, noise, x=None):
    X = np.vander(np.arange(21.0) if x is None else x, degree + 1, increasing=True)[:, 1:]
    return X, 1 + X.sum(1) + noise * rng.normal(size=len(X))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(40, 5), (6, 6), (8, 30), (1, 3), (9000, 60), (40, 7000)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_scikit_learn(rng, solver, shape, intercept, weighted):
    X, y = rng.normal(size=shape) + 3, rng.normal(size=(shape[0], 3))
    w = np.r_[1, rng.integers(0, 4, shape[0] - 1)] / 2 if weighted else None
    options = {"alpha": np.array([2.0, 0.1, 2.0]), "fit_intercept": intercept}
    ours, theirs = Ridge(solver=solver, **options), peer.Ridge(solver="svd", **options)
    ours.fit(X, y, w), theirs.fit(X, y, w)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(30, 4), (5, 12)])
@pytest.mark.parametrize("intercept", [False, True])
def test_normalize_penalises_unit_columns(rng, solver, shape, intercept):
    X = (rng.normal(size=shape) + 1) * 10.0 ** rng.integers(-4, 4, shape[1])
    y = rng.normal(size=shape[0])
    norms = np.linalg.norm(X - intercept * X.mean(0), axis=0)
    ours = Ridge(normalize=True, fit_intercept=intercept, solver=solver).fit(X, y)
    assert_allclose(ours.coef_ * norms, peer.Ridge(fit_intercept=intercept).fit(X / norms, y).coef_)


@pytest.mark.parametrize("solver", SOLVERS)
def test_normalize_ignores_a_constant_column(rng, solver):
    X, y = np.column_stack([rng.normal(size=70), np.full(70, 0.1)]), rng.normal(size=70)
    model = Ridge(normalize=True, fit_intercept=True, solver=solver).fit(X, y, rng.random(70))
    assert model.coef_[1] == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("noise", [0, 1e3, 1e7])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_polynomials_to_eleven_digits(rng, noise, alpha):
    X, y = polynomial(rng, 5, noise)
    weight = Ridge(alpha=alpha, fit_intercept=True).fit(X, y).weight
    assert_allclose(weight, exact_weight(X, y, alpha), rtol=1e-11)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("degree", range(3, 11))
def test_a_solver_is_right_or_says_so(rng, solver, degree):
    x = rng.uniform(-9, -3, 60)
    X, y = polynomial(rng, degree, 0, x)[0], np.sin(x) + rng.normal(size=60) / 100
    try:
        weight = Ridge(alpha=0, fit_intercept=True, solver=solver).fit(X, y).weight
    except ValueError as error:
        assert solver in ("cholesky", "cg") and "cannot reach" in str(error)
    else:
        assert_allclose(weight, exact_weight(X, y), rtol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_years_and_unix_times(solver):
    x = np.arange(2000, 2021)
    model = Ridge(fit_intercept=True, solver=solver).fit(x[:, None], x / 2 - 990)
    assert_allclose(model.weight, [-254095 / 257, 385 / 771], rtol=1e-9)
    model.set_params(alpha=0).fit(1.7e9 + 60 * np.arange(10)[:, None], range(10))
    assert_allclose(model.weight, [-85e6 / 3, 1 / 60], rtol=1e-9)


def test_float32_with_an_offset():
    X, y = 1e6 + torch.arange(8.0)[:, None], torch.arange(8.0) / 3
    model = Ridge(alpha=0, fit_intercept=True).fit(X, y)
    assert model.weight[1].item() == pytest.approx(1 / 3)
    for features in (X, X.clone().requires_grad_()):
        torch.testing.assert_close(model(features), y, atol=1e-5, rtol=0)


def test_collinear_columns_get_the_smallest_weight_in_their_own_units():
    X = [[1, 1000, 0], [2, 2000, 0], [3, 3000, 0]]
    weights = [Ridge(alpha=0).fit(X, [1, 2, 3]).weight for _ in range(100)]
    assert_allclose(weights[0], np.array([1, 1000, 0]) / 1_000_001, rtol=1e-9)
    assert all(torch.equal(weight, weights[0]) for weight in weights)


@pytest.mark.parametrize("solver", ["auto", "svd", "cg"])
@pytest.mark.parametrize("shape", [(30, 8), (8, 8), (6, 20)])
def test_rank_deficient_is_the_pseudo_inverse(rng, solver, shape):
    X = rng.integers(-5, 5, (shape[0], 3)) @ rng.integers(-5, 5, (3, shape[1]))
    y = rng.normal(size=shape[0])
    model = Ridge(alpha=0, fit_intercept=True, solver=solver).fit(X, y)
    assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(0), rcond=1e-10) @ y, atol=1e-10)


def test_a_small_column_is_not_rank_deficiency():
    X, y = np.array([[1e-8, 1e8], [2e-8, 0], [0, 3e8]]), [5, 4, 9]
    assert_allclose(Ridge(alpha=0).fit(X, y).weight, [2e8, 3e-8])
    assert_allclose(Ridge(alpha=0).fit(X[:, [0, 1, 1]], y).weight, [2e8, 1.5e-8, 1.5e-8])
    assert_allclose(Ridge(alpha=0).fit(np.c_[X[:2], [0, 0]], y[:2]).weight, [2e8, 3e-8, 0])


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("shape", [(20, 3), (4, 9)])
@pytest.mark.parametrize("options", [{"alpha": 0}, {"normalize": True}])
def test_squares_beyond_float64(rng, scale, shape, options):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    model = Ridge(fit_intercept=True, **options)
    assert_allclose(model.fit(X * scale, y).coef_ * scale, model.fit(X, y).coef_)


def test_squares_beyond_float32():
    weight = Ridge().fit(torch.tensor([[1e20], [2e20]]), torch.tensor([3e20, 6e20])).weight
    assert_allclose(weight, [3], rtol=1e-6)


@given(seeds, st.integers(1, 12), st.integers(1, 6))
def test_weights_are_repeats(seed, n, d):
    rng = np.random.default_rng(seed)
    X, y, w = rng.normal(size=(n, d)), rng.normal(size=n), np.r_[rng.integers(0, 4, n - 1), 1]
    weighted = Ridge(fit_intercept=True, normalize=True).fit(X, y, w)
    repeated = Ridge(fit_intercept=True, normalize=True).fit(X.repeat(w, 0), y.repeat(w))
    assert_allclose(weighted.weight, repeated.weight, atol=1e-9)


@given(seeds, st.integers(2, 40), st.integers(1, 6), st.integers(-(10**12), 10**12))
def test_shifting_columns_moves_only_the_intercept(seed, n, d, shift):
    rng = np.random.default_rng(seed)
    X, y, model = rng.integers(-9, 9, (n, d)), rng.normal(size=n), Ridge(fit_intercept=True)
    assert_allclose(model.fit(X + shift, y).coef_, model.fit(X, y).coef_, atol=1e-11)


@given(seeds, st.integers(1, 30), st.integers(1, 8), st.sampled_from([0, 1]), st.booleans())
def test_chunks_in_any_order(seed, n, d, alpha, intercept):
    rng = np.random.default_rng(seed)
    X, y, w = rng.normal(size=(n, d)) + 5, rng.normal(size=n), rng.random(n) + 0.1
    streamed, whole = (Ridge(alpha=alpha, fit_intercept=intercept) for _ in range(2))
    for part in np.array_split(rng.permutation(n), rng.integers(1, n + 1)):
        streamed.partial_fit(X[part], y[part], w[part])
    whole.fit(X, y, w)
    assert_allclose(streamed.weight, whole.weight, atol=1e-8)
    assert_allclose(streamed.predict(X, [0.2, 0.7]), whole.predict(X, [0.2, 0.7]), atol=1e-5)


def test_chunks_of_ill_conditioned_data(rng):
    X, y = polynomial(rng, 6, 1, np.linspace(3, 9, 200))
    X = np.column_stack([X, 1.7e9 + rng.integers(0, 100, 200)])
    model = Ridge(alpha=0, fit_intercept=True).fit(X[:50], y[:50])
    for part in np.array_split(np.arange(50, 200), 4):
        model.partial_fit(X[part], y[part])
    assert_allclose(model.weight, exact_weight(X, y), rtol=1e-7)


def test_a_fit_is_not_continued_at_an_alpha_it_cannot_bear(rng):
    X, y = polynomial(rng, 7, 1, np.linspace(0.5, 1, 100))
    model = Ridge(fit_intercept=True).fit(X, y).set_params(alpha=0)
    with pytest.raises(ValueError, match="too coarse"):
        model.partial_fit(X, y)


def test_streams_merge_in_any_order_after_pickling(rng):
    X, y = polynomial(rng, 5, 1, np.linspace(3, 9, 9000))
    parts = zip(np.split(X, 3), np.split(y[:, None], 3), strict=True)
    streams = [Stream.of(Rows(*part), True, seed) for seed, part in enumerate(parts)]
    a, b, c = pickle.loads(pickle.dumps(streams))
    for merged in (a.merge(b).merge(c), c.merge(a.merge(b))):
        (solution,), _ = merged.solve(np.zeros((1, 1)), Settings(True, False, "auto"), [])
        whole = Ridge(alpha=0, fit_intercept=True).fit(X, y)
        assert_allclose(solution.coef[:, 0], whole.coef_, rtol=1e-7)
        assert merged.sample.rows.X.shape == (2000, 5)


@pytest.mark.parametrize("shape", [(20_000, 30), (100, 5000)])
@pytest.mark.parametrize("normalize", [False, True])
def test_sparse_equals_dense(rng, shape, normalize):
    X, y = sparse.random_array(shape, density=0.02, rng=rng), rng.normal(size=shape[0])
    w, model = rng.random(shape[0]), Ridge(fit_intercept=True, normalize=normalize)
    expected = model.fit(X.toarray(), y, w).predict(X.toarray())
    for matrix in (X, X.tocsc(), torch.tensor(X.toarray()).to_sparse()):
        assert_allclose(model.fit(matrix, y, w).predict(matrix), expected, atol=1e-9)


def test_sparse_too_large_to_be_dense(rng):
    X = sparse.eye_array(200_000, format="csr")
    y = rng.normal(size=200_000)
    assert_allclose(Ridge().fit(X, y).coef_, y / 2)


def test_wide_builds_no_square_of_its_width(rng):
    X, y = rng.normal(size=(4, 200_000)), rng.normal(size=4)
    for method in (Ridge(alpha=0).fit, Ridge(alpha=0).partial_fit):
        assert_allclose(method(X, y).predict(X), y)


@pytest.mark.parametrize("shift", [0, 10**9])
def test_large_wide_with_offsets_and_duplicates(rng, shift):
    X, y = rng.integers(0, 9, (30, 10_000)), rng.normal(size=30)
    expected = np.linalg.pinv(X - X.mean(0), rcond=1e-10) @ y
    for rows in (np.arange(30), np.r_[:30, 0]):
        model = Ridge(alpha=0, fit_intercept=True).fit(X[rows] + shift, y[rows])
        assert_allclose(model.coef_, expected, atol=1e-14)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(12, 4), (5, 9)])
def test_a_batch_equals_a_loop(rng, solver, shape):
    X, y = rng.normal(size=(2, 3, *shape)) + 9, rng.normal(size=(2, 3, shape[0]))
    w, alpha = rng.random(y.shape), rng.random((2, 3)) + 0.1
    w[0, :, :2] = 0
    batch = Ridge(alpha=torch.tensor(alpha), fit_intercept=True, solver=solver)
    batch.fit(*map(torch.tensor, (X, y, w)))
    quantiles = batch.predict(torch.tensor(X), [0.3, 0.8])
    for task in np.ndindex(2, 3):
        real = w[task] > 0
        one = Ridge(alpha=alpha[task], fit_intercept=True)
        one.fit(X[task][real], y[task][real], w[task][real])
        assert_allclose(batch.weight[task], one.weight, atol=1e-9)
        if solver != "cg":
            assert_allclose(quantiles[task], one.predict(X[task], [0.3, 0.8]), atol=1e-8)


def test_a_batch_with_a_singular_task(rng):
    X, y = torch.tensor(rng.normal(size=(3, 10, 4))), torch.tensor(rng.normal(size=(3, 10, 2)))
    X[1, :, 0] = 2 * X[1, :, 3]
    assert_allclose(Ridge(alpha=0).fit(X, y).weight, torch.linalg.pinv(X) @ y, atol=1e-10)
    streamed = Ridge(alpha=0).partial_fit(X[:, :7], y[:, :7]).partial_fit(X[:, 7:], y[:, 7:])
    assert_allclose(streamed.weight, torch.linalg.pinv(X) @ y, atol=1e-10)
