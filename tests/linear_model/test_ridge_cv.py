"""RidgeCV against refitting without each row, and against scikit-learn."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as peer

from torchml.linear_model import Ridge, RidgeCV

ALPHAS = np.logspace(-2, 3, 11)


def problem(rng, shape):
    X = rng.normal(size=shape) + 2
    signal = X @ rng.normal(size=(shape[-1], 3))
    return X, signal + [0.1, 2, 9] * rng.normal(size=signal.shape), rng.random(shape[:-1]) + 0.1


@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr", "svd", "cg"])
@pytest.mark.parametrize("shape", [(40, 5), (15, 30), (5000, 40), (30, 9000)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("per_target", [False, True])
def test_matches_scikit_learn(rng, solver, shape, intercept, per_target):
    X, y, w = problem(rng, shape)
    options = {"alphas": ALPHAS, "fit_intercept": intercept, "alpha_per_target": per_target}
    ours, theirs = RidgeCV(solver=solver, **options), peer.RidgeCV(**options)
    ours.fit(X, y, w), theirs.fit(X, y, w)
    assert_allclose(ours.alpha_, theirs.alpha_)
    assert_allclose(ours.best_score_, theirs.best_score_, rtol=1e-6)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


@pytest.mark.parametrize("shape", [(25, 4), (8, 12)])
def test_error_is_that_of_refitting_on_badly_scaled_columns(rng, shape):
    X, y, _ = problem(rng, shape)
    X[:, 0] = 1.7e9 + 1e4 * X[:, 0]
    model = RidgeCV(alphas=ALPHAS, fit_intercept=True).fit(X, y)

    def error(alpha, i):
        rest = Ridge(alpha=alpha, fit_intercept=True).fit(np.delete(X, i, 0), np.delete(y, i, 0))
        return (rest.predict(X[[i]]) - y[i]) ** 2

    errors = [np.mean([error(alpha, i) for i in range(len(X))]) for alpha in ALPHAS]
    assert model.alpha_ == ALPHAS[np.argmin(errors)]
    assert model.best_score_ == pytest.approx(-min(errors), rel=1e-6)


@pytest.mark.parametrize("shape", [(20, 4), (8, 12)])
def test_each_padded_task_chooses_its_own(rng, shape):
    X, y, w = problem(rng, (4, *shape))
    w[:, -2:] = 0
    model = RidgeCV(alphas=ALPHAS, fit_intercept=True, alpha_per_target=True)
    model.fit(*map(torch.tensor, (X, y, w)))
    alphas, scores, weights = model.alpha_, model.best_score_, model.weight
    for task in range(4):
        model.fit(X[task, :-2], y[task, :-2], w[task, :-2])
        assert_allclose(alphas[task], model.alpha_)
        assert_allclose(scores[task], model.best_score_)
        assert_allclose(weights[task], model.weight, atol=1e-9)


@pytest.mark.parametrize("shape", [(20_000, 20), (60, 5000)])
@pytest.mark.parametrize("normalize", [False, True])
def test_sparse_equals_dense(rng, shape, normalize):
    X, y = sparse.random_array(shape, density=0.05, rng=rng), rng.normal(size=shape[0])
    X = sparse.hstack([X, 1e7 * rng.random((shape[0], 1))])
    ours, dense = (
        RidgeCV(alphas=ALPHAS, fit_intercept=True, normalize=normalize).fit(matrix, y)
        for matrix in (X, X.toarray())
    )
    assert ours.best_score_ == pytest.approx(dense.best_score_)
    assert_allclose(ours.weight, dense.weight, atol=1e-9)


@pytest.mark.parametrize("alphas", [[], [0, 1], [-1], [np.nan], [[1, 2]], "big"])
def test_bad_alphas(alphas):
    with pytest.raises(ValueError, match="alphas"):
        RidgeCV(alphas=alphas).fit(np.eye(3), [1, 2, 3])


@pytest.mark.parametrize("shape", [(200, 3), (60, 40), (40, 300)])
@pytest.mark.parametrize("units", [1e-100, 1e-4, 1, 1e7, 1e100, "mixed"])
@pytest.mark.parametrize("noise", [0.01, 1, 30])
@pytest.mark.parametrize("normalize", [False, True])
def test_default_alphas_do_as_well_as_a_far_wider_search(rng, shape, units, noise, normalize):
    X = rng.normal(size=shape)
    y = X @ rng.normal(size=shape[1]) + noise * rng.normal(size=shape[0])
    X *= 10.0 ** rng.uniform(-4, 4, shape[1]) if units == "mixed" else units
    centre = 1 if normalize or units == "mixed" else units**2
    options = {"fit_intercept": True, "normalize": normalize}
    best = RidgeCV(alphas=centre * np.logspace(-13, 15, 200), **options).fit(X, y).best_score_
    assert RidgeCV(**options).fit(X, y).best_score_ == pytest.approx(best, rel=0.03)


def test_default_alphas_of_each_task_and_of_sparse_data(rng):
    X = rng.normal(size=(2, 30, 4)) * np.array([1e-5, 1e5])[:, None, None]
    y = X[..., 0] / X.std((1, 2))[:, None] + rng.normal(size=(2, 30))
    alone = [RidgeCV().fit(*task).alpha_ for task in zip(X, y, strict=True)]
    assert_allclose(RidgeCV().fit(torch.tensor(X), y).alpha_, alone)
    wide, y = 1e-4 * sparse.random_array((60, 5000), density=0.05, rng=rng), rng.normal(size=60)
    assert RidgeCV().fit(wide, y).alpha_ == RidgeCV().fit(wide.toarray(), y).alpha_


@pytest.mark.parametrize("shape", [(30, 4), (30, 50), (30, 9000)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_alpha_is_chosen_on_whole_clusters(rng, shape, intercept, form):
    (X, y, w), clusters = problem(rng, shape), rng.permutation(30) % 7

    def squares(alpha, own):
        rest = peer.Ridge(alpha, fit_intercept=intercept).fit(X[~own], y[~own], w[~own])
        return w[own] @ (rest.predict(X[own]) - y[own]) ** 2

    errors = np.array([sum(squares(alpha, clusters == c) for c in range(7)) for alpha in ALPHAS])
    model = RidgeCV(alphas=ALPHAS, fit_intercept=intercept, alpha_per_target=True)
    model.fit(form(X), y, w, clusters=clusters)
    assert_allclose(model.alpha_, ALPHAS[errors.argmin(0)])
    assert_allclose(model.best_score_, -errors.min(0) / 30, rtol=1e-6)
