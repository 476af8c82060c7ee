"""Dicts, records, xarray, and the rarer things that frames hold."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import torchml as ml
from torchml._inputs import Schema, check_targets
from torchml.conformal import ConformalRegressor
from torchml.linear_model import Ridge
from torchml.tree import DecisionTreeRegressor

FORMS = {
    "lists": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "series": lambda frame: dict(frame.items()),
    "arrays": lambda frame: {name: series.to_numpy() for name, series in frame.items()},
    "polars": lambda frame: pl.from_pandas(frame).to_dict(),
    "arrow": lambda frame: {name: pa.array(series) for name, series in frame.items()},
    "tensor": lambda frame: frame.to_dict("list") | {"km": torch.tensor(frame["km"].tolist())},
    "xarray": lambda frame: frame.to_xarray(),
}


@pytest.fixture
def orders(rng):
    X = pd.DataFrame({"km": rng.integers(99, size=60), "city": rng.choice(["Rome", "Oslo"], 60)})
    X["sent"] = pd.date_range("2024-01-01", periods=60)
    return X, X["km"].to_numpy() + 50.0 * (X["city"] == "Rome").to_numpy()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    "make", [Ridge, DecisionTreeRegressor, lambda: ConformalRegressor(Ridge(), random_state=0)]
)
def test_dicts_and_records_are_tables(orders, form, make):
    X, y = orders
    expected, model = make().fit(X, y).predict(X), make().fit(form(X), y)
    assert_allclose(model.predict(X), expected)
    assert_allclose(model.predict(form(X[:2])), expected[:2])


def test_one_record_is_one_row(orders):
    X, y = orders
    model = DecisionTreeRegressor(min_samples_leaf=1).fit(X, y)
    record = {"tags": ["a", "b"], **X.iloc[7].to_dict(), "sent": "2024-01-08", "note": None}
    assert model.predict(record).tolist() == [y[7]]
    with pytest.raises(ValueError, match="lacks columns that fit saw: 'sent'"):
        model.predict({"km": 3, "city": "Rome"})


def test_a_key_that_some_records_lack_is_missing_there():
    assert_array_equal(Schema.learn([{"a": 1}, {"b": 2, "a": 3}])[1], [[1, np.nan], [3, 2]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": [1, 2], "b": 1}, "column 'a'"),
        ([{"a": 1}, [2]], "mixes dicts"),
        ({}, "0 sample"),
    ],
)
def test_malformed_dicts_are_named(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Schema.learn(X)


def test_xarray_is_an_array_unless_it_holds_dask(rng):
    X = xr.DataArray(rng.normal(size=(40, 2)))
    y = X[:, 0] - X[:, 1]
    predicted = Ridge(alpha=0).fit(X, y).predict(X)
    assert type(predicted) is np.ndarray
    assert_allclose(predicted, y)
    assert_allclose(Ridge(alpha=0).fit(X.chunk(9), y.chunk(7)).predict(X.chunk(9)).compute(), y)


@pytest.mark.parametrize("time", [dt.date(2024, 1, 1), dt.timedelta(1), dt.time(8)])
@pytest.mark.parametrize("library", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_times_in_a_frame_of_targets_are_refused(time, library):
    with pytest.raises(ValueError, match="y must hold numbers, but its column 'due'"):
        check_targets(library({"cost": [1.5], "due": [time]}), 1)


def test_targets_of_128_bits():
    wide = pl.Series("a", [1, 2**100], pl.Int128)
    for y in (wide, wide.to_frame(), wide.to_frame().with_columns(b=0.5)):
        assert check_targets(y, 2)[0][:, 0].tolist() == [1, 2.0**100]


def test_a_few_rows_keep_large_integer_categories_apart():
    X = pd.DataFrame({"id": pd.Categorical([2**55 + 1, None, 2**55]), "x": 0.5})
    assert_array_equal(Schema.learn(X)[0].encode(X)[:, 0], [1, np.nan, 0])


def test_truth_values_can_name_columns(tmp_path):
    X = pd.DataFrame({False: [1.0, 0.0], True: [0.0, 1.0]})
    Ridge(alpha=0).fit(X, [4, 9]).save(tmp_path / "model.pt")
    assert_allclose(ml.load(tmp_path / "model.pt").predict(X.iloc[:, ::-1]), [4, 9])
