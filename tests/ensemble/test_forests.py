"""Fitting forests: their trees, threads, warm starts, size and coverage."""

from functools import partial

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from oracles import pinball, weighted_quantile
from scipy import sparse
from tree_data import LOSSES, col, draw, flat, tree

from torchml.ensemble import ExtraTreesRegressor, RandomForestRegressor
from torchml.metrics import coverage


@pytest.fixture(params=[RandomForestRegressor, ExtraTreesRegressor])
def forest(request):
    return partial(request.param, min_samples_leaf=1, random_state=0)


def assert_same_answers(first, second, X):
    for ask in (
        lambda model: model.predict_mean(X),
        lambda model: model.predict(X, [0.1, 0.5]),
        lambda model: model.predict_interval(X, 0.8),
        lambda model: model.feature_importances_,
    ):
        assert_array_equal(ask(first), ask(second))


@pytest.mark.parametrize("loss", ["upper", "squared", "several"])
@pytest.mark.parametrize("rule", [{"max_depth": 3}, {"ccp_alpha": 0.03}, {"max_leaf_nodes": 6}])
def test_a_forest_of_whole_samples_and_all_features_is_the_tree(rng, loss, rule):
    X, y, w = draw(rng, 300, "missing", weights="random", outputs=2)
    options = {"min_samples_leaf": 10, **LOSSES[loss], **rule}
    many = RandomForestRegressor(n_estimators=2, bootstrap=False, max_features=None, **options)
    many, one = many.fit(X, y, w), tree(**options).fit(X, y, w)
    assert_array_equal(many.predict(X, [0.2, 0.7]), one.predict(X, [0.2, 0.7]))
    assert_allclose(many.feature_importances_, one.feature_importances_)


def test_weights_count_inside_leaves(forest):
    model = forest(bootstrap=False).fit(flat(5), [1, 2, 3, 4, 100], [1, 1, 1, 1, 6])
    assert_array_equal(model.predict(flat(1), [0.25, 0.4, 0.5]), [[3, 52, 100]])


def test_rows_that_are_never_out_of_bag(forest):
    y = 1000 + np.arange(50)
    model = forest(n_estimators=2, bootstrap=True, oob_score=True).fit(col(range(50)), y)
    known = ~np.isnan(model.oob_prediction_)
    predicted, y = model.oob_prediction_[known], y[known]
    assert 10 <= 50 - len(y) <= 30
    assert predicted.min() >= 1000
    constant = pinball(y, 1, weighted_quantile(y, np.ones(len(y)), 0.5), 0.5)
    assert_allclose(model.oob_score_, 1 - pinball(y, 1, predicted, 0.5) / constant)


def test_any_number_of_threads(rng, forest):
    X, y = rng.integers(0, 4, (500, 6)), rng.random(500)
    first, *others = (forest(n_estimators=40, n_jobs=n).fit(X, y) for n in (1, 2, 7, 7))
    for other in others:
        assert_same_answers(first, other, X)
    assert (np.diff(first.predict(X, np.arange(1, 100) / 100)) >= 0).all()


def test_sparse_equals_dense(rng, forest):
    X, y, w = draw(rng, 300, "zeros", "tied", "whole", columns=6)
    dense, stored = (forest(n_estimators=8).fit(table, y, w) for table in (X, sparse.csr_array(X)))
    assert_same_answers(dense, stored, X)
    assert_array_equal(dense.predict(X), dense.predict(sparse.csr_array(X)))


def test_units_of_y_and_weights(rng, forest):
    X, y, w = draw(rng, 300, "tied", "tied", "whole")
    first = forest(n_estimators=8).fit(X, y, w)
    second = forest(n_estimators=8).fit(X, 1.8 * y + 32, w / 3)
    assert_allclose(second.predict(X, [0.1, 0.5]), 1.8 * first.predict(X, [0.1, 0.5]) + 32)
    assert_allclose(second.predict_interval(X), 1.8 * np.array(first.predict_interval(X)) + 32)


def test_levels_come_in_the_order_given(forest):
    model = forest(bootstrap=False).fit(flat(10), range(1, 11))
    assert_array_equal(model.predict(flat(1), [0.9, 0.1, 0.5, 0.1]), [[9.5, 1.5, 5.5, 1.5]])


def test_one_huge_leaf_keeps_the_file_small(forest, tmp_path):
    x = np.arange(20_000)
    model = forest(n_estimators=10, bootstrap=True).fit(col(x), np.where(x < 10_000, 0, x))
    model.save(tmp_path / "forest.pt")
    assert (tmp_path / "forest.pt").stat().st_size < 10**7


def test_missing_values(forest):
    X, y = col([1, 2, nan, nan] * 10), [0, 0, 5, 5] * 10
    model = forest(bootstrap=False, max_features=None)
    for table in (X, np.column_stack([X, np.full(40, nan)])):
        assert_array_equal(model.fit(table, y).predict(table), y)
    assert np.isfinite(model.fit(col(range(40)), y).predict([[nan]]))


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("w", [[1], [1, 0], [1, 1], [1e300, 1e-300, 1]])
def test_too_few_rows_give_endless_intervals(forest, bootstrap, w):
    model = forest(n_estimators=3, bootstrap=bootstrap).fit(col(range(len(w))), [4] * len(w), w)
    assert model.predict([[0]]) == model.predict_mean([[0]]) == 4
    assert_array_equal(model.predict_interval([[0]]), [[-np.inf], [np.inf]])


@pytest.mark.parametrize("bootstrap", [True, False])
def test_warm_start_equals_a_cold_fit(rng, forest, bootstrap):
    X, y, w = draw(rng, 200, weights="whole")
    warm = forest(bootstrap=bootstrap, warm_start=True)
    for count in (3, 3, 4, 12):
        warm.set_params(n_estimators=count).fit(X, y, w)
    cold = forest(n_estimators=12, bootstrap=bootstrap).fit(X, y, w)
    for arguments in [(X + 1, y, w), (X, y + 1, w), (X, y, None)]:
        with pytest.raises(ValueError, match="warm_start"):
            warm.fit(*arguments)
    with pytest.raises(ValueError, match="n_estimators"):
        warm.set_params(n_estimators=5).fit(X, y, w)
    assert_same_answers(warm, cold, X)


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 0},
        {"max_samples": 0},
        {"max_samples": 0.5, "bootstrap": False},
        {"oob_score": True, "bootstrap": False},
        {"bootstrap": "yes"},
    ],
    ids=str,
)
def test_bad_options(forest, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        forest(**options).fit(col([1, 2, 3]), [1, 2, 3])


def test_progress_bar(forest, capsys):
    for verbose in (0, 1):
        forest(n_estimators=3, verbose=verbose).fit(col(range(9)), range(9))
        assert ("3/3" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize(("copies", "bootstrap"), [(1, True), (3, True), (1, False)])
def test_coverage_on_noise(rng, forest, copies, bootstrap):
    X, y = rng.random((6000, 5)), rng.normal(size=6000)
    model = forest(bootstrap=bootstrap).fit(X[:1000].repeat(copies, 0), y[:1000].repeat(copies))
    assert 0.75 <= coverage(y[1000:], *model.predict_interval(X[1000:], 0.8)) <= 0.87


@pytest.mark.parametrize("targets", ["exact", "heavy", "few", "zeros"])
def test_coverage_with_default_leaves(rng, forest, targets):
    X, y, _ = draw(rng, 4000, targets=targets)
    model = forest(min_samples_leaf="auto").fit(X[:2000], y[:2000])
    for share, side in [(0.8, "both"), (0.95, "upper"), (0.99, "lower")]:
        found = coverage(y[2000:], *model.predict_interval(X[2000:], share, side))
        margin = 4 * np.sqrt(share * (1 - share) / 1000)
        assert found >= share - margin
        assert found <= share + margin or targets in ("few", "zeros")  # ties cover more
