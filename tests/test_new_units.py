"""New stores, customers and clusters get sound answers from what else is known about them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import torchml as ml
from torchml.metrics import coverage, pinball_loss

N_FITTED, N_ROWS = 2000, 5000
MODELS = {
    "tree": ml.tree.DecisionTreeRegressor(),
    "forest": ml.ensemble.RandomForestRegressor(n_estimators=50, random_state=0),
    "booster": ml.ensemble.GradientBoostingRegressor(n_estimators=150, random_state=0),
    "auto": ml.ensemble.AutoQuantileForest(n_estimators=20, random_state=0),
    "ridge": ml.linear_model.Ridge(fit_intercept=True),
}


@pytest.fixture(params=MODELS)
def model(request):
    return type(MODELS[request.param])(**MODELS[request.param].get_params())


def old_then_new(rng, n_old):
    return np.append(
        rng.integers(n_old, size=N_FITTED), rng.integers(n_old, 1000, N_ROWS - N_FITTED)
    )


def stores(rng):
    store = old_then_new(rng, 250)
    size = rng.random(1000)[store]
    X = pd.DataFrame({"store": store.astype(str), "x": rng.random(N_ROWS)})
    return X, store, size, 3 * X["x"] + rng.normal(size=1000)[store] + rng.normal(size=N_ROWS)


@pytest.mark.parametrize("trait", ["region", "size"])
def test_a_new_store_is_predicted_from_its_traits(rng, model, trait, tmp_path):
    X, store, size, y = stores(rng)
    X[trait] = (store % 15).astype(str) if trait == "region" else size
    y += rng.normal(0, 8, 15)[store % 15] if trait == "region" else 25 * size
    model.fit(X[:N_FITTED], y[:N_FITTED])
    X_new, y_new = X[N_FITTED:], y[N_FITTED:]
    assert np.abs(model.predict(X_new) - y_new).mean() < 2  # 1.1 at best, 6 without the trait
    assert 0.73 < coverage(y_new, *model.predict_interval(X_new, 0.8)) < 0.88
    model.save(tmp_path / "model")
    assert_array_equal(ml.load(tmp_path / "model").predict(X_new), model.predict(X_new))


def test_a_new_store_keeps_a_monotonic_constraint(rng):
    X, _, size, y = stores(rng)
    X["size"] = size
    tree = ml.tree.DecisionTreeRegressor(monotonic_cst={"size": 1})
    tree.fit(X[:N_FITTED], (y + 10 * np.sin(6 * size))[:N_FITTED])
    new = pd.DataFrame({"store": "new", "x": 0.5, "size": np.linspace(0, 1, 200)})
    assert (np.diff(tree.predict(new)) >= 0).all()


def test_a_row_that_is_new_in_two_columns_keeps_a_third(rng, model):
    kind, customer = rng.integers(5, size=N_ROWS), old_then_new(rng, 300)
    X = pd.DataFrame({"kind": kind, "customer": customer, "order": range(N_ROWS)}).astype(str)
    y = 5 * kind + rng.normal(size=N_ROWS)
    model.fit(X[:N_FITTED], y[:N_FITTED])
    X_new, y_new = X[N_FITTED:], y[N_FITTED:]
    assert np.abs(model.predict(X_new) - y_new).mean() < 1.1
    assert 0.74 < coverage(y_new, *model.predict_interval(X_new, 0.8)) < 0.87


def test_one_huge_cluster_does_not_silence_the_others(rng, model):
    cluster = np.append(np.zeros(1500, int), np.arange(1500) // 10 + 1)
    X = rng.random((3000, 2))
    model.fit(X, rng.normal(size=151)[cluster] + rng.normal(size=3000), clusters=cluster)
    y_new = rng.normal(0, np.sqrt(2), 3000)
    assert 0.7 < coverage(y_new, *model.predict_interval(X, 0.8)) < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_boosted_model_is_no_worse_than_a_constant_for_new_ids(seed, tmp_path):
    rng, levels = np.random.default_rng(seed), [0.1, 0.5, 0.9]
    store = np.append(rng.integers(60, size=4000), rng.integers(60, 3000, 3000))
    X = pd.DataFrame({"store": store.astype(str), "x": rng.random(7000)})
    y = X["x"] + rng.normal(0, 4, 3000)[store] + rng.normal(0, 0.3, 7000)
    model = clone(MODELS["booster"]).fit(X[:4000], y[:4000])
    found, constant = model.predict(X[4000:], levels), np.quantile(y[:4000], levels)
    losses = [pinball_loss(y[4000:], own + 0 * found, levels) for own in (found, constant)]
    assert losses[0] < 1.03 * losses[1]
    model.save(tmp_path / "model")
    assert_array_equal(ml.load(tmp_path / "model").predict(X[4000:], levels), found)
