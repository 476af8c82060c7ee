"""Ensembles on Dask data that is too large for one sample."""

from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import torchml as ml
from torchml.ensemble import AutoQuantileForest, GradientBoostingRegressor, RandomForestRegressor

pytestmark = pytest.mark.usefixtures("small_samples")

LEVELS = [0.1, 0.5, 0.9]
forest = partial(RandomForestRegressor, n_estimators=40, random_state=0)
booster = partial(GradientBoostingRegressor, n_estimators=150, random_state=0)
auto = partial(AutoQuantileForest, n_estimators=20, random_state=0)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def waves(rng, n_rows):
    X = rng.random((n_rows, 3))
    return X, 3 * np.sin(9 * X[:, 0] + 6 * X[:, 1]) + rng.normal(size=n_rows)


@pytest.mark.parametrize("make", [forest, booster, auto])
def test_more_rows_give_a_better_model_whose_intervals_hold(make, rng):
    (X, y), (X_new, y_new) = waves(rng, 12_000), waves(rng, 4000)
    whole, few = make().fit(da.from_array(X, 900), y), make().fit(X[:500], y[:500])
    losses = [
        ml.metrics.pinball_loss(y_new, m.predict(X_new, LEVELS), LEVELS) for m in (whole, few)
    ]
    assert losses[0] < 0.96 * losses[1]
    assert 0.76 < ml.metrics.coverage(y_new, *whole.predict_interval(X_new, 0.8)) < 0.84
    assert whole.feature_importances_[2] < 0.05


@pytest.mark.parametrize("make", [forest, booster])
def test_a_raw_table_with_weights_and_two_outputs(make, rng, tmp_path):
    shop, hours = rng.integers(60, size=9000), rng.integers(5000, size=9000)
    X = pd.DataFrame({"shop": [f"shop {i}" for i in shop], "x": rng.random(9000)})
    X["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")
    truth = np.column_stack([3 * (shop % 2), 100 * X.x])
    y, weights = truth + rng.normal(size=(9000, 2)), rng.integers(3, size=9000)
    y[weights == 0] = 1e9
    model = make().fit(dd.from_pandas(X, 7), y, weights)
    assert (np.abs(model.predict(X) - truth).mean(axis=0) < [0.5, 2]).all()
    model.save(tmp_path / "model.pt")
    later = X[:9].assign(when=pd.Timestamp("2024-08-05"))
    assert_array_equal(ml.load(tmp_path / "model.pt").predict(later), model.predict(later))


def test_sorted_data_is_sampled_evenly_whatever_its_partitions(tmp_path):
    y = np.arange(40_000.0)
    X, make = y[:, None], partial(forest, min_samples_leaf=3)
    model = make(oob_score=True).fit(da.from_array(X, ((10, 35_000, 990, 4000), 1)), y)
    kept = model._fitted.state.forest.y
    assert len(np.unique(kept)) == len(kept)
    assert_allclose(np.histogram(kept, 4, (0, 40_000))[0], 2500, atol=150)
    assert_array_equal(make().fit(da.from_array(X, 7777), y).predict(X), model.predict(X))
    assert model.oob_score_ == pytest.approx(model.score(X, y), abs=1e-3)
    assert not hasattr(model, "oob_prediction_")
    with pytest.raises(ValueError, match="sample"):
        model.oob_quantiles(0.5)
    model.save(tmp_path / "forest.pt")
    loaded = ml.load(tmp_path / "forest.pt")
    assert loaded.oob_score_ == model.oob_score_
    rows, weights = loaded.neighbors(X[::500], 1000)
    assert_array_equal(rows < 0, weights == 0)
    assert_allclose((y[rows] * weights).sum(1), model.predict_mean(X[::500]))


@pytest.mark.parametrize(("asked", "kept", "drawn"), [(50, 4000, 50), (0.5, 4000, 2500)])
def test_max_samples_counts_draws_and_enlarges_the_samples(rng, asked, kept, drawn):
    X, y = waves(rng, 5000)
    grown = forest(max_samples=asked).fit(da.from_array(X, 900), y)._fitted.state.forest
    assert len(grown.y) == pytest.approx(kept, rel=0.03)
    assert grown.trees.counts.sum() == pytest.approx(40 * drawn, rel=0.03)


def test_rows_without_weight_take_no_room_in_the_samples(rng):
    (X, y), weights = waves(rng, 4000), np.arange(4000) >= 3200
    model = forest().fit(da.from_array(X, 900), y, da.from_array(weights, 500))
    assert_array_equal(model.predict(X), forest().fit(X[3200:], y[3200:]).predict(X))


def test_a_warm_start_adds_the_trees_that_one_fit_would_grow(rng):
    X, y = waves(rng, 4000)
    lazy, make = da.from_array(X, 900), partial(forest, min_samples_leaf=5, warm_start=True)
    model = make(n_estimators=4).fit(lazy, y).set_params(n_estimators=9).fit(lazy, y)
    assert_allclose(model.predict_mean(X), make(n_estimators=9).fit(lazy, y).predict_mean(X))
    with pytest.raises(ValueError, match="warm_start needs"):
        model.fit(lazy, y, 1 + X[:, 0])


@pytest.mark.parametrize("make", [forest, booster])
def test_constraints_hold(make, rng):
    X, y = waves(rng, 5000)
    model = make(monotonic_cst=[1, 0, 0]).fit(da.from_array(X, 900), y + 9 * X[:, 0])
    line = np.column_stack([np.linspace(0, 1, 200), np.full((200, 2), 0.5)])
    assert np.diff(model.predict(line, LEVELS), axis=0).min() >= 0
    assert np.ptp(model.predict(line)) > 4


def test_sparse_partitions(rng):
    X, y = waves(rng, 4000)
    lazy = da.from_array(X, (900, 3)).map_blocks(sparse.csr_array)
    assert forest().fit(lazy, y).score(X, y) > 0.3


@pytest.mark.parametrize("make", [forest, booster])
def test_copies_on_the_workers_do_not_pass_for_new_rows(make, rng):
    (X, y), (X_new, y_new) = waves(rng, 1500), waves(rng, 3000)
    model = make().fit(da.from_array(X.repeat(8, axis=0), 900), y.repeat(8))
    assert 0.74 < ml.metrics.coverage(y_new, *model.predict_interval(X_new, 0.8)) < 0.93
