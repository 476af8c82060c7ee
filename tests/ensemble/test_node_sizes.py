"""Nodes that stand in for leaves, against walks up the trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import weighted_quantile
from tree_data import WEIGHTS, draw, tree

from torchml import _predictor
from torchml.ensemble import RandomForestRegressor

LEVELS = np.array([0.03, 0.5, 0.8])


def rows_below(nodes, node):
    return slice(nodes.offsets[node], nodes.offsets[node] + nodes.size[node])


def climb(nodes, node, size):
    while (parent := nodes.parent[node]) >= 0 and (
        nodes.size[node] < size if size > 0 else nodes.size[parent] <= -size
    ):
        node = parent
    return node


def expected_shares(forest, leaves, size):
    nodes, shares = forest.trees.nodes, np.zeros(len(forest.y))
    for leaf in leaves:
        rows = rows_below(nodes, climb(nodes, leaf, size))
        shares[forest.trees.members[rows]] += forest.masses[rows] / forest.masses[rows].sum()
    return shares / len(leaves)


def fitted_forest(X, y, weights, n_trees):
    model = RandomForestRegressor(n_estimators=n_trees, min_samples_leaf=2, random_state=0)
    return model.fit(X, y, weights)._fitted.state.forest


@pytest.mark.parametrize("weights", ["none", "random"])
@pytest.mark.parametrize("size", [9, 70, -9, -70])
def test_a_mixture_of_nodes(rng, size, weights):
    X, y, w = draw(rng, 200, "smooth", "tied", weights)
    forest = fitted_forest(X, y, w, 5)
    leaves, y = forest.locate(X[:10]), forest.y[:, 0]
    found, shares = (
        forest.candidate(leaves, 0, size),
        [expected_shares(forest, row, size) for row in leaves],
    )
    expected = [[weighted_quantile(y, row, level) for level in LEVELS] for row in shares]
    assert_array_equal(found.quantiles(LEVELS), expected)
    assert_allclose([found.mean(), forest.means(leaves, 0, size)], [shares @ y] * 2, atol=1e-12)


def test_large_nodes_are_read_in_part_with_little_error(rng):
    X, y = rng.random((3000, 2)), rng.lognormal(size=3000)
    forest = fitted_forest(X, y, None, 100)
    leaves = forest.locate(X[:5])
    for row, found in zip(leaves, forest.candidate(leaves, 0, 500).quantiles(LEVELS), strict=True):
        assert_allclose(
            (y <= found[:, None]) @ expected_shares(forest, row, 500), LEVELS, atol=0.025
        )


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_quantiles_of_every_node(rng, weights):
    X, y, w = draw(rng, 150, "smooth", "tied", weights)
    fitted = tree(min_samples_leaf=2).fit(X, y, w)._fitted.state.tree
    y, w = fitted.y[:, 0], np.ones(len(fitted.y)) if fitted.weights is None else fitted.weights
    for node, found in enumerate(fitted.nodes.quantiles(y, fitted.weights, LEVELS)):
        rows = rows_below(fitted.nodes, node)
        assert_array_equal(found, [weighted_quantile(y[rows], w[rows], q) for q in LEVELS])


def test_pruning_many_costs_at_once_equals_pruning_each(rng):
    X, y, _ = draw(rng, 300)
    fitted = tree().fit(X, y)._fitted.state.tree
    nodes, gains = fitted.nodes, fitted.nodes.gains(fitted.loss)
    costs = np.array([np.inf, *np.quantile(gains[gains > 0], [0.99, 0.8, 0.3]), 0])
    found = _predictor.leaves_after_pruning(
        nodes.right, nodes.parent, gains, costs, fitted.locate(X)
    )
    for cost, stand_ins in zip(costs, found, strict=True):
        pruned = fitted.pruned(cost)
        assert_array_equal(nodes.offsets[stand_ins], pruned.nodes.offsets[pruned.locate(X)])
        assert_array_equal(nodes.size[stand_ins], pruned.nodes.size[pruned.locate(X)])
