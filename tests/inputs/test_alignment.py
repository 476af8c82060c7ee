"""Rows keep their targets, or the call is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from torchml._inputs import check_aligned
from torchml._inputs.groups import read_groups
from torchml.linear_model import Ridge
from torchml.metrics import pinball_loss

UNORDERED = {
    "group_by": lambda rows, _: rows.group_by("key").mean(),
    "join": lambda rows, keys: rows.join(keys, on="key", how="left"),
    "unique": lambda rows, keys: rows.join(keys, on="key", maintain_order="left").unique("key"),
}
ORDERED = {
    "filter": lambda rows, _: rows.filter(pl.col("x") > 0),
    "sort": lambda rows, _: rows.sort("x"),
    "sorted groups": lambda rows, _: rows.group_by("key").mean().sort("key"),
    "kept groups": lambda rows, _: rows.group_by("key", maintain_order=True).mean(),
    "kept unique": lambda rows, _: rows.unique("key", keep="first", maintain_order=True),
    "kept join": lambda rows, keys: rows.join(keys.unique(), on="key", maintain_order="left"),
    "asof": lambda rows, keys: rows.sort("key", "x").join_asof(keys, on="key"),
    "concat": lambda rows, _: pl.concat([rows, rows]),
    "seeded": lambda rows, _: rows.filter(pl.int_range(pl.len()).shuffle(seed=0) < 50),
    "function": lambda rows, _: rows.map_batches(lambda batch: batch),
}


@pytest.fixture
def sales(rng):
    x = rng.normal(size=300)
    return pd.DataFrame({"key": rng.integers(60, size=300), "x": x, "y": 3 * x})


def query(step, sales):
    return step(pl.from_pandas(sales).lazy(), pl.LazyFrame({"key": range(60)}))


@pytest.mark.parametrize("step", UNORDERED)
def test_a_query_without_an_order_is_refused_wherever_it_is_passed(step, sales):
    lazy = query(UNORDERED[step], sales)
    rows, model = lazy.collect(), Ridge(alpha=0).fit(sales[["x"]], sales["y"])
    for name, call in [
        ("X", lambda: Ridge().fit(lazy.select("x"), rows["y"])),
        ("X", lambda: model.predict(lazy)),
        ("y", lambda: model.score(rows, lazy.select("y"))),
        (r"y\w*", lambda: pinball_loss(lazy.select("y"), rows.select("y"), 0.5)),
        ("clusters", lambda: read_groups(lazy.select("key"), len(rows), "clusters")),
        ("clusters", lambda: check_aligned(rows, y=None, clusters=lazy.select("key"))),
    ]:
        with pytest.raises(ValueError, match=rf"^{name} is a lazy frame .* {step} .*collect\(\)"):
            call()


@pytest.mark.parametrize("step", ORDERED)
def test_a_query_with_an_order_is_read(step, sales):
    lazy = query(ORDERED[step], sales)
    check_aligned(lazy.select("x"), y=lazy.select("y"))
    model = Ridge(alpha=0).fit(lazy.select("x"), lazy.select("y"))
    assert_allclose(model.predict(lazy), lazy.collect().select("y"))


def test_a_scan_is_read(sales, tmp_path):
    sales.to_csv(tmp_path / "sales.csv")
    lazy = pl.scan_csv(tmp_path / "sales.csv")
    assert_allclose(Ridge(alpha=0).fit(lazy.select("x"), lazy.select("y")).coef_, [[3]])


def test_a_query_that_draws_other_rows_each_time_is_refused(sales, rng):
    lazy = pl.from_pandas(sales).lazy()
    for drawn in (
        lazy.sort(pl.int_range(pl.len()).shuffle()),
        lazy.map_batches(lambda batch: batch[rng.permutation(len(batch))]),
    ):
        with pytest.raises(ValueError, match=r"run again.*collect"):
            Ridge().fit(drawn.select("x"), drawn.select("y"))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(300),
        pd.Index([f"row {i}" for i in range(300)]),
        pd.Index(np.arange(300) // 2),
        pd.MultiIndex.from_product([range(100), list("abc")]),
        pd.date_range("2024", periods=300),
    ],
)
def test_the_same_labels_in_another_order_are_ambiguous(sales, index):
    sales = sales.set_axis(index)
    other = sales.sort_values("x")
    for names, X, others in [
        ("X and y", sales, {"y": other["y"]}),
        ("X and groups", sales, {"y": sales["y"], "sample_weight": 2.0, "groups": other[["key"]]}),
        ("y and clusters", sales.to_numpy(), {"y": sales["y"], "clusters": other["key"]}),
        ("X and y", {"x": sales["x"]}, {"y": other["y"]}),
    ]:
        with pytest.raises(ValueError, match=f"{names} have the same index labels"):
            check_aligned(X, **others)
    with pytest.raises(ValueError, match="Columns of X have the same index labels"):
        Ridge().fit({"x": sales["x"], "key": other["key"]}, sales["y"])
    check_aligned(other, y=other["y"].copy(), groups=sales["key"].to_numpy(), clusters=index)


def test_unrelated_labels_go_by_position(sales):
    X = sales[["x"]].iloc[::-2]
    for index in (range(150), [f"r{i}" for i in range(150)], [np.arange(150)] * 2):
        y = pd.Series(3 * X["x"].to_numpy(), index)
        check_aligned(X, y=y)
        assert_allclose(Ridge(alpha=0).fit(X, y).coef_, [3])
