"""Rows of Dask frames keep their targets, or the call is refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from torchml.linear_model import Ridge


def keys():
    return dd.from_pandas(pd.DataFrame({"key": range(40), "z": 1.0}), npartitions=2)


UNREPEATABLE = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(keys(), on="key", broadcast=False),
    "tied sort": lambda frame: frame.sort_values("key"),
    "tied index": lambda frame: frame.set_index("key"),
    "sort, then shuffle": lambda frame: frame.sort_values("x").shuffle("key"),
}
REPEATABLE = {
    "persisted": lambda frame: frame.shuffle("key").persist(),
    "tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "sort": lambda frame: frame.shuffle("key").sort_values(["key", "x"]),
    "index": lambda frame: frame.assign(at=frame["x"]).set_index("at"),
    "small merge": lambda frame: frame.merge(keys().compute(), on="key"),
    "groups": lambda frame: frame.groupby("key").mean(),
    "distinct": lambda frame: frame.drop_duplicates("key"),
}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def sales(rng):
    x = rng.normal(size=200)
    return pd.DataFrame({"key": rng.integers(40, size=200), "x": x, "y": 3 * x})


@pytest.fixture
def model(sales):
    return Ridge(alpha=0).fit(sales[["x"]], sales["y"])


def assert_refused_unless_read_together(frame, model):
    X, y = frame[["x"]], frame["y"]
    assert_allclose(Ridge(alpha=0).fit(X, y, abs(y)).coef_, [3])
    assert model.score(X, y) == pytest.approx(1)
    for call in (
        lambda: model.predict(X),
        lambda: model.predict_interval(X.values),
        lambda: Ridge().fit(X, y.values),
        lambda: Ridge().fit(X, y, np.ones(len(y))),
        lambda: model.score(X, y.compute()),
    ):
        with pytest.raises(ValueError, match=r"persist\(\)"):
            call()


@pytest.mark.parametrize("step", UNREPEATABLE.values(), ids=UNREPEATABLE)
def test_shuffled_rows_pair_only_within_one_computation(step, sales, model):
    assert_refused_unless_read_together(step(dd.from_pandas(sales, npartitions=3)), model)


@pytest.mark.parametrize("step", REPEATABLE.values(), ids=REPEATABLE)
def test_rows_in_a_repeatable_order_pair_with_anything(step, sales, model):
    frame = step(dd.from_pandas(sales, npartitions=3))
    y = frame["y"].compute()
    assert_allclose(model.predict(frame[["x"]]).compute(), y)
    assert_allclose(Ridge(alpha=0).fit(frame[["x"]], y).coef_, [3])


def test_regrouped_parquet_depends_on_the_columns_that_are_read(sales, model, tmp_path):
    dd.from_pandas(sales, npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert_allclose(model.predict(frame[["x"]]).compute(), sales["y"])
    for kept in (frame.groupby("key", sort=True).mean(), frame.random_split([0.5, 0.5], 0)[0]):
        assert_allclose(model.predict(kept[["x"]]).compute(), kept["y"].compute())
    assert_refused_unless_read_together(frame.merge(keys(), on="key", broadcast=True), model)
    for regrouped in (
        frame.groupby("key").mean(),
        frame.groupby("key").agg({"x": "sum", "y": "sum"}),
        dd.read_parquet(tmp_path, filesystem="arrow").sample(frac=0.5, random_state=0),
    ):
        assert model.score(regrouped[["x"]], regrouped["y"]) == pytest.approx(1)
        with pytest.raises(ValueError, match="persist"):
            model.predict(regrouped[["x"]])


def test_the_shuffles_of_a_cluster_are_recognised(sales, model):
    frame = dd.from_pandas(sales, npartitions=3)
    for shuffled in (
        frame.shuffle("key", shuffle_method="p2p"),
        frame.merge(keys(), on="key", broadcast=False, shuffle_method="p2p"),
    ):
        with pytest.raises(ValueError, match="persist"):
            model.predict(shuffled[["x"]])


def test_the_same_labels_in_another_order_are_ambiguous(sales, model):
    mixed = sales.sort_values("x")
    frame = dd.from_pandas(mixed, npartitions=3)  # which sorts by the index again
    for X, y in [
        (frame, mixed["y"]),
        (frame.sort_values("x"), frame["y"].repartition(npartitions=2)),
    ]:
        for call in (Ridge().fit, model.score):
            with pytest.raises(ValueError, match="X and y have the same index labels"):
                call(X[["x"]], y)
    unrelated = sales["y"].set_axis(range(500, 300, -1))
    assert model.score(frame, unrelated) == pytest.approx(1)
