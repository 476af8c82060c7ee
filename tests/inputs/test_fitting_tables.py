"""Tables all the way through real models."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import torchml as ml

PARIS = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")


def column(values):
    return pd.DataFrame({"a": values})


def tree(X, y):
    return ml.tree.DecisionTreeRegressor(min_samples_leaf=1).fit(X, y)


def test_columns_are_found_by_name_even_if_no_split_uses_them():
    frame, y = pd.DataFrame({"age": [1, 2, 3, 4], "km": [4, 3, 2, 1]}), [1, 2, 3, 4]
    assert_array_equal(tree(frame, y).predict(frame[["km", "age"]]), y)
    with pytest.raises(ValueError, match="km"):
        tree(frame.assign(km=0), y).predict(frame.rename(columns={"km": "miles"}))


def test_categories_go_by_value_and_unseen_ones_are_missing():
    model = tree(column(pd.Categorical(list("abbc") * 10)), [1, 5, 5, 9] * 10)
    for values in (["c", "b"], pd.Categorical(["c", "b"]), pd.Categorical(["c", "b"], list("cba"))):
        assert_array_equal(model.predict(column(values)), [9, 5])
    unseen, missing, known = model.predict(column(["z", None, "a"]))
    assert np.isfinite(unseen)
    assert (unseen, known) == (missing, 1)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_nullable_columns(dtype):
    X, y = column(pd.array([1, 0, None, None], dtype=dtype)), [1, 2, 7, 7]
    assert_array_equal(tree(X, y).predict(X), y)


@pytest.mark.parametrize(
    ("fitted", "given"), list(itertools.product(["s", "ms", "us", "ns"], repeat=2))
)
def test_the_same_instant_gives_the_same_prediction(fitted, given):
    X, y = column(PARIS.as_unit(fitted)), PARIS.hour
    elsewhere = column(PARIS.tz_convert("Asia/Tokyo").as_unit(given))
    assert_array_equal(tree(X, y).predict(elsewhere), y)
    ridge = ml.linear_model.Ridge(fit_intercept=True)
    expected = ridge.fit(column(PARIS), y).predict(column(PARIS))
    assert_array_equal(ridge.fit(X, y).predict(elsewhere), expected)
