"""`explain` against Shapley values by brute force."""

import itertools
import sys
import tracemalloc
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shap
import torch
from numpy.testing import assert_allclose, assert_array_equal
from public_models import MODELS, small_table, table_for
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torchml as ml
from torchml._core import shapley
from torchml.inspection import explain

plt.switch_backend("agg")
pytestmark = pytest.mark.filterwarnings("error:::torchml")

tree = partial(ml.tree.DecisionTreeRegressor, min_samples_leaf=1)
FORMS = {
    "pandas": lambda X: X,
    "reordered": lambda X: X[X.columns[::-1]].assign(extra=1),
    "polars": pl.from_pandas,
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "dict": lambda X: X.to_dict("list"),
    "records": lambda X: X.to_dict("records"),
}


def brute_force(predict, X, background):
    """Average each column's gain over every order, on frames made by hand."""
    values, orders = [], list(itertools.permutations(X.columns))
    for row in range(len(X)):
        own = X.iloc[[row] * len(background)].set_axis(background.index)
        worth = {
            frozenset(kept): predict(background.assign(**{c: own[c] for c in kept})).mean(axis=0)
            for size in range(X.shape[1] + 1)
            for kept in itertools.combinations(X.columns, size)
        }
        gains = dict.fromkeys(X.columns, 0)
        for order, size in itertools.product(orders, range(X.shape[1])):
            gain = worth[frozenset(order[: size + 1])] - worth[frozenset(order[:size])]
            gains[order[size]] += gain / len(orders)
        values.append(list(gains.values()))
    return np.array(values)


def assert_adds_up(found, predicted):
    assert_allclose(found.predictions, predicted, rtol=1e-12)
    assert_allclose(found.base_values + found.values.sum(axis=1), predicted, 1e-12, 1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gets_the_values_of_brute_force(name):
    X, y = table_for(name)
    model, rows, background = MODELS[name]().fit(X, y), X[2:4], X[3:12]

    def width(X):
        return np.subtract(*model.predict_interval(X, 0.5)[::-1])

    for options, predict in [
        ({}, model.predict),
        ({"quantile": 0.8}, partial(model.predict, quantiles=0.8)),
        ({"coverage": 0.5}, width),
    ]:
        found = explain(model, rows, background, **options)
        assert found.is_exact
        assert_allclose(found.values, brute_force(predict, rows, background), atol=1e-9)
        assert_adds_up(found, predict(rows))
    assert found.feature_names == ["size", "kind", "day"]
    assert found.data[0].tolist() == X.iloc[2].tolist()


def test_a_timestamp_moves_with_its_hour_and_outputs_get_an_axis(rng):
    X = pd.DataFrame(
        {"t": pd.date_range("2024-01-01", periods=200, freq="5h"), "a": rng.random(200)}
    )
    y = np.column_stack([X["t"].dt.hour * X["a"], X["t"].dt.day_of_week])
    model = tree().fit(X, y)
    found = explain(model, X[:3], X[50:60])
    assert_allclose(found.values, brute_force(model.predict, X[:3], X[50:60]), atol=1e-9)
    assert_adds_up(found, model.predict(X[:3]))


def around_pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["size", "n"]))
    inner = make_pipeline(columns, KNeighborsRegressor(3))
    return ml.conformal.ConformalRegressor(inner, random_state=0)


@pytest.mark.parametrize("make", [tree, around_pipeline])
@pytest.mark.parametrize("form", FORMS)
def test_tables_of_every_kind(make, form):
    X, y = small_table(gaps=False)
    X = X.drop(columns="day").assign(kind=X["kind"].fillna("fir"), n=np.arange(24) ** 2)
    model, convert = make().fit(X, y), FORMS[form]
    expected = brute_force(model.predict, X[:2], X[8:14])
    for background in (X[8:14], convert(X[8:14])):
        found = explain(model, convert(X[:2]), background)
        assert_allclose(found.values, expected, atol=1e-12)
        assert found.data.tolist() == X[:2].to_numpy().tolist()


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, sparse.csr_array, np.ndarray.tolist])
@pytest.mark.parametrize("inner", [tree, partial(KNeighborsRegressor, algorithm="brute")])
def test_matrices_of_every_kind(rng, convert, inner):
    X = rng.random((60, 3))
    model = ml.conformal.ConformalRegressor(inner(), random_state=0).fit(X, X.prod(axis=1))
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = brute_force(lambda rows: model.predict(rows.to_numpy()), frame[:2], frame[5:12])
    found = explain(model, convert(X[:2]), convert(X[5:12]))
    assert_allclose(found.values, expected, atol=1e-12)
    assert_array_equal(found.data, X[:2])


@pytest.fixture
def wide(rng):
    X = rng.random((1500, 10))
    X[:, 5:8] = X[:, 5:8].round()
    X[:, 9] = 0
    model = tree(min_samples_leaf=5).fit(X, 9 * X[:, :3].prod(axis=1) + X[:, 3] * X[:, 5])
    X[:, 9] = rng.random(1500)
    return model, X[:6], X[-40:]


def test_sampled_values_add_up_follow_their_seed_and_converge(wide):
    exact, errors = explain(*wide, n_permutations=2**10), []
    assert exact.is_exact
    for count in (1, 36):
        found = explain(*wide, n_permutations=count)
        assert not found.is_exact
        assert_adds_up(found, wide[0].predict(wide[1]))
        assert not found.values[:, 9].any()
        errors.append(np.linalg.norm(found.values - exact.values) / np.linalg.norm(exact.values))
    assert errors[1] < min(errors[0] / 3, 0.02)
    first, again, other = (explain(*wide, random_state=seed).values for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).any()
    assert_array_equal(explain(wide[0], wide[1][3:4], wide[2], random_state=1).values, first[3:4])


@pytest.mark.parametrize("count", [2, 2**10])
def test_small_blocks_change_nothing(wide, monkeypatch, count):
    model, X, background = wide
    expected = explain(model, X[:2], background[:9], n_permutations=count).values
    monkeypatch.setattr(shapley, "MOST_HYBRIDS", 50)
    found = explain(model, X[:2], background[:9], n_permutations=count).values
    assert_allclose(found, expected, atol=1e-12)


def test_memory_is_bounded(rng):
    X = rng.random((200, 100))
    model = tree(max_depth=3).fit(X, X[:, 0])
    tracemalloc.start()
    explain(model, X[:10], X[100:])  # 800,000 hybrids of 800 bytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6


def test_the_centre_leads_at_the_median_and_the_spread_in_the_tail(rng):
    X = rng.random((4000, 3))
    y = 3 * X[:, 0] + (0.1 + 5 * X[:, 1]) * rng.normal(size=4000)
    model = ml.ensemble.RandomForestRegressor(n_estimators=20, random_state=0).fit(X, y)
    for options, leader in [
        ({"quantile": 0.5}, 0),
        ({"quantile": 0.95}, 1),
        ({"coverage": 0.8}, 1),
    ]:
        values = explain(model, X[:20], X[-20:], **options).values
        assert np.abs(values).mean(axis=0).argmax() == leader


def test_deep_trees_and_large_targets_add_up(rng):
    X = np.arange(3000.0)[:, None]
    deep = tree(criterion="squared_error").fit(X, np.arange(3000) % 2)
    assert_adds_up(explain(deep, X[-9:], X[::43]), deep.predict(X[-9:]))
    X = rng.random((500, 12))
    model = tree().fit(X, 1e12 + X[:, 0] * X[:, 1])
    found = explain(model, X[:5], X[-30:])
    gaps = model.predict(X[:5]) - found.base_values
    assert_allclose(found.values.sum(axis=1), gaps, atol=np.spacing(1e12))


@pytest.mark.parametrize("n_columns", [4, 7, 15])
def test_ridge_gives_coefficient_times_distance(rng, n_columns):
    X = rng.normal(size=(200, n_columns))
    y, X[:, 1] = X.sum(axis=1), 0
    model = ml.linear_model.Ridge(fit_intercept=True).fit(X, y)
    X[:, 1] = rng.normal(size=200)
    values = explain(model, X[:7], X[-33:]).values
    assert_allclose(values, model.coef_ * (X[:7] - X[-33:].mean(axis=0)), atol=1e-12)
    assert not values[:, 1].any()


def test_bad_input_names_its_cause(rng):
    X, y = small_table()
    model = MODELS["ConformalRegressor"]().fit(X, y)
    for cause, arguments in [
        ("background", {"background": X[:0]}),
        ("'kind'", {"background": X.drop(columns="kind")}),
        ("X must be a table", {"X": X.iloc[0]}),
        ("quantile", {"quantile": 1}),
        ("quantile", {"quantile": [0.1, 0.9]}),
        ("not both", {"quantile": 0.5, "coverage": 0.5}),
        ("infinite", {"coverage": 0.99}),
        ("n_permutations", {"n_permutations": 0}),
        ("torchml model", {"model": KNeighborsRegressor()}),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            explain(**{"model": model, "X": X, "background": X, **arguments})
    with pytest.raises(NotFittedError):
        explain(tree(), X, X)
    batch = torch.tensor(rng.random((2, 9, 3)))
    with pytest.raises(ValueError, match="batch"):
        explain(ml.linear_model.Ridge().fit(batch, batch[..., 0]), batch[0], batch[0])


def test_only_to_shap_needs_shap(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    X, y = small_table()
    found = explain(tree().fit(X, y), X[:1], X)
    with pytest.raises(ImportError, match="pip install shap"):
        found.to_shap()


def test_shap_plots_the_result_and_its_kernel_explainer_agrees():
    X, y = small_table()
    X = X.assign(day=np.arange(24), kind=X["kind"].fillna("fir"))
    model = tree().fit(X, y)
    found = explain(model, X[:3], X[12:])
    theirs = shap.KernelExplainer(model.predict, X[12:]).shap_values(X[:3], silent=True)
    assert_allclose(found.values, theirs, atol=1e-9)
    assert model.feature_names_in_.tolist() == ["size", "kind", "day"]
    with pytest.raises(AttributeError, match="set by fit"):
        model.feature_names_in_ = ["a", "b", "c"]
    X, y = small_table()
    converted = explain(tree().fit(X, y), X[:8], X).to_shap()
    for draw, what in [("waterfall", converted[3]), ("bar", converted), ("beeswarm", converted)]:
        getattr(shap.plots, draw)(what, show=False)
        plt.close("all")
