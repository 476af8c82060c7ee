"""Trends go on where earlier forecasts bear them out, and accidents do not."""

import numpy as np
import pandas as pd
import pytest
from dated_data import FORECASTERS, LINEAR, TUNED, covered, days

import torchml as ml

forest = FORECASTERS["forest"]


@pytest.mark.parametrize("name", FORECASTERS)
def test_a_line_goes_on(name):
    X, day, rng = days(820)
    y = 100 + 0.5 * day + rng.normal(0, 5, len(day))
    model = FORECASTERS[name]().fit(X[:730], y[:730])
    assert np.abs(model.predict(X[730:]) - (100 + 0.5 * day[730:])).max() < 10
    assert 0.68 < covered(model, X[730:], y[730:]).mean() < 0.95


@pytest.mark.parametrize("n_days", [60, 300, 500, 1500])
@pytest.mark.parametrize("slope", [-1, 1])
def test_a_line_goes_on_whatever_its_length(n_days, slope):
    X, day, rng = days(n_days + n_days // 8)
    truth = slope * 100 * day / n_days
    model = forest().fit(X[:n_days], (truth + rng.normal(0, 2, len(day)))[:n_days])
    assert np.abs(model.predict(X[n_days:]) - truth[n_days:]).max() < 5


def test_growth_with_a_weekly_pattern_goes_on():
    X, day, rng = days(700)
    truth = 20 * np.exp(day / 150) * np.where(day % 7 < 2, 0.5, 1)
    model = forest().fit(X[:620], (truth * rng.lognormal(0, 0.05, 700))[:620])
    assert np.abs(model.predict(X[620:]) / truth[620:] - 1).max() < 0.08


def test_seasons_are_not_taken_for_a_trend():
    X, day, rng = days(1200)
    truth = 50 + 20 * np.sin(2 * np.pi * day / 365.25)
    model = forest().fit(X[:1050], (truth + rng.normal(0, 2, 1200))[:1050])
    assert np.abs(model.predict(X[1050:]) - truth[1050:]).mean() < 1.5


@pytest.mark.parametrize("seed", range(4))
def test_noise_has_no_trend(seed):
    X, _, rng = days(1000, seed=seed)
    model = forest().fit(X[:300], rng.normal(10, 1, 300))
    assert abs(model.predict(X[400:500]).mean() - 10) < 0.6


@pytest.mark.parametrize("share", [0.3, 0.65, 0.9, 0.96])
@pytest.mark.parametrize("n_days", [300, 500, 900])
def test_a_step_sets_the_level_and_is_neither_trend_nor_season(n_days, share):
    X, day, rng = days(n_days + 100)
    y = np.where(day < share * n_days, 10, 30) + rng.normal(size=len(day))
    model = forest().fit(X[:n_days], y[:n_days])
    assert abs(model.predict(X[n_days:]).mean() - 30) < 5


def test_a_lagged_target_is_followed_out_of_its_range():
    X, _, rng = days(900)
    y = np.cumsum(rng.normal(size=901)) + np.append(np.zeros(801), np.arange(100) * 0.6)
    model = forest().fit((X := X.assign(lag=y[:-1]))[:800], y[1:801])
    assert y[1:][850:].min() > y[:801].max()
    assert np.abs(model.predict(X[800:]) - y[801:]).mean() < 2


def shops(names, n_days=140, noise=0.03):
    """Return series whose sizes differ a hundred thousandfold, and which each grow at own rate."""
    n_shops = len(next(iter(names.values())))
    X, day, rng = days(n_days, n_shops)
    shop = np.tile(np.arange(n_shops), n_days)
    sizes, rates = rng.permutation(np.geomspace(10, 1e6, n_shops)), rng.normal(0, 0.003, n_shops)
    truth = sizes[shop] * np.exp(rates[shop] * day) * np.where(day % 7 == 0, 1.3, 1)
    X = X.assign(**{column: np.array(labels)[shop] for column, labels in names.items()})
    return X, truth * rng.lognormal(0, noise, len(day)), truth, day < n_days - 15


@pytest.mark.parametrize(
    ("name", "names"),
    [
        *((name, {"shop": [f"s{i}" for i in range(30)]}) for name in FORECASTERS),
        ("forest", {"shop": list(range(30))}),
        ("forest", {"town": list("abcde") * 6, "item": list("uvwxyz" * 5)}),
    ],
)
def test_each_of_many_series_goes_on_from_its_own_level(name, names):
    X, y, truth, is_past = shops(names)
    model = FORECASTERS[name]().fit(X[is_past], y[is_past])
    X, y, truth = X[~is_past], y[~is_past], truth[~is_past]
    assert np.abs(model.predict(X) / truth - 1).max() < 0.1
    for rows in (truth < 300, truth > 30_000):
        assert 0.68 < covered(model, X[rows], y[rows]).mean() < 0.93


def test_a_series_without_a_past_gets_a_wide_interval():
    X, y, _, is_past = shops({"shop": [f"s{i}" for i in range(30)]})
    model = forest().fit(X[is_past], y[is_past])
    assert covered(model, X[~is_past].assign(shop="new"), y[~is_past]).mean() > 0.65


def test_series_may_start_late_and_end_early():
    X, y, truth, is_past = shops({"shop": [f"s{i}" for i in range(10)]})
    row = np.arange(len(y))
    is_absent = ((X["shop"] == "s0") & (row < 1200)) | ((X["shop"] == "s1") & (row > 600))
    model = forest().fit(X[is_past & ~is_absent], y[is_past & ~is_absent])
    assert np.abs(model.predict(X[~is_past]) / truth[~is_past] - 1).max() < 0.3


@pytest.mark.parametrize("name", TUNED | LINEAR)
@pytest.mark.parametrize(("n_days", "has_serial"), [(100, True), (450, False)])
def test_the_last_days_accident_is_not_the_future(name, n_days, has_serial):
    X, day, rng = days(n_days + 40, 6)
    X = X.assign(serial=np.arange(len(X)))[["serial", "day", "x"]] if has_serial else X
    y = 50 + rng.normal(0, 2, len(day)) + 30 * (day == n_days - 1)
    model = (TUNED | LINEAR)[name]().fit(X[day < n_days], y[day < n_days])
    found = model.predict(X[day >= n_days + 7], [0.5, 0.9])
    assert abs(found[:, 0].mean() - 50) < 2
    assert np.median(found[:, 1]) < 58


def test_a_tree_shows_the_leaf_that_answers_a_later_row():
    X, day, rng = days(130, 10)
    y = 10 * (X["x"] > 0.5) + rng.normal(size=len(day)) + 40 * (day == 99)
    tree = ml.tree.DecisionTreeRegressor().fit(X[day < 100], y[day < 100])
    assert tree.predict(X[day == 99]).min() > 30
    later = X[day >= 100]
    values = tree.tree_.value[tree.leaf_indices(later)].ravel()
    assert np.abs(values - tree.predict(later)).max() < 0.5


def test_intervals_widen_with_the_horizon_of_a_random_walk():
    X, day, rng = days(160, 40)
    y = rng.normal(size=(160, 40)).cumsum(axis=0).ravel() + np.tile(np.arange(40) * 50, 160)
    X = X.assign(walk=pd.Categorical(np.tile(np.arange(40), 160)))
    low, high = forest().fit(X[day < 140], y[day < 140]).predict_interval(X, 0.8)
    assert (high - low)[day == 159].mean() > 2 * (high - low)[day == 140].mean()


@pytest.mark.parametrize("name", TUNED)
def test_later_rows_obey_constraints(name):
    X, day, rng = days(200, 4)
    y = 5 * X["x"] + day / 20 + rng.normal(size=800) * (3 - 2.9 * X["x"])
    model = TUNED[name](monotonic_cst={"x": 1}).fit(X[:700], y[:700]).update(X[700:], y[700:])
    line = pd.DataFrame({"day": X["day"].max(), "x": np.linspace(0, 1, 100)})
    found = np.column_stack(
        [model.predict(line, [1e-4, 0.1, 0.5, 0.9999]), *model.predict_interval(line, 0.99)]
    )
    assert (np.diff(found, axis=0) >= 0).all()
    assert found[-1, 2] > found[0, 2] + 2


@pytest.mark.parametrize("name", TUNED)
def test_a_constraint_on_the_time_holds_across_the_end(name):
    X, day, rng = days(300)
    model = TUNED[name](monotonic_cst={"day": 1}).fit(X[:250], (day + rng.normal(size=300))[:250])
    assert (np.diff(model.predict_interval(X.assign(x=0.5), 0.9)) >= 0).all()


def test_several_outputs_each_have_a_trend_and_keep_their_dependence():
    X, day, rng = days(450)
    noise = rng.normal(size=450)
    y = np.column_stack([day / 10 + noise, 1000 * (-day / 20 - noise)])
    model = forest().fit(X[:400], y[:400])
    assert np.abs(model.predict(X[-1:]) / [44.9, -22_450] - 1).max() < 0.05
    assert np.corrcoef(model.sample(X[-1:], 500, 0)[0])[0, 1] < -0.8
