"""Rows take the same side of every split in onnxruntime."""

import numpy as np
import pandas as pd
import pytest
from served import ask, session_of

import torchml as ml
from torchml._core.boosting.sums import TreeSum
from torchml._inputs import Schema
from torchml.export._columns import read_features
from torchml.export._stacks import pairwise_sum
from torchml.export._trees import add_leaves

nan = np.nan


def col(values):
    return np.array(values, float)[:, None]


def tree(**options):
    return ml.tree.DecisionTreeRegressor(min_samples_leaf=1, **options)


def assert_same_bits(model, X):
    np.testing.assert_array_equal(ask(session_of(model), X)[:, 0], model.predict(X))


@pytest.mark.parametrize(
    "values",
    [
        1_700_000_000 + np.arange(4),
        20240301 + np.arange(4),
        10**15 + np.arange(4),
        1e-8 * np.arange(4),
        1 + 1e-8 * np.arange(4),
        (1 + 2**-52, 1 + 2**-51),
        (1e308, 1.7e308),
        (-1.7e308, 1.7e308),
    ],
)
def test_thresholds_keep_every_bit(values):
    model = tree().fit(col(values), y := np.arange(len(values)))
    np.testing.assert_array_equal(ask(session_of(model), col(values))[:, 0], y)
    at = model.tree_.threshold[model.tree_.feature >= 0]
    near = [*at, *np.nextafter(at, np.inf), *np.nextafter(at, -np.inf), np.inf, -np.inf]
    assert_same_bits(model, col(near))


@pytest.mark.parametrize("shift", [0, -10])
@pytest.mark.parametrize(
    ("values", "y"),
    [
        ([1, 2, 3, 4, nan, nan], [0, 0, 5, 5, 0, 0]),
        ([1, 2, 3, 4, nan, nan], [0, 0, 5, 5, 5, 5]),
        ([7, 7, nan, nan], [0, 0, 5, 5]),
        ([1, 2, 3, 4], [0, 0, 0, 5]),
        ([1, 2, 3, 4], [0, 5, 5, 5]),
        ([1, 2, 3, 4], [5, 5, 5, 5]),
    ],
)
def test_missing_values_take_their_side(values, y, shift):
    model = tree(quantile=0.9, max_depth=1).fit(col(values) + shift, y)
    np.testing.assert_array_equal(ask(session_of(model), col(values) + shift)[:, 0], y)
    assert_same_bits(model, col([nan, 0, np.inf, -np.inf]))


def test_a_very_deep_tree():
    model = tree(criterion="squared_error").fit(X := col(range(3000)), np.arange(3000) % 2)
    assert model.get_depth() == 2999
    assert_same_bits(model, X)


def test_a_missing_or_unseen_category_is_not_the_first():
    model = tree().fit(pd.DataFrame({"kind": [*"abbcc"]}), [9, 1, 1, 1, 1])
    found = ask(session_of(model), pd.DataFrame({"kind": ["a", None, "z", "b"]}))
    np.testing.assert_array_equal(found[:, 0], [9, 1, 1, 1])


@pytest.mark.parametrize("n_categories", [5, 31, 33, 70, 2000])
def test_sets_of_any_size(n_categories, rng):
    names = [f"c{i:04}" for i in range(n_categories)]
    y = rng.permutation(n_categories) % (2 if n_categories > 1000 else 5)
    model = tree().fit(pd.DataFrame({"kind": names * 3}), np.tile(y, 3))
    assert model._require_fit().state.tree.nodes.code_counts.max() >= n_categories // 5 * 2
    assert_same_bits(model, pd.DataFrame({"kind": [*names, None, "new"]}))


def test_any_text_names_a_column_or_a_category():
    labels = ['say "hi"', "it's", "a b", "東京", "москва", "a\\b", "a\nb", "nan", "😀"]
    X = pd.DataFrame({'the "town" 市': labels, "prediction": 1.0, 3: 2.0, "0": [1, 2, 3] * 3})
    X["0"] = X["0"].astype("category")
    session = session_of(tree().fit(X, y := np.arange(9)))
    assert [each.name for each in session.get_inputs()] == list(map(str, X))
    np.testing.assert_array_equal(ask(session, X)[:, 0], y)


@pytest.mark.parametrize("width", [1, 7, 8, 13, 16, 128, 129, 1000])
def test_a_trend_is_added_up_in_the_order_of_numpy(width, rng, evaluate):
    X = rng.normal(size=(50, width))
    found = evaluate(pairwise_sum(read_features(Schema(width))), X)
    np.testing.assert_array_equal(found, X.sum(axis=1))


def test_boosted_trees_are_added_up_in_their_own_order(rng, evaluate):
    X = rng.normal(size=(200, 2))
    model = ml.ensemble.RandomForestRegressor(n_estimators=300, min_samples_leaf=2, random_state=0)
    nodes = model.fit(X, X[:, 0])._require_fit().state.predictor.learner.trees.nodes
    trees = TreeSum(nodes, rng.normal(size=len(nodes)))
    found = evaluate(add_leaves(nodes, trees.values, read_features(Schema(2))), X)
    np.testing.assert_array_equal(found, trees.predict(X))
