"""Quantiles, intervals, constraints and random choices of a tree."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same_splits, pinball, walk, weighted_quantile
from scipy import stats
from tree_data import LOSSES, WEIGHTS, col, draw, tree

from torchml.metrics import coverage
from torchml.tree import DecisionTreeRegressor

PERCENTILES = np.arange(1, 100) / 100


def fanning_out(rng, n_rows):
    X = rng.random((n_rows, 4))
    return X, 2 * X[:, 0] + (0.2 + 3 * X[:, 1]) * rng.normal(size=n_rows)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("options", [{"max_depth": 3}, {"max_leaf_nodes": 6}, {"ccp_alpha": 0.02}])
def test_leaves_give_their_rows_quantiles(rng, weights, options):
    X, y, w = draw(rng, 200, "missing", "tied", weights, outputs=2)
    model, levels = tree(**options).fit(X, y, w), [0.9, 0.1, 0.5]
    w, leaves = np.ones(200) if w is None else w, model.leaf_indices(X)
    everything = model.predict(X, levels)
    for leaf, row in zip(*np.unique(leaves, return_index=True), strict=True):
        inside = w * (leaves == leaf)
        expected = [[weighted_quantile(part, inside, level) for level in levels] for part in y.T]
        assert_array_equal(everything[row], expected)
        assert_array_equal(model.predict(X[[row]], levels), [expected])


@pytest.mark.parametrize("weights", WEIGHTS)
def test_quantiles_never_cross(rng, weights):
    X, y, w = draw(rng, 500, "tied", "heavy", weights)
    assert (np.diff(tree(max_depth=4).fit(X, y, w).predict(X, PERCENTILES)) >= 0).all()


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_training_at_a_level_lowers_its_loss_most(rng, level):
    X, y = fanning_out(rng, 3000)
    rivals = [LOSSES["squared"], LOSSES["absolute"], {"quantile": 1 - level}]
    own, *others = (
        pinball(y, 1, tree(max_depth=3, **loss).fit(X, y).predict(X, level), level)
        for loss in [{"quantile": level}, *rivals]
    )
    assert own < min(others)


def test_trees_at_two_levels_bound_most_rows(rng):
    X, y = fanning_out(rng, 12_000)
    low, high = (
        DecisionTreeRegressor(quantile=level).fit(X[:6000], y[:6000]).predict(X)
        for level in (0.1, 0.9)
    )
    for rows in (slice(6000), slice(6000, None)):
        assert coverage(y[rows], low[rows], high[rows]) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("share", [0.8, 0.9, 0.99])
def test_intervals_cover_new_rows(rng, share, side):
    X, y = fanning_out(rng, 12_000)
    ends = DecisionTreeRegressor().fit(X[:4000], y[:4000]).predict_interval(X[4000:], share, side)
    assert coverage(y[4000:], *ends) == pytest.approx(share, abs=0.01 if share > 0.9 else 0.035)


@pytest.mark.parametrize("copies", [1, 3])
def test_intervals_of_a_fully_grown_tree(rng, copies):
    X, y = rng.random((6000, 5)), rng.normal(size=6000)
    model = tree().fit(X[:1000].repeat(copies, 0), y[:1000].repeat(copies))
    assert 0.75 <= coverage(y[1000:], *model.predict_interval(X[1000:], 0.8)) <= 0.9


def test_one_row_with_nearly_all_the_weight_promises_nothing(rng):
    X, y = fanning_out(rng, 200)
    model = tree().fit(X, y, [1e6] + [1] * 199)
    assert_array_equal(model.predict_interval(X[:1], 0.8), [[-np.inf], [np.inf]])


@pytest.mark.parametrize("loss", ["median", "upper", "squared", "several"])
def test_default_trees_split_on_signal_and_hardly_on_noise(rng, loss):
    X, noise = rng.random((2000, 4)), rng.normal(size=2000)
    model = DecisionTreeRegressor(**LOSSES[loss])
    assert model.fit(X, noise).get_n_leaves() <= 6
    nodes = model.fit(X, noise + 3 * (X[:, 2] > 0.4)).tree_
    assert (nodes.feature[0], nodes.threshold[0]) == (2, pytest.approx(0.4, abs=0.02))
    assert nodes.n_node_samples.min() >= 10


@pytest.mark.parametrize("loss", ["median", "squared", "several"])
@pytest.mark.parametrize(
    "options", [{}, {"min_samples_leaf": 9}, {"splitter": "random"}, {"max_leaf_nodes": 30}]
)
def test_constraints_hold_at_every_level(rng, loss, options):
    X, y = fanning_out(rng, 600)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = tree(monotonic_cst=[1, -1, 0, 0], random_state=0, **LOSSES[loss], **options)
    model.fit(X, y, rng.exponential(size=600))
    for column, direction in enumerate([1, -1]):
        grid = X[:30].repeat(50, axis=0)
        grid[:, column] = np.tile(np.linspace(0, 1, 50), 30)
        quantiles = model.predict(grid, PERCENTILES[::7])
        assert (np.diff(quantiles) >= 0).all()
        for values in (model.predict(grid), quantiles, *model.predict_interval(grid, 0.8)):
            assert (direction * np.diff(values.reshape(30, 50, -1), axis=1) >= 0).all()


def test_constraints_by_name_cover_the_parts_of_a_timestamp(rng):
    times = pd.date_range("2024-01-01", periods=500, freq="h")
    X = pd.DataFrame({"other": 1.0, "time": times})
    y = np.arange(500) / 100 + times.hour.to_numpy() + rng.normal(size=500)
    predicted = tree(monotonic_cst={"time": 1}).fit(X, y).predict(X)
    assert (np.diff(predicted) >= 0).all()
    assert predicted[0] < predicted[-1]


@pytest.mark.parametrize("options", [{"splitter": "random"}, {"max_features": 1}])
def test_random_trees_follow_their_seed_and_still_fit(rng, options):
    X, y, _ = draw(rng, 300, "infinite")
    X = np.column_stack([X, np.ones(300), rng.random(300)])
    first, again, other = (tree(random_state=seed, **options).fit(X, y) for seed in (1, 1, 2))
    assert_same_splits(first, again)
    assert not np.array_equal(first.tree_.threshold, other.tree_.threshold)
    assert_array_equal(first.predict(X), y)


@pytest.mark.parametrize("features", ["tied", "missing", "infinite"])
def test_random_thresholds_route_rows_as_they_were_grown(rng, features):
    X, y, _ = draw(rng, 400, features)
    nodes = tree(splitter="random", min_samples_leaf=5, random_state=0).fit(X, y).tree_
    for node, _, rows, _ in walk(nodes, X, np.arange(400)):
        assert nodes.n_node_samples[node] == len(rows) >= 5


def test_random_thresholds_are_uniform():
    X, y = col([0, 1, 2, 10]), [0, 1, 2, 3]
    models = (tree(splitter="random", max_depth=1, random_state=seed) for seed in range(800))
    thresholds = [model.fit(X, y).tree_.threshold[0] for model in models]
    assert stats.kstest(thresholds, stats.uniform(0, 10).cdf).pvalue > 0.001


@pytest.mark.parametrize("end", [-np.inf, np.inf])
def test_an_infinite_value_does_not_make_random_thresholds_grow_a_chain(rng, end):
    X, y = col([*rng.random(999), end]), rng.random(1000)
    assert tree(splitter="random", random_state=0).fit(X, y).get_depth() < 50


@pytest.mark.parametrize(("max_features", "count"), [(1, 1), ("log2", 3), ("sqrt", 3), (0.5, 5)])
def test_features_are_drawn_evenly(rng, max_features, count):
    X = rng.random((40, 10))
    models = (tree(max_features=max_features, max_depth=1, random_state=s) for s in range(200))
    roots = np.array([model.fit(X, X[:, 6] > 0.5).tree_.feature[0] for model in models])
    assert_allclose(np.mean(roots == 6), count / 10, atol=0.1)
