"""Every split of a grown tree against brute force."""

import numpy as np
import pytest
from oracles import assert_greedy
from scipy import sparse
from tree_data import FEATURES, LOSSES, TARGETS, WEIGHTS, col, draw, draw_any, pick, tree

each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@each_loss
@pytest.mark.parametrize("weights", WEIGHTS)
def test_whole_trees(rng, loss, weights):
    X, y, w = draw(rng, 40, weights=weights)
    assert_greedy(tree(**loss).fit(X, y, w), X, y, w)


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("features", FEATURES)
def test_kinds_of_data(features, targets):
    rng = np.random.default_rng(list(f"{features} {targets}".encode()))
    X, y, w = draw(rng, 100, features, targets, pick(rng, WEIGHTS))
    assert_greedy(tree(max_depth=3, **LOSSES[pick(rng, LOSSES)]).fit(X, y, w), X, y, w)


@each_loss
@pytest.mark.parametrize("weights", ["none", "random"])
def test_several_outputs(rng, loss, weights):
    X, y, w = draw(rng, 60, "missing", "tied", weights, outputs=3)
    assert_greedy(tree(max_depth=3, **loss).fit(X, y, w), X, y, w)


@pytest.mark.parametrize("n_values", [2, 5, 6, 9, 10, 17, 18])
def test_targets_of_few_values(rng, n_values):
    X, y = rng.random((120, 3)), np.exp(np.arange(120) % n_values / 3)
    assert_greedy(tree(quantile=0.7, max_depth=3).fit(X, y), X, y)


@pytest.mark.parametrize("layout", [np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("seed", range(10))
def test_limits_on_leaves(seed, layout):
    rng = np.random.default_rng(seed)
    X, y, w = draw_any(rng, 70)
    model = tree(
        min_samples_leaf=pick(rng, [1, 3, 8]),
        min_weight_fraction_leaf=pick(rng, [0, 0.03, 0.2]),
        max_depth=4,
        **LOSSES[pick(rng, LOSSES)],
    )
    assert_greedy(model.fit(layout(X), y, w), X, y, w)


@each_loss
@pytest.mark.parametrize("features", ["smooth", "missing"])
def test_monotonic_constraints(rng, loss, features):
    X, y, w = draw(rng, 90, features, "noise", "whole")
    assert_greedy(tree(monotonic_cst=[1, -1, 0], max_depth=4, **loss).fit(X, y, w), X, y, w)


@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (("smooth", "noise", "none"), {}),
        (("smooth", "heavy", "random"), {"quantile": 0.9}),
        (("smooth", "heavy", "none"), {"quantile": 0.01}),
        (("smooth", "smooth", "two-sizes"), {}),
        (("smooth", "exact", "none"), {"monotonic_cst": [1, 1]}),
        (("few", "smooth", "whole"), {"quantile": [0.1, 0.9]}),
        (("tied", "smooth", "random"), {"criterion": "squared_error"}),
    ],
)
def test_thousands_of_rows(rng, kinds, options):
    X, y, w = draw(rng, 2000, *kinds, columns=2)
    assert_greedy(tree(max_depth=1, **options).fit(X, y, w), X, y, w)


def test_bounds_too_loose_to_spare_the_checkpoints(rng):
    # The widest stair is read at its inner edge, so far targets inflate every cut's bound.
    X = rng.random((2000, 1))
    y = np.exp(8 * rng.random(2000) + 12 * X[:, 0])
    assert_greedy(tree(max_depth=1).fit(X, y), X, y)


@pytest.mark.parametrize("light", [1e-3, 1e-24])
def test_weights_that_swing_the_quantile_from_end_to_end(light):
    # Lighter end rows keep the two heavy values from ever tying, so the sweep turns to its descent.
    i = np.arange(1001)
    y, w = np.where(i % 2, i / 1e6, (-1) ** (i // 2)), np.where(i % 2, light, 2.0)
    w[[0, -1]] = 0.9
    assert_greedy(tree(max_depth=1).fit(col(i), y, w), col(i), y, w)
