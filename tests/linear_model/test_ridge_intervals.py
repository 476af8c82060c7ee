"""Quantiles are those of leave-one-out errors, and intervals hold on new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from torchml.linear_model import Ridge


def covered(model, X, y, *arguments):
    low, high = model.predict_interval(X, *arguments)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("shape", [(20, 3), (10, 9), (10, 30)])
@pytest.mark.parametrize("alpha", [0, 1e-9, 2])
@pytest.mark.parametrize("copies", [1, 3])
def test_quantiles_are_those_of_refitting_without_each_row(rng, shape, alpha, copies):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    model, errors = Ridge(alpha=alpha, fit_intercept=True), []
    for i in range(len(X)):
        model.fit(np.delete(X, i, 0).repeat(copies, 0), np.delete(y, i).repeat(copies))
        errors.append(y[i] - model.predict(X[[i]])[0])
    levels = [0.1, 0.25, 0.5, 0.93]
    expected = np.quantile(errors, levels, method="averaged_inverted_cdf")
    for data in [(X.repeat(copies, 0), y.repeat(copies)), (X, y, np.full(len(y), copies))]:
        model.fit(*data)
        assert_allclose(model.predict(X[:1], levels)[0] - model.predict(X[:1]), expected, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize(("n", "d", "copies"), [(6000, 5, 1), (300, 400, 1), (400, 200, 3)])
def test_coverage_of_new_rows(rng, solver, n, d, copies):
    X = rng.normal(size=(n + 3000, d))
    y = X[:, 0] + rng.exponential(size=len(X))
    model = Ridge(alpha=10, fit_intercept=True, solver=solver)
    model.fit(np.tile(X[:n], (copies, 1)), np.tile(y[:n], copies))
    assert 0.74 < covered(model, X[n:], y[n:], 0.8) < 0.86
    assert 0.85 < covered(model, X[n:], y[n:], 0.9, "upper") < 0.95


def test_the_sample_of_a_stream_speaks_for_all_of_it(rng):
    X = rng.normal(size=(30_000, 2))
    y = rng.normal(size=len(X)) * np.linspace(0.1, 10, len(X))
    model = Ridge()
    for part in np.split(np.arange(len(X)), [100, 600, 20_000, 21_000]):
        model.partial_fit(X[part], y[part])
    assert 0.77 < covered(model, X, y, 0.8) < 0.83


def test_duplicates_in_different_chunks_are_left_out_together(rng):
    X, y = rng.normal(size=(30, 20)), rng.normal(size=30)
    streamed = Ridge().partial_fit(X, y).partial_fit(X, y)
    assert_allclose(streamed.predict(X, 0.8), Ridge().fit(X, y, np.full(30, 2)).predict(X, 0.8))


def test_ranks_count_the_new_row():
    def bound(count, coverage):
        model = Ridge().fit(np.zeros((count, 1)), np.arange(1, count + 1))
        return model.predict_interval([[0]], coverage, "upper")[1][0]

    assert bound(8, 0.9) == np.inf
    assert bound(9, 0.9) == pytest.approx(9)
    assert bound(99, 0.55) == pytest.approx(55)


def test_one_row_promises_nothing():
    model = Ridge(fit_intercept=True).fit([[1, 2]], [3])
    assert model.predict_interval([[0, 0]], 0.1) == (-np.inf, np.inf)
    assert model.predict([[0, 0]], 0.9) == 3


def test_padding_is_not_sampled(rng):
    X, y, w = rng.normal(size=(9000, 2)), rng.normal(size=9000), np.arange(9000) % 30 == 0
    y[~w] = 1e6
    padded, plain = Ridge().fit(X, y, w), Ridge().fit(X[w], y[w])
    assert_allclose(padded.predict_interval(X[:3]), plain.predict_interval(X[:3]))
