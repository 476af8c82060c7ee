"""Dask arrays and frames give what the same data gives in memory."""

import subprocess
import sys
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from torchml.conformal import ConformalRegressor
from torchml.ensemble import AutoQuantileForest, RandomForestRegressor
from torchml.linear_model import Ridge, RidgeCV
from torchml.tree import DecisionTreeRegressor

ROWS = (3, 0, 250, 1, 146)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data(rng):
    X = rng.normal(size=(400, 4))
    return X, X @ [1, 2, 3, 4] + rng.normal(size=400)


@pytest.fixture
def table(rng):
    when = pd.date_range("2024-03-01", periods=400, freq="7h", tz="Europe/Paris")[::-1]
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=400),
            "city": np.repeat(["Rome", "7", "Oslo", "Bern"], 100),
            "size": pd.Categorical(np.repeat([3, 1], 200), categories=[1, 2, 3]),
            "when": when,
            "day": when.strftime("%Y-%m-%d"),
        }
    )
    return frame, frame.x + (frame.city == "Oslo") + rng.normal(size=400)


def forest(**options):
    return RandomForestRegressor(n_estimators=8, random_state=0, **options)


def split(frame, lengths=ROWS):
    ends = np.cumsum(lengths)
    parts = [frame.iloc[end - length : end] for end, length in zip(ends, lengths, strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0])


@pytest.mark.parametrize("options", [{}, {"fit_intercept": True, "normalize": True}, {"alpha": 0}])
def test_ridge_equals_the_fit_in_memory(data, rng, options):
    X, y = data[0], np.c_[data[1], -data[0][:, 0]]
    weights = rng.random(400) * (np.arange(400) > 10)
    lazy = da.from_array(X, (ROWS, 3)), da.from_array(y, (70, 1)), da.from_array(weights, 33)
    found, expected = Ridge(**options).fit(*lazy), Ridge(**options).fit(X, y, weights)
    assert_allclose(found.weight, expected.weight, atol=1e-11)
    assert_allclose(found.predict_interval(X), expected.predict_interval(X), atol=1e-9)


@pytest.mark.parametrize("make", [lambda: Ridge(fit_intercept=True), forest])
def test_frames_of_unknown_lengths_fit_as_one_table(table, make):
    X, y = table
    found, expected = make().fit(split(X), split(y, (200, 0, 200))), make().fit(X, y)
    assert found._fitted.schema == expected._fitted.schema
    assert_allclose(found.predict(split(X)).compute(), expected.predict(X), atol=1e-7)


def test_partitions_without_values_do_not_change_the_schema(table):
    X, y = table
    X = X.assign(nothing=np.nan, count=["NA"] * 3 + [str(i) for i in range(397)])
    X.loc[:252, ["x", "city", "when", "day"]] = None
    found, expected = forest().fit(split(X), y), forest().fit(X, y)
    assert found._fitted.schema == expected._fitted.schema
    assert_array_equal(found.predict(X), expected.predict(X))


def test_text_is_judged_in_the_whole_table():
    X = pd.DataFrame(
        {
            "price": [Decimal(i) / 4 for i in range(400)],
            "shop": ["9", "N/A", "10"] + [str(i % 50) for i in range(397)],
            "city": ["Rome "] * 3 + ["Rome"] * 397,
        }
    )
    schema = forest().fit(split(X), np.arange(400))._fitted.schema
    assert [feature.kind for feature in schema.features] == ["number", "category", "category"]
    assert schema == forest().fit(X, np.arange(400))._fitted.schema


def test_ordered_categories_keep_their_order():
    def fit(*orders):
        parts = [pd.DataFrame({"size": pd.Categorical(o[:1], o, ordered=True)}) for o in orders]
        X = dd.from_map(lambda i: parts[i], range(len(parts)))
        return Ridge().fit(X, np.ones(len(parts)))._fitted.schema.features[0]

    sizes = ["S", "M", "L", "XL"]
    assert fit(sizes, sizes) == fit(sizes[1:], sizes[:2]) == ("size", 0, "ordinal", tuple(sizes))
    with pytest.raises(ValueError, match=r"column 'size'.*no single order"):
        fit(sizes, sizes[::-1])


def test_rows_of_a_shuffled_frame_keep_their_targets(data):
    frame = pd.DataFrame({"x": data[0][:, 0], "y": 2 * data[0][:, 0], "key": np.arange(400) % 7})
    shuffled = dd.from_pandas(frame, npartitions=5).shuffle("key")
    assert_allclose(Ridge(alpha=0).fit(shuffled[["x"]], shuffled.y).coef_, [2])


@pytest.mark.parametrize("make", [Ridge, forest])
def test_filtered_and_sparse_arrays(data, make):
    X, y = data
    lazy_X, lazy_y = da.from_array(X, 90), da.from_array(y, 90)
    found = make().fit(lazy_X[lazy_y > 0], lazy_y[lazy_y > 0])
    assert_allclose(found.predict(X), make().fit(X[y > 0], y[y > 0]).predict(X))
    found = make().fit(lazy_X.map_blocks(sparse.csr_array), y)
    assert_allclose(found.predict(X), make().fit(sparse.csr_array(X), y).predict(X))


MODELS = [
    Ridge(),
    RidgeCV(),
    forest(quantile=[0.1, 0.9]),
    DecisionTreeRegressor(),
    ConformalRegressor(Ridge()),
    AutoQuantileForest(n_estimators=8),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_model_predicts_and_scores(model, table, rng):
    (X, y), weights = table, rng.random(400) * (np.arange(400) > 10)
    lazy = split(X)
    model.fit(X, y)
    assert_allclose(model.predict(lazy, [0.9, 0.2]).compute(), model.predict(X, [0.9, 0.2]))
    assert_allclose(dask.compute(*model.predict_interval(lazy)), model.predict_interval(X))
    assert model.score(lazy, split(y), weights) == pytest.approx(model.score(X, y, weights))


@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor(quantile=[0.25, 0.5])])
def test_scores_of_tied_negative_and_constant_targets(model, data):
    X, y = data[0], np.c_[data[1].round(), -1e6 - abs(data[1]), np.full(400, 0.1)]
    model.fit(X, y)
    assert model.score(da.from_array(X, 90), y) == pytest.approx(model.score(X, y), rel=1e-9)


def test_predictions_are_lazy_and_outlast_a_refit(data):
    X, y = data
    model, lazy = forest().fit(X, y), da.from_array(X, (90, 2))
    expected = model.predict(X), model.predict_mean(X), model.leaf_indices(X), *model.neighbors(X)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        found = [model.predict(lazy), model.predict_mean(lazy), model.leaf_indices(lazy)]
        found += model.neighbors(lazy)
    model.fit(X, -y)
    for array, values in zip(found, expected, strict=True):
        assert (array.shape, array.dtype) == (values.shape, values.dtype)
        assert_array_equal(array.compute(), values)


@pytest.mark.parametrize("model", MODELS[1:2] + MODELS[3:5], ids=lambda model: type(model).__name__)
def test_other_models_refuse_to_collect_the_data(model, data):
    with pytest.raises(TypeError, match=r"X is a Dask collection.*RandomForestRegressor"):
        model.fit(da.from_array(data[0]), da.from_array(data[1]))


@pytest.mark.parametrize("model", [Ridge(), forest()])
def test_bad_input_is_named(model, data):
    X, y = da.from_array(data[0], 90), data[1]
    for arguments, message in [
        ((X, da.from_array(y[1:])), "y has 399 rows, but X has 400"),
        ((X, np.where(np.arange(400) == 95, np.nan, y)), r"row 90: y must be finite.*\[5\]"),
        ((X, y, da.zeros(400)), "zero for every row"),
        ((X, y, -da.ones(400)), "must not be negative"),
        ((X[:, 0], y), "2 dimensions"),
        ((X[X[:, 0] > 99], y), "no rows"),
        ((dask.delayed(data[0]), y), "X must be a Dask array or frame"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.fit(X, y).predict(X[:, :3])


def test_dask_is_not_imported_for_data_in_memory():
    code = (
        "import sys, torchml as ml\n"
        "for model in ml.linear_model.Ridge(), ml.ensemble.RandomForestRegressor():\n"
        "    model.fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1])\n"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
