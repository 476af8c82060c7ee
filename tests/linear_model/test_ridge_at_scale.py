"""The quick paths for large data: float32 products, and a column of many categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as peer

from torchml.linear_model import Ridge, RidgeCV, _selection
from torchml.linear_model._solvers import single

ALPHAS = np.logspace(-4, 3, 8)
SHAPES = [(30_000, 20), (4000, 150), (150, 4000)]


def problem(rng, shape, offset=0.0):
    X = rng.normal(size=shape) + offset
    y = X @ rng.normal(size=(shape[1], 2)) + rng.normal(size=(shape[0], 2))
    return X.astype(np.float32), y.astype(np.float32)


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def errors_in_float32(model, X, y, weights=None):
    exact = model.fit(X.astype(float), y.astype(float), weights).weight.numpy()
    return error(model.fit(X, y.astype(float), weights).weight.numpy(), exact)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("offset", [0, 0.2, 0.7, 1000])
def test_float32_is_as_precise_as_scikit_learn(rng, shape, offset):
    X, y = problem(rng, shape, offset)
    exact = peer.Ridge().fit(X.astype(float), y.astype(float)).coef_
    ours, theirs = (
        error(m.fit(X, y).coef_, exact) for m in (Ridge(fit_intercept=True), peer.Ridge())
    )
    assert ours <= theirs


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": True}, {"normalize": True}])
def test_float32_with_weights(rng, shape, options):
    X, y = problem(rng, shape, 1)
    weights = rng.integers(4, size=len(y)) * 1.0
    assert errors_in_float32(Ridge(**options), X, y, weights) < 1e-4


@pytest.mark.parametrize("shape", SHAPES)
def test_float32_products_are_used(rng, shape):
    assert 1e-10 < errors_in_float32(Ridge(fit_intercept=True), *problem(rng, shape)) < 1e-5


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("flaw", ["collinear", "tiny", "huge", "tiny weights", "tiny targets"])
def test_what_float32_cannot_solve_is_solved_in_float64(rng, shape, flaw):
    (X, y), weights = problem(rng, shape), None
    if flaw == "collinear":
        X[:, 1], X[1] = X[:, 0] + 1e-3 * X[:, 1], X[0] + 1e-3 * X[1]
    elif flaw == "tiny weights":
        weights = 1e-100 * rng.random(len(y))
    elif flaw == "tiny targets":
        y = y.astype(float) * 1e-60
    else:
        X *= np.float32(1e-23 if flaw == "tiny" else 1e25)
    assert errors_in_float32(Ridge(alpha=0), X, y, weights) < 1e-5


def test_a_float32_summary_is_not_continued_beyond_its_precision(rng):
    X, y = problem(rng, SHAPES[0])
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    model = Ridge(alpha=10 * len(X) / single.MAX_CONDITION).fit(X, y)
    with pytest.raises(ValueError, match="too coarse"):
        model.set_params(alpha=0).partial_fit(X[:9], y[:9])


def shops(rng, n_rows, n_shops):
    shop = rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame({"x": 1e6 + rng.normal(size=n_rows), "shop": [f"s{i}" for i in shop]})
    X = X.assign(shop=X.shop.mask(shop % 50 == 0), kind=rng.choice(list("abc"), n_rows))
    y = rng.normal(size=n_shops)[shop] + (X.kind == "a") + (X.x - 1e6) + rng.normal(size=n_rows)
    return X, y.to_numpy()


@pytest.mark.parametrize("n_shops", [400, 10**5], ids=["tall", "wide"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("by_cluster", [False, True])
def test_eliminating_a_column_changes_no_score(
    rng, monkeypatch, n_shops, normalize, fit_intercept, by_cluster
):
    X, y = shops(rng, n_rows := 900 if n_shops < 1000 else 560, n_shops)
    X, y = X.assign(x=X.x - 1e6 + 3), np.column_stack([y, y**2])
    weights, clusters = rng.integers(4, size=n_rows), np.arange(n_rows) // 3 if by_cluster else None
    model = RidgeCV(alphas=ALPHAS, fit_intercept=fit_intercept, normalize=normalize)
    model.set_params(alpha_per_target=True)
    with monkeypatch.context() as patch:
        patch.setattr(_selection, "_Path", None)
        found = model.fit(X, y, weights, clusters=clusters).best_score_, model.alpha_
    monkeypatch.setattr(_selection, "_FEWEST_TO_ELIMINATE", 10**9)
    model.fit(X, y, weights, clusters=clusters)
    assert_allclose(found, (model.best_score_, model.alpha_), rtol=1e-6)


def test_many_categories_match_scikit_learn(rng):
    X, y = shops(rng, 1200, 400)
    theirs = peer.RidgeCV(ALPHAS).fit(pd.get_dummies(X.assign(x=X.x - 1e6), dtype=float), y)
    ours = RidgeCV(alphas=ALPHAS, fit_intercept=True).fit(X, y)
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_], 1e-7)


@pytest.mark.parametrize("columns", [["x", "shop", "kind"], ["shop"]])
def test_twenty_thousand_categories(rng, columns):
    X, y = shops(rng, 80_000, 20_000)
    model = RidgeCV(fit_intercept=len(columns) > 1).fit(X[columns], y)
    assert 0.4 < model.alpha_ < 5


def test_what_conjugate_gradients_refuse_is_factorised(rng):
    X, y = shops(rng, 2400, 600)
    X = X.assign(twice=2 * X.x + 1e-3 * rng.normal(size=2400))
    model = RidgeCV(alphas=[0.01]).fit(X, y)
    with pytest.raises(ValueError, match="ill conditioned"):
        Ridge(alpha=0.01, solver="cg").fit(X, y)
    assert_allclose(model.predict(X), Ridge(alpha=0.01).fit(X, y).predict(X), atol=1e-4)


def test_a_matrix_that_would_not_fit_in_memory_is_refused(rng):
    X = sparse.random_array((20_000, 20_000), density=1e-4, format="csr", rng=rng)
    with pytest.raises(ValueError, match="20,000 x 20,000"):
        RidgeCV().fit(X, rng.normal(size=20_000))
