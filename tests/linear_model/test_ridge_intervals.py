"""Quantiles are those of leave-one-out errors, and intervals hold on new rows."""

import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from torchml.linear_model import Ridge, RidgeCV


def covered(model, X, y, *arguments):
    low, high = model.predict_interval(X, *arguments)
    return np.mean((low <= y) & (y <= high))


def refitted_errors(model, X, y, labels, w=None):
    """Return each row's error by a fit to the rows with other labels."""
    errors = np.empty(y.shape)
    for label in np.unique(labels):
        own = labels == label
        model.fit(X[~own], y[~own], None if w is None else w[~own])
        errors[own] = y[own] - model.predict(X[own])
    return errors


def upper_margins(model, row, count):
    """Return the errors of every rank among `count`, as the intervals of one row show them."""
    coverages = np.arange(1, count + 1) / (count + 1)
    highs = [model.predict_interval(row, coverage, "upper")[1][0] for coverage in coverages]
    return np.array(highs) - model.predict(row)[0]


@pytest.mark.parametrize("shape", [(20, 3), (10, 9), (10, 30)])
@pytest.mark.parametrize("alpha", [0, 1e-9, 2])
@pytest.mark.parametrize("copies", [1, 3])
def test_quantiles_are_those_of_refitting_without_each_row(rng, shape, alpha, copies):
    X = rng.normal(size=shape).repeat(copies, 0)
    y, w = rng.normal(size=len(X)), np.full(len(X), 2.0)
    model = Ridge(alpha=alpha, fit_intercept=True)
    errors, levels = refitted_errors(model, X, y, np.arange(len(X)), w), [0.1, 0.25, 0.5, 0.93]
    expected = np.quantile(errors, levels, method="averaged_inverted_cdf")
    model.fit(X, y, w)
    assert_allclose(model.predict(X[:1], levels)[0] - model.predict(X[:1]), expected, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize(("n", "d", "copies"), [(6000, 5, 1), (300, 400, 1), (400, 200, 3)])
def test_coverage_of_new_rows(rng, solver, n, d, copies):
    X = rng.normal(size=(n + 3000, d))
    y = X[:, 0] + rng.exponential(size=len(X))
    model = Ridge(alpha=10, fit_intercept=True, solver=solver)
    model.fit(np.tile(X[:n], (copies, 1)), np.tile(y[:n], copies))
    assert 0.74 < covered(model, X[n:], y[n:], 0.8) < 0.86
    assert 0.85 < covered(model, X[n:], y[n:], 0.9, "upper") < 0.95


def test_the_sample_of_a_stream_speaks_for_all_of_it(rng):
    X = rng.normal(size=(30_000, 2))
    y = rng.normal(size=len(X)) * np.linspace(0.1, 10, len(X))
    model = Ridge()
    for part in np.split(np.arange(len(X)), [100, 600, 20_000, 21_000]):
        model.partial_fit(X[part], y[part])
    assert 0.77 < covered(model, X, y, 0.8) < 0.83


def fit_in_parts(model, X, y):
    for part in np.array_split(np.arange(len(y)), 3):
        model.partial_fit(X[part], y[part])
    return model


ROUTES = {
    "fit": lambda model, X, y: model.fit(X, y),
    "parts": fit_in_parts,
    "dask": lambda model, X, y: model.fit(da.from_array(X, (len(y) // 3, -1)), y),
    "cg": lambda model, X, y: model.set_params(solver="cg").fit(X, y),
}


@pytest.mark.parametrize("route", ["fit", "parts", "dask"])
@pytest.mark.parametrize("shape", [(12, 3), (10, 9), (7, 40)])
@pytest.mark.parametrize("alpha", [0, 1e-9, 2, [2, 0.5]])
def test_new_features_are_ranked_among_rows_left_out_with_their_repeats(rng, route, shape, alpha):
    labels = np.r_[: shape[0], : shape[0], :4]
    X, y = rng.normal(size=shape)[labels], rng.normal(size=(len(labels), 2))
    errors = refitted_errors(Ridge(alpha=alpha, fit_intercept=True), X, y, labels)
    model = ROUTES[route](Ridge(alpha=alpha, fit_intercept=True), X, y)
    assert_allclose(upper_margins(model, X[:1] + 1, len(y)), np.sort(errors, 0), atol=1e-4)


def test_each_task_has_its_own_repeats(rng):
    X, y = (
        rng.normal(size=(8, 3))[np.array([np.r_[:8, :8], np.r_[:4, :8, :4]])],
        rng.random((2, 16)),
    )
    new, batch = rng.normal(size=(1, 3)), Ridge().fit(torch.tensor(X), torch.tensor(y))
    for task in range(2):
        expected = Ridge().fit(X[task], y[task]).predict_interval(new, 0.6)
        assert_allclose([end[task] for end in batch.predict_interval(new, 0.6)], expected)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("n_items", "n_rows"), [(150, 3000), (20, 9000)])
def test_a_price_list_gets_short_intervals(rng, route, n_items, n_rows):
    item, price = rng.integers(n_items, size=n_rows), rng.normal(100, 20, n_items)
    X, y = np.eye(n_items)[item], price[item] + rng.normal(size=n_rows)
    model = ROUTES[route](Ridge(alpha=1e-3, fit_intercept=True), X, y)
    assert np.ptp(model.predict(X[:1], [0.05, 0.95])) < 3.8
    rows = np.eye(n_items)
    tensor = torch.tensor(rows, requires_grad=True)
    for listed in (rows, sparse.csr_array(rows), tensor, tensor.to_sparse(), tensor[None].float()):
        low, high = model.predict_interval(listed, 0.9)
        assert (high - low > 3).all() and (high - low < 3.8).all()
    assert np.ptp(model.predict_interval(0 * rows[:1], 0.9)) > 30


@pytest.mark.parametrize("route", ROUTES)
def test_a_stacked_table_beyond_the_sample_gets_honest_intervals(rng, route):
    X = rng.normal(size=(4000, 300))
    y = X[:, 0] + rng.normal(size=4000)
    model = ROUTES[route](Ridge(), np.tile(X[:700], (3, 1)), np.tile(y[:700], 3))
    assert 0.75 < covered(model, X[700:], y[700:], 0.8) < 0.87


def shops(rng, count, n_shops, width=1):
    X = pd.DataFrame(rng.normal(size=(count, width))).add_prefix("x")
    X["shop"] = [f"s{i}" for i in rng.integers(n_shops, size=count)]
    X["day"] = rng.choice(["a", "b"], count)
    return X


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("alpha", [0.3, [0.3, 2]])
@pytest.mark.parametrize("new", [{"shop": "new"}, {"day": None}, {"shop": None, "day": "new"}])
@pytest.mark.parametrize("copies", [1, 2])
def test_an_unseen_category_is_ranked_among_rows_without_theirs(rng, width, alpha, new, copies):
    labels = np.tile(np.arange(15), copies)
    X, y = shops(rng, 15, 4, width).iloc[labels], rng.normal(size=(len(labels), 2))
    model, errors = Ridge(alpha=alpha, fit_intercept=True), np.empty(y.shape)
    for own in labels == np.arange(15)[:, None]:
        errors[own] = y[own] - model.fit(X, y, ~own).predict(X[own].assign(**new))
    found = upper_margins(model.fit(X, y), X[:1].assign(**new), len(y))
    assert_allclose(found, np.sort(errors, 0), atol=1e-8)


@pytest.mark.parametrize("route", ["fit", "parts", "cg", "clusters", "weights"])
def test_coverage_of_known_and_unseen_shops_side_by_side(rng, route):
    level, known, new = rng.normal(0, 5, 5000), shops(rng, 6000, 300), shops(rng, 3000, 5000)
    X = pd.concat([known, new[~new.shop.isin(known.shop)]], ignore_index=True)
    y = level[X.shop.str[1:].astype(int)] + X.x0.to_numpy() + rng.normal(size=len(X))
    model, train = Ridge(alpha=0.01, fit_intercept=True), (X[:4000], y[:4000])
    if route == "parts":
        model.partial_fit(X[:3000], y[:3000]).partial_fit(X[3000:4000], y[3000:4000])
    elif route == "cg":
        model.set_params(solver="cg").fit(*train)
    elif route == "clusters":
        model.fit(*train, clusters=np.arange(4000) // 4)
    else:
        model.fit(*train, rng.random(4000) if route == "weights" else None)
    low, high = copy.deepcopy(model).predict_interval(X, 0.8)
    inside = (low <= y) & (y <= high)
    assert 0.75 < inside[4000:6000].mean() < 0.85
    assert 0.73 < inside[6000:].mean() < 0.87


def test_a_missing_category_is_unseen_only_if_training_had_none(rng):
    X = shops(rng, 900, 30)
    y = 5.0 * X.shop.str[1:].astype(int).to_numpy() + rng.normal(size=900)
    gaps, model = X.assign(shop=X.shop.mask(X.shop == "s3")), Ridge(alpha=0.01, fit_intercept=True)

    def width(shop):
        return np.ptp(model.predict_interval(X[:1].assign(shop=shop), 0.8))

    model.partial_fit(X, y)
    assert width(None) == pytest.approx(width("new")) and width(None) > 80
    model.partial_fit(gaps, y).partial_fit(X[:1].assign(shop="new"), y[:1])
    assert width(None) < 4 and width("new") > 80


def visits(rng, n_patients, n_visits, width):
    patient = np.arange(n_patients).repeat(n_visits)
    X = rng.normal(size=(n_patients, width))[patient] + rng.normal(0, 0.01, (len(patient), width))
    y = X[:, 0] + rng.normal(size=n_patients)[patient] + rng.normal(0, 0.1, len(patient))
    return X, y, patient


@pytest.mark.parametrize("solver", ["auto", "qr", "cg"])
@pytest.mark.parametrize("width", [3, 50])
def test_errors_are_those_of_refitting_without_each_cluster(rng, solver, width):
    X, y, patient = visits(rng, 8, 3, width)
    model = Ridge(fit_intercept=True, solver=solver)
    errors, weight = refitted_errors(model, X, y, patient), model.fit(X, y).weight
    model.fit(X, y, clusters=[f"p{i}" for i in patient])
    found = model.predict(X[:1], (np.arange(24) + 0.5) / 24)[0] - model.predict(X[:1])
    assert_allclose(found, np.sort(errors), atol=1e-5)
    assert torch.equal(model.weight, weight)
    # Eight clusters can promise 8 / 9, however many rows they have.
    assert np.isfinite(model.predict_interval(X[:1], 0.88, "upper")[1])
    assert np.isinf(model.predict_interval(X[:1], 0.9, "upper")[1])


@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
def test_coverage_of_new_clusters(rng, kind):
    X, y, patient = visits(rng, 1200, 8, 100)
    model = kind(fit_intercept=True).fit(X[:1600], y[:1600], clusters=patient[:1600])
    assert 0.74 < covered(model, X[1600:], y[1600:], 0.8) < 0.89
    assert covered(model.fit(X[:1600], y[:1600]), X[1600:], y[1600:], 0.8) < 0.6


def test_clusters_that_cannot_be_used(rng):
    X, y, patient = visits(rng, 8, 3, 2)
    with pytest.raises(TypeError, match="clusters cannot be used with a Dask"):
        Ridge().fit(da.from_array(X), y, clusters=patient)
    with pytest.raises(ValueError, match="clusters cannot be used with a batch"):
        Ridge().fit(torch.tensor(X)[None], y[None], clusters=patient)
    with pytest.raises(ValueError, match="23 labels"):
        Ridge().fit(X, y, clusters=patient[1:])
    with pytest.raises(ValueError, match="only one label"):
        RidgeCV().fit(X, y, clusters=0 * patient)
    model = Ridge().fit(X, y, clusters=0 * patient)
    assert np.isinf(model.predict_interval(X, 0.1)).all()
    with pytest.raises(ValueError, match="cannot continue"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("route", ROUTES)
def test_amounts_stop_at_zero(rng, route):
    X = rng.random((300, 1))
    y = np.tile(rng.exponential(size=(300, 1)) * X * 10, 2)
    y[0, 1] = -0.01
    model = ROUTES[route](Ridge(), X, y)
    low, median = model.predict_interval(X)[0], model.predict(X, 0.5)
    assert (low[:, 0] >= np.minimum(median[:, 0], 0)).all() and (low[:, 0] == 0).any()
    assert low[:, 1].min() < -3
    batch = Ridge().fit(torch.tensor(X).expand(2, -1, -1), torch.tensor(y.T))
    if route == "fit":
        assert_allclose(batch.predict_interval(X)[0], low.T, atol=1e-9)


@pytest.mark.parametrize("heavy", [1e3, 1e6, 1e12, 1e30])
def test_one_heavy_row_leaves_intervals_as_they_were(rng, heavy):
    X = rng.normal(size=(4000, 3))
    y, w = 30 * X[:, 0] + rng.normal(size=4000), np.r_[heavy, np.ones(999)]
    model = Ridge(fit_intercept=True).fit(X[:1000], y[:1000], w)
    for coverage in (0.8, 0.95):
        assert covered(model, X[1000:], y[1000:], coverage) == pytest.approx(coverage, abs=0.04)
    assert np.ptp(model.predict_interval(X[:1], 0.95)) < 6
    assert np.ptp(model.predict(X[:1], [0.1, 0.9])) > 2


def test_a_stream_that_is_saved_after_each_part_speaks_for_all_of_it(rng):
    X = rng.normal(size=(12_000, 2))
    y = rng.normal(size=len(X)) * np.linspace(0.1, 10, len(X))
    model = Ridge()
    for part in np.split(np.arange(len(X)), [100, 600, 5000, *range(6000, 12_000, 100)]):
        model = copy.deepcopy(model.partial_fit(X[part], y[part]))
    assert 0.77 < covered(model, X, y, 0.8) < 0.83


def test_only_intervals_depend_on_whether_features_were_seen(rng):
    X, y = np.tile(rng.normal(size=(30, 20)), (3, 1)), np.tile(rng.normal(size=30), 3)
    model, rows = Ridge().fit(X, y), np.array([X[0], np.nextafter(X[0], 9)])
    assert_array_equal(*model.predict(rows, [0.1, 0.9]).round(9))
    seen, new = np.ptp(model.predict_interval(rows, 0.8), axis=0)
    assert new > 2 * seen


def test_ranks_count_the_new_row():
    def bound(count, coverage):
        model = Ridge().fit(np.zeros((count, 1)), np.arange(1, count + 1))
        return model.predict_interval([[0]], coverage, "upper")[1][0]

    assert bound(8, 0.9) == np.inf
    assert bound(9, 0.9) == pytest.approx(9)
    assert bound(99, 0.55) == pytest.approx(55)


def test_one_row_promises_nothing():
    model = Ridge(fit_intercept=True).fit([[1, 2]], [3])
    assert model.predict_interval([[0, 0]], 0.1) == (-np.inf, np.inf)
    assert model.predict([[0, 0]], 0.9) == 3


def test_padding_is_not_sampled(rng):
    X, y, w = rng.normal(size=(9000, 2)), rng.normal(size=9000), np.arange(9000) % 30 == 0
    y[~w] = 1e6
    padded, plain = Ridge().fit(X, y, w), Ridge().fit(X[w], y[w])
    assert_allclose(padded.predict_interval(X[:3]), plain.predict_interval(X[:3]))


@pytest.mark.parametrize("options", [{}, {"fit_intercept": True}, {"solver": "cg"}])
def test_rare_categories_do_not_widen_the_intervals_of_known_ones(rng, options):
    X = shops(rng, 1600, 500)
    y = rng.normal(0, 30, 500)[X.shop.str[1:].astype(int)] + rng.normal(size=1600)
    model, known = Ridge(alpha=1e-3, **options).fit(X[:800], y[:800]), X.shop.isin(X.shop[:800])
    known[:800] = False
    assert 0.85 < covered(model, X[known], y[known], 0.9) < 0.95
    assert np.ptp(model.predict_interval(X[:1], 0.9)) < 5.5
