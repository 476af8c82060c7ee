"""Parity with scikit-learn's tree, on data where ties leave no choice."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor as Peer
from tree_data import draw, tree

RULES = [
    {"max_depth": 3},
    {"min_samples_leaf": 0.03},
    {"min_samples_split": 40},
    {"min_samples_split": 0.15},
    {"min_weight_fraction_leaf": 0.06},
    {"min_impurity_decrease": 0.01},
    {"max_leaf_nodes": 2},
    {"max_leaf_nodes": 13},
    {"max_leaf_nodes": 13, "max_depth": 4},
    {"max_leaf_nodes": 1000},
    {"ccp_alpha": 0.008},
    {"ccp_alpha": 0.004, "max_leaf_nodes": 20},
    {"ccp_alpha": 100},
]
each_criterion = pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])


def fit_both(rng, outputs=1, **options):
    data = draw(rng, 300, "single", weights="random", outputs=outputs)
    options = {"min_samples_leaf": 8, **options}
    return tree(**options).fit(*data), Peer(random_state=0, **options).fit(*data), data


@each_criterion
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("rules", RULES, ids=str)
def test_stopping_and_pruning(rng, criterion, outputs, rules):
    ours, theirs, (X, _, _) = fit_both(rng, outputs, criterion=criterion, **rules)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)


@each_criterion
@pytest.mark.parametrize("outputs", [1, 2])
def test_arrays_and_paths(rng, criterion, outputs):
    ours, theirs, (X, _, _) = fit_both(rng, outputs, criterion=criterion, max_depth=3)
    names = ["node_count", "n_leaves", "max_depth", "n_features", "n_outputs", "children_left"]
    names += ["children_right", "feature", "threshold", "impurity", "value", "n_node_samples"]
    for name in [*names, "weighted_n_node_samples"]:
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), strict=True)
    assert_array_equal(ours.leaf_indices(X), theirs.apply(X))
    assert_array_equal(ours.decision_path(X).toarray(), theirs.decision_path(X).toarray())


@each_criterion
def test_pruning_path(rng, criterion):
    ours, theirs, data = fit_both(rng, 2, criterion=criterion)
    found, expected = (model.cost_complexity_pruning_path(*data) for model in (ours, theirs))
    assert_allclose(found.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    assert_allclose(found.impurities, expected.impurities)


@pytest.mark.parametrize("factor", [1, 1e-100, 1e100])
@pytest.mark.parametrize("loss", [{"quantile": [0.2, 0.9]}, {"criterion": "squared_error"}])
def test_each_alpha_of_the_path_prunes_to_its_impurity(rng, loss, factor):
    X, y, w = draw(rng, 60, "tied", "few", "whole")
    path = tree(**loss).cost_complexity_pruning_path(X, y * factor, w)
    for alpha in np.unique(path.ccp_alphas):
        nodes = tree(ccp_alpha=alpha, **loss).fit(X, y * factor, w).tree_
        impurity = nodes.impurity * nodes.weighted_n_node_samples / w.sum()
        expected = path.impurities[path.ccp_alphas <= alpha * (1 + 1e-12)][-1]
        assert_allclose(impurity[nodes.feature < 0].sum(), expected)
    assert nodes.node_count == 1


def test_the_median_is_absolute_error_at_half_the_impurity(rng):
    absolute, theirs, (X, y, w) = fit_both(rng, criterion="absolute_error")
    median = tree(min_samples_leaf=8).fit(X, y, w)
    assert_allclose(w @ abs(y - median.predict(X)), w @ abs(y - theirs.predict(X)))
    assert_allclose(2 * median.tree_.impurity, absolute.tree_.impurity)


def test_missing_values(rng):
    X, y, _ = draw(rng, 400, "missing")
    options = {"criterion": "squared_error", "min_samples_leaf": 15}
    assert_allclose(tree(**options).fit(X, y).predict(X), Peer(**options).fit(X, y).predict(X))
