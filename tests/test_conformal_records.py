"""Dicts and records reach a scikit-learn estimator inside a ConformalRegressor as a frame."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from torchml.conformal import ConformalRegressor
from torchml.linear_model import Ridge


@pytest.fixture
def data(rng):
    X = pd.DataFrame({"a": rng.normal(size=100), "b": rng.integers(3, size=100)})
    return X, X["a"] - X["b"] + rng.normal(size=100)


@pytest.mark.parametrize(
    "inner",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), Ridge()),
        make_pipeline(make_column_transformer((OneHotEncoder(), ["b"])), LinearRegression()),
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, dict, lambda X: X.to_dict("records")])
def test_a_record_is_a_row(inner, convert, data):
    X, y = data
    model = ConformalRegressor(inner, random_state=0).fit(convert(X), y)
    record, row = {"b": 1, "extra": "x", "a": 0.5}, pd.DataFrame({"a": [0.5], "b": [1]})
    for given in (record, [record], {"a": [0.5], "b": [1]}):
        assert_allclose(model.predict(given), model.predict(row))
        assert_allclose(model.predict_interval(given), model.predict_interval(row))
    with pytest.raises(ValueError, match="lacks columns that fit saw: 'b'"):
        model.predict({"a": 0.5})


def test_after_a_fit_on_an_array_columns_go_by_position(data):
    model = ConformalRegressor(LinearRegression()).fit(data[0].to_numpy(), data[1])
    assert_allclose(model.predict({"a": 0.5, "b": 1}), model.predict([[0.5, 1]]))


def test_an_estimator_of_dicts_gets_the_dicts(data):
    records, y = data[0].to_dict("records"), data[1]
    inner = make_pipeline(DictVectorizer(), LinearRegression()).fit(records[:50], y[:50])
    model = ConformalRegressor(inner).calibrate(records[50:], y[50:])
    assert_allclose(model.predict(records), inner.predict(records))


def test_a_state_dict_cannot_hold_the_estimator(data):
    with pytest.raises(TypeError, match="LinearRegression"):
        ConformalRegressor(LinearRegression()).fit(*data).state_dict()
