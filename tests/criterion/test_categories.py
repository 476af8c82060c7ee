"""Splits of categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracles import best_split_loss, node_loss, trained_levels, weighted_quantile
from tree_data import LOSSES, WEIGHTS, tree

from torchml.metrics import pinball_loss
from torchml.tree import DecisionTreeRegressor


def frame_of(codes):
    """Code 0 stands for a missing value."""
    return pd.DataFrame({"kind": [f"k{code}" if code else None for code in codes]})


def ordered_cuts(codes, y, w, level):
    def key(code):
        data = y[codes == code], w[codes == code]
        return np.average(data[0], weights=data[1]) if level is None else lowest_quantile(*data)

    def lowest_quantile(values, weights):
        return weighted_quantile(values, weights, level * (1 - 1e-9))

    order = sorted(set(codes), key=key)
    return np.array([np.isin(codes, order[:k]) for k in range(1, len(order))])


@pytest.mark.parametrize("weights", ["none", "random"])
@pytest.mark.parametrize("loss", ["median", "upper", "squared", "several"])
def test_each_split_is_the_best_cut_of_the_ordered_categories(rng, loss, weights):
    codes = rng.integers(0, 11, 300)
    y = rng.normal(size=11)[codes] + rng.normal(size=300) * rng.uniform(0.2, 3, 11)[codes]
    X, w = frame_of(codes), WEIGHTS[weights](rng, 300)
    model = tree(**LOSSES[loss]).fit(X, y, w)
    w, levels = np.ones(300) if w is None else w, trained_levels(model)
    paths = model.decision_path(X).toarray().astype(bool)
    assert_array_equal(paths.sum(axis=0), model.tree_.n_node_samples)
    assert model.get_n_leaves() == 11
    for node in np.flatnonzero(model.tree_.feature >= 0):
        rows = paths[:, node]
        ends = [None] if levels is None else [min(levels), max(levels)]
        cuts = np.vstack([ordered_cuts(codes[rows], y[rows], w[rows], end) for end in ends])
        data = y[rows, None], w[rows]
        chosen = best_split_loss(*data, paths[None, rows, node + 1], levels)
        assert chosen <= best_split_loss(*data, cuts, levels) + 1e-9 * node_loss(*data, levels)


def test_squared_error_finds_the_best_of_all_subsets(rng):
    codes, y = rng.integers(0, 8, 200), rng.normal(size=200)
    model = tree(criterion="squared_error", max_depth=1).fit(frame_of(codes), y)
    subsets = (np.arange(1, 255)[:, None] >> codes & 1).astype(bool)
    best = best_split_loss(y[:, None], np.ones(200), subsets, None)
    assert np.square(y - model.predict(frame_of(codes))).sum() == pytest.approx(best)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("loss", ["median", "squared", "several"])
def test_many_categories_are_told_apart(rng, loss, splitter):
    codes = rng.integers(0, 150, 600)
    X, y = frame_of(codes), rng.normal(size=(150, 2))[codes]
    assert_array_equal(tree(splitter=splitter, **LOSSES[loss]).fit(X, y).predict(X), y)


@pytest.mark.parametrize("loss", ["median", "squared"])
def test_tied_categories_do_not_depend_on_units(rng, loss):
    for _ in range(30):
        X, y = frame_of(rng.integers(0, 9, 30)), rng.integers(0, 3, 30)
        first, second = (
            tree(min_samples_leaf=3, **LOSSES[loss]).fit(X, target) for target in (y, y * 0.1 + 0.7)
        )
        assert_array_equal(first.leaf_indices(X), second.leaf_indices(X))


@pytest.mark.parametrize("n_ids", [50, 1000, 10**6])
@pytest.mark.parametrize("loss", ["median", "upper", "squared"])
def test_noisy_ids_do_not_win(rng, loss, n_ids):
    X = frame_of(rng.integers(1, n_ids, 6000)).assign(x=rng.random(6000))
    y = np.sin(6 * X.x.to_numpy()) + rng.normal(size=6000)
    losses = []
    for table in (X[["x"]], X):
        model = DecisionTreeRegressor(**LOSSES[loss]).fit(table[:3000], y[:3000])
        losses.append(pinball_loss(y[3000:], model.predict(table[3000:]), model.quantile))
    assert model.feature_importances_[0] < 0.05
    assert losses[1] < 1.02 * losses[0]


def test_ids_that_matter_do_win(rng):
    codes = rng.integers(1, 100, 3000)
    X = frame_of(codes).assign(x=rng.random(3000))
    y = 2 * (codes % 2) + rng.normal(size=3000)
    assert DecisionTreeRegressor().fit(X, y).feature_importances_[0] > 0.9


def test_codes_are_matched_by_value_and_unseen_ones_are_missing():
    def frame(values):
        return pd.DataFrame({"kind": values})

    model = tree().fit(frame(pd.Categorical(list("abbc") * 10)), [1, 5, 5, 9] * 10)
    for values in (pd.Categorical(["c", "b"]), pd.Categorical(["c", "b"], list("cba")), ["c", "b"]):
        assert_array_equal(model.predict(frame(values)), [9, 5])
    assert_array_equal(model.predict(frame(["z", None, "a"])), [5, 5, 1])
