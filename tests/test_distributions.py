"""Every model's mean, tail means, cdf and samples agree with its own quantiles."""

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from public_models import FOREST, MODELS
from sklearn.linear_model import LinearRegression

import torchml as ml

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

N_LEVELS = 20_000
EVEN_LEVELS = (np.arange(N_LEVELS) + 0.5) / N_LEVELS
EVERY_KIND = MODELS | {
    "default tree": ml.tree.DecisionTreeRegressor,
    "tree of a far level": lambda: ml.tree.DecisionTreeRegressor(quantile=0.9),
    "monotonic tree": lambda: ml.tree.DecisionTreeRegressor(monotonic_cst=[1, 0]),
    "plain forest": lambda: ml.ensemble.RandomForestRegressor(min_samples_leaf=4, **FOREST),
    "monotonic forest": lambda: ml.ensemble.RandomForestRegressor(monotonic_cst=[1, 0], **FOREST),
    "conformal around scikit-learn": lambda: ml.conformal.ConformalRegressor(
        LinearRegression(), random_state=0
    ),
}
every_kind = pytest.mark.parametrize("name", EVERY_KIND)


@st.composite
def tables(draw):
    """Return X, y and weights, with or without ties, weights and a second output."""
    rng, n_rows = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(8, 300))
    X = rng.random((n_rows, 2))
    y = 4 * X[:, :1] + rng.standard_t(4, (n_rows, draw(st.integers(1, 2))))
    X, y = (a.round(draw(st.sampled_from([0, 1, 12]))) for a in (X, y))
    weights = draw(st.sampled_from([None, rng.integers(1, 4, n_rows), rng.lognormal(size=n_rows)]))
    return X, y, weights


@every_kind
@settings(max_examples=settings().max_examples // 6)
@given(table=tables(), percent=st.integers(1, 99))
def test_all_agree_with_the_quantiles(name, table, percent):
    model, X = EVERY_KIND[name]().fit(*table), np.array([[0.1, 0.5], [0.5, 0.9], [1.0, 0.0]])
    quantiles = model.predict(X, EVEN_LEVELS)
    assert (np.diff(quantiles) >= 0).all()
    # Each grid is off by at most a cell for each unit of the range.
    error, cut = 1e-3 * np.ptp(quantiles) + 1e-9, percent * N_LEVELS // 100
    assert_allclose(model.predict_mean(X), quantiles.mean(-1), atol=error)
    for side, tail in (("upper", quantiles[..., cut:]), ("lower", quantiles[..., :cut])):
        found = model.predict_tail_mean(X, percent / 100, side)
        assert_allclose(found, tail.mean(-1), atol=error + np.ptp(tail) / tail.shape[-1])
    draws = model.sample(X, 3000, random_state=0)
    for y in (quantiles[..., cut], quantiles[..., cut] - 0.01, quantiles[..., -1] + 1e3):
        share = (quantiles <= y[..., None]).mean(-1)
        assert_allclose(model.cdf(X, y), share, atol=1e-3)
        assert_allclose((draws <= y[..., None]).mean(-1), share, atol=0.05)


def test_exact_values_of_one_weighted_leaf():
    tree = ml.tree.DecisionTreeRegressor(min_samples_leaf=1)
    tree.fit(np.zeros((4, 1)), [1, 2, 2, 10], [5, 1, 2, 2])
    assert_allclose(tree.predict_mean([[0]]), 3.1)
    assert_allclose(tree.predict_tail_mean([[0]], 0.75), (0.05 * 2 + 0.2 * 10) / 0.25)
    assert_allclose(tree.predict_tail_mean([[0]], 0.6, "lower"), (0.5 + 0.1 * 2) / 0.6)
    thresholds = [-np.inf, 0.99, 1, 2, 9.99, 10, np.inf]
    assert_array_equal(tree.cdf(np.zeros((7, 1)), thresholds), [0, 0, 0.5, 0.8, 0.8, 1, 1])


@pytest.fixture
def data(rng):
    X = rng.random((400, 2))
    return X, 3 * X[:, 0] + rng.normal(size=400)


@every_kind
def test_samples_keep_the_dependence_of_outputs(name, data, rng):
    X, y = data
    model = EVERY_KIND[name]().fit(X, np.column_stack([y, -10 * y + rng.normal(size=400)]))
    draws = model.sample(X[:50], 200, random_state=0)
    first, second = (draws - draws.mean(axis=-1, keepdims=True)).swapaxes(0, 1)
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] < -0.7


@every_kind
def test_tensors_and_dask_arrays_get_the_same_answers(name, data):
    X, y = data
    model, lazy = EVERY_KIND[name]().fit(X, y), da.from_array(X, 150)
    for ask in (
        model.predict_mean,
        lambda X: model.predict_tail_mean(X, 0.9),
        lambda X: model.cdf(X, 1.5),
        lambda X: model.cdf(X, y),
    ):
        assert_allclose(ask(torch.tensor(X)).numpy(), ask(X), atol=1e-9)
        assert_allclose(ask(lazy).compute(), ask(X), atol=1e-9)
    assert_allclose(model.cdf(lazy, da.from_array(y, 70)).compute(), model.cdf(X, y), atol=1e-9)
    assert_allclose(model.sample(torch.tensor(X), 2, 0).numpy(), model.sample(X, 2, 0))


def test_each_partition_gets_draws_of_its_own(data):
    model = MODELS["Ridge"]().fit(*data)
    lazy = model.sample(da.zeros((20, 2), chunks=10), 3, random_state=0)
    draws = lazy.compute()
    assert draws.shape == (20, 3)
    assert not np.array_equal(draws[:10], draws[10:])
    assert_array_equal(lazy.compute(), draws)


def test_a_batch_of_ridges_answers_as_each_would_with_gradients(rng):
    X, y = torch.tensor(rng.random((3, 50, 2))), torch.tensor(rng.random((3, 50)))
    batch, new = MODELS["Ridge"]().fit(X, y), X[:, :4].clone().requires_grad_()
    assert batch.sample(new, 7, 0).shape == (3, 4, 7)
    tails, shares = batch.predict_tail_mean(new, 0.8), batch.cdf(new, y[:, 4:8])
    tails.sum().backward()
    for task in range(3):
        alone = MODELS["Ridge"]().fit(X[task], y[task])
        assert_allclose(tails[task].detach(), alone.predict_tail_mean(X[task, :4], 0.8))
        assert_allclose(shares[task], alone.cdf(X[task, :4], y[task, 4:8]))
        assert_allclose(new.grad[task, 0], alone.coef_)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model, X: model.cdf(X, np.nan), "y must not have missing"),
        (lambda model, X: model.cdf(X, [1, 2]), "y has shape"),
        (lambda model, X: model.predict_tail_mean(X, 1.0), "quantile"),
        (lambda model, X: model.predict_tail_mean(X, 0.9, "both"), "side"),
        (lambda model, X: model.sample(X, 0), "n_samples"),
    ],
)
def test_bad_arguments_are_named(data, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(MODELS["DecisionTreeRegressor"]().fit(*data), data[0])
