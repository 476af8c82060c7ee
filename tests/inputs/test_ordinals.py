"""Categories whose dtype declares their order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from frames import LIBRARIES
from numpy.testing import assert_allclose, assert_array_equal

import torchml as ml
from torchml._inputs import Schema

SIZES = ("small", "medium", "large", "huge")
VALUES = ["large", None, "small", "huge"]
FRAME = pd.DataFrame({"size": pd.Categorical(VALUES, SIZES, ordered=True)})
ENUM = pl.DataFrame({"size": VALUES}, {"size": pl.Enum(SIZES)})


def chunks(*dictionaries):
    arrays = [pa.DictionaryArray.from_arrays([0], labels, ordered=True) for labels in dictionaries]
    return pa.table({"size": pa.chunked_array(arrays)})


@pytest.mark.parametrize(
    "X",
    [
        *(LIBRARIES[name](FRAME) for name in ("pandas", "pandas-arrow", "arrow", "batch")),
        *(ENUM, ENUM.lazy(), pa.table(ENUM), dict(FRAME.items())),
    ],
)
def test_every_declared_category_keeps_its_rank(X):
    schema, features = Schema.learn(X)
    assert schema.features[0] == ("size", 0, "ordinal", SIZES)
    assert schema.category_counts.tolist() == [0]
    assert_array_equal(features[:, 0], [2, np.nan, 0, 3])
    assert Schema.restore(schema.export()) == schema


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("repeats", [1, 9])
def test_later_tables_are_matched_by_label(convert, repeats):
    schema, labels = Schema.learn(FRAME)[0], ["medium", "Huge ", "tiny"] * repeats
    for values in (labels, pd.Categorical(labels, ordered=True)):
        found = schema.encode(convert(pd.DataFrame({"size": values})))
        assert_array_equal(found[:, 0], [1, 3, np.nan] * repeats)


def test_chunks_must_agree_on_one_order():
    assert Schema.learn(chunks(SIZES[1:], SIZES[:2]))[0].features[0].categories == SIZES
    for X in (chunks(SIZES, SIZES[::-1]), chunks(SIZES[:2], SIZES[2:])):
        with pytest.raises(ValueError, match=r"column 'size'.*no single order"):
            Schema.learn(X)


def test_a_tree_splits_by_rank_and_places_a_category_without_rows():
    X = FRAME.dropna().iloc[[0, 1, 2] * 9]
    tree = ml.tree.DecisionTreeRegressor(min_samples_leaf=1, monotonic_cst={"size": 1})
    tree.fit(X, [1, 1, 8] * 9)
    assert tree.predict({"size": SIZES}).tolist() == [1, 1, 1, 8]
    assert "size <= large" in ml.tree.export_text(tree)
    schema = Schema.learn(X)[0]
    assert [schema.format_threshold(0, t) for t in (0.5, 1.0, 1.9)] == ["small", "medium", "medium"]


def test_ridge_gives_each_category_an_indicator():
    ridge = ml.linear_model.Ridge(alpha=0).fit(FRAME, [5, 0, 7, 2])
    assert_allclose(ridge.coef_, [7, 0, 5, 2], atol=1e-12)
    assert_allclose(ridge.predict({"size": ["huge", "tiny", None]}), [2, 0, 0], atol=1e-12)
