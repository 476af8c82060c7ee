"""All that a forest predicts, against a direct statement of its weights on the training rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import forest_shares, weighted_quantile
from sklearn.metrics import r2_score
from tree_data import draw

from torchml.ensemble import ExtraTreesRegressor, RandomForestRegressor

LEVELS = [0.05, 0.3, 0.5, 0.9]
CASES = {
    "plain": (RandomForestRegressor, ("smooth", "smooth", "none"), {}),
    "tied": (RandomForestRegressor, ("few", "few", "whole"), {"max_samples": 0.5}),
    "extra": (ExtraTreesRegressor, ("missing", "tied", "random"), {}),
    "pruned": (RandomForestRegressor, ("zeros", "heavy", "random"), {"max_leaf_nodes": 5}),
}


def draw_counts(model, n_rows):
    """How often (rows, trees) each tree drew each row."""
    trees = model._require_fit().state.forest.trees
    starts = trees.nodes.offsets[trees.nodes.roots]
    counts = np.zeros((n_rows, len(starts)))
    owners = starts.searchsorted(np.arange(len(trees.members)), "right") - 1
    counts[trees.members, owners] = trees.counts
    return counts


def quantiles_of(y, shares):
    return [[[weighted_quantile(part, w, q) for q in LEVELS] for part in y.T] for w in shares]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    kind, data, options = CASES[request.param]
    X, y, w = draw(np.random.default_rng(0), 140, *data, outputs=2)
    w = np.ones(120) if w is None else w[:120]
    new, new_y, X, y = X[120:], y[120:], X[:120], y[:120]
    model = kind(
        n_estimators=7,
        min_samples_leaf=3,
        criterion="squared_error",
        oob_score=True,
        random_state=0,
        **options,
    ).fit(X, y, w)
    leaves, counts = model.leaf_indices(X), draw_counts(model, 120)
    in_bag = counts * w[:, None]
    shares = forest_shares(model.leaf_indices(new), leaves, in_bag)
    outside = forest_shares(np.where(counts > 0, -1, leaves), leaves, in_bag)
    return SimpleNamespace(
        model=model, y=y, w=w, new=new, new_y=new_y, counts=counts, shares=shares, outside=outside
    )


def test_trees_draw_only_rows_with_weight(case):
    assert not case.counts[case.w == 0].any()
    expected = round((case.model.max_samples or 1) * np.count_nonzero(case.w))
    assert_array_equal(case.counts.sum(axis=0), expected)


def test_quantiles(case):
    assert_array_equal(case.model.predict(case.new, LEVELS), quantiles_of(case.y, case.shares))


def test_mean(case):
    assert_allclose(case.model.predict_mean(case.new), case.shares @ case.y)
    assert_array_equal(case.model.predict(case.new), case.model.predict_mean(case.new))


def test_cdf(case):
    expected = (case.shares[..., None] * (case.y <= case.new_y[:, None])).sum(axis=1)
    assert_allclose(case.model.cdf(case.new, case.new_y), expected)
    assert_array_equal(case.model.cdf(case.new, np.full((20, 2), case.y.max())), 1)


@pytest.mark.parametrize("count", [1, 6, 120])
def test_neighbors(case, count):
    rows, weights = case.model.neighbors(case.new, count)
    assert_allclose(weights, -np.sort(-case.shares)[:, :count])
    assert_allclose(weights, np.take_along_axis(case.shares, rows, 1) * (rows >= 0))
    assert_array_equal(rows < 0, weights == 0)


def test_samples_are_whole_rows_drawn_by_weight(case):
    drawn = case.model.sample(case.new[:3], 4000, random_state=0)
    assert_array_equal(drawn, case.model.sample(case.new[:3], 4000, random_state=0))
    for draws, shares in zip(drawn, case.shares, strict=False):
        assert set(map(tuple, draws.T)) <= set(map(tuple, case.y[shares > 0]))
        found = (draws[0] <= case.y[:, :1]).mean(axis=1)
        assert_allclose(found, (case.y[:, 0] <= case.y[:, :1]) @ shares, atol=0.035)


def test_out_of_bag(case):
    known = (case.counts == 0).any(axis=1)
    found, means = case.model.oob_quantiles(LEVELS), case.outside @ case.y
    assert_array_equal(found[known], quantiles_of(case.y, case.outside[known]))
    assert np.isnan(found[~known]).all()
    assert_allclose(case.model.oob_prediction_, means, atol=1e-12)
    expected = r2_score(case.y[known], means[known], sample_weight=case.w[known])
    assert_allclose(case.model.oob_score_, expected)


@pytest.mark.parametrize("options", [{"max_depth": 1}, {"max_leaf_nodes": 2, "bootstrap": False}])
@pytest.mark.parametrize("level", [1e-9, 0.1, 0.5, 0.93, 1 - 1e-9])
def test_large_leaves_are_searched_to_the_same_quantiles(rng, options, level):
    X = rng.integers(2, size=(2000, 1))
    y = rng.normal(size=(2000, 2)) + X
    model = RandomForestRegressor(
        n_estimators=3, min_samples_leaf=3, random_state=0, **options
    ).fit(X, y)
    new = [[0], [1]]
    shares = forest_shares(model.leaf_indices(new), model.leaf_indices(X), draw_counts(model, 2000))
    expected = [[weighted_quantile(part, w, level) for part in y.T] for w in shares]
    assert_array_equal(model.predict(new, level), expected)
