"""Values, targets and weights on which trees tend to go wrong."""

import copy
import pickle

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from tree_data import col, flat, tree

import torchml as ml

each_criterion = pytest.mark.parametrize(
    "criterion", ["quantile", "absolute_error", "squared_error"]
)
STEPS = np.arange(4)


def assert_reproduces(model, X, y, w=None):
    assert_array_equal(model.fit(X, y, w).predict(X), y)


@pytest.mark.parametrize(
    "x", [1_700_000_000 + STEPS, 20240301 + STEPS, 10**15 + STEPS, 1e-8 * STEPS, 1 + 1e-8 * STEPS]
)
def test_close_values_stay_apart(x):
    model = tree()
    assert_reproduces(model, col(x), [1, 2, 3, 4])
    assert_array_equal(model.float().predict(col(x)), [1, 2, 3, 4])


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize(
    "pair",
    [
        (1 + 2**-52, 1 + 2**-51),
        (1e308, 1.7e308),
        (-1.7e308, 1.7e308),
        (0, 5e-324),
        (-inf, inf),
        (-inf, 0),
        (0, inf),
    ],
)
def test_thresholds_lie_between_their_values(pair, splitter):
    model = tree(splitter=splitter)
    assert_reproduces(model, col(pair), [0, 1])
    assert pair[0] <= model.tree_.threshold[0] < pair[1]


@each_criterion
@pytest.mark.parametrize(("factor", "shift"), [(1e-12, 0), (1, 1.7e15), (2e307, 0), (1e-310, 0)])
def test_tiny_huge_or_offset_targets(criterion, factor, shift):
    y = np.array([0, 1, 0, 1, 7, 8, 7, 8]) * factor + shift
    model = tree(max_depth=1, criterion=criterion).fit(col(range(8)), y)
    assert model.tree_.threshold[0] == 3.5
    assert_allclose(model.predict(col([0, 7])) - shift, [0.5 * factor, 7.5 * factor], rtol=1e-12)
    assert_array_equal(model.feature_importances_, [1])


@each_criterion
def test_targets_of_every_size_at_once(criterion):
    y = [-1.7e308, 1e-300, 2e-300, 1, 1e100, 0, 1.7e308, 3e-300]
    assert_reproduces(tree(criterion=criterion), col(range(8)), y)


@each_criterion
def test_constant_target(criterion):
    model = tree(criterion=criterion).fit(col(range(50)), [0.1] * 50)
    assert model.get_n_leaves() == 1
    assert model.predict([[3]]) == 0.1
    assert_array_equal(model.predict([[3]], [0.01, 0.5, 0.77]), [[0.1] * 3])
    assert_array_equal(model.feature_importances_, [0])


def test_one_row():
    model = tree().fit([[1]], [4])
    assert model.predict([[0]]) == 4
    assert_array_equal(model.predict_interval([[0]]), [[-inf], [inf]])


def test_zero_weight_moves_no_threshold():
    model = tree().fit(col([0, 2, 10]), [1, 99, 3], [1, 0, 1])
    assert (model.get_n_leaves(), model.tree_.threshold[0]) == (2, 5)
    assert_array_equal(model.predict(col([4, 6]), [0.01, 0.5, 0.99]), [[1] * 3, [3] * 3])


@pytest.mark.parametrize("weight", [1, 0.1, 1 / 3, 1e-300, 1e300, 1e308, 5e-324])
@pytest.mark.parametrize("last", [[], [0]])
def test_rescaled_weights(weight, last):
    w = [weight] * 10 + last
    model = tree().fit(flat(len(w)), range(len(w)), w)
    assert_array_equal(model.predict(flat(1), [0.3, 0.5, 0.8]), [[2.5, 4.5, 7.5]])


def test_level_times_count_meets_a_step():
    model = tree().fit(flat(100), range(1, 101))
    assert_array_equal(model.predict(flat(1), [0.07, 0.29]), [[7.5, 29.5]])


@pytest.mark.parametrize("level", [0.5, 0.01, 0.99999])
def test_mostly_zero_targets_grow_no_chain(rng, level):
    X, y = rng.random((2000, 3)), (rng.random(2000) < 0.1) * rng.integers(1, 100, 2000)
    model = tree(quantile=level)
    assert_reproduces(model, X, y)
    assert model.get_depth() < 50


@each_criterion
def test_no_first_split_gains(criterion):
    model = tree(criterion=criterion)
    assert_reproduces(model, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert (model.get_depth(), model.get_n_leaves()) == (2, 4)


def test_very_deep_tree(tmp_path):
    X, y, model = col(range(3000)), np.arange(3000) % 2, tree(criterion="squared_error")
    assert_reproduces(model, X, y)
    assert model.get_depth() == 2999
    assert model.decision_path(X).sum(axis=1).max() == 3000
    model.save(tmp_path / "deep.pt")
    copies = ml.load(tmp_path / "deep.pt"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for other in copies:
        assert_array_equal(other.predict(X), y)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1, 2, 3, 4, nan, nan], [0, 0, 5, 5, 0, 0]),
        ([1, 2, 3, 4, nan, nan], [0, 0, 5, 5, 5, 5]),
        ([7, 7, nan, nan], [0, 0, 5, 5]),
        ([inf, 7, nan, nan], [0, 0, 5, 5]),
    ],
)
def test_missing_values_go_where_they_fit(x, y):
    assert_reproduces(tree(quantile=0.9, max_depth=1), col(x), y)


@pytest.mark.parametrize(("w", "expected"), [(None, 0), ([1, 1, 3], 5)])
def test_missing_values_unseen_in_training_follow_the_heavier_child(w, expected):
    assert tree().fit(col([1, 2, 3]), [0, 0, 5], w).predict([[nan]]) == expected


@each_criterion
@pytest.mark.parametrize("heavy", [1e12, 1e150, 1e300])
def test_light_rows_are_not_rounded_away(criterion, heavy):
    w = [heavy, *[1 / heavy] * 3]
    assert_reproduces(tree(criterion=criterion), col(range(4)), [0, 5, 7, 9], w)


def test_many_light_rows_between_alternating_heavy_ones():
    i = np.arange(200_000)
    y, w = np.where(i % 2, i / 1e6, (-1) ** (i // 2)), np.where(i % 2, 1e-12, 1e12)
    model = tree(max_depth=1).fit(col(i), y, w)
    # Only a side with an odd number of the heavy rows gains: one row's worth, on each side.
    sides = model.tree_.impurity[1:] @ model.tree_.weighted_n_node_samples[1:]
    assert sides == pytest.approx((50_000 - 1) * 1e12, rel=1e-9)
