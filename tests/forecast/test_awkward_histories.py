"""Launches, counts, prices and stray dates."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from dated_data import EVERY, FORECASTERS, TUNED, covered, days
from scipy import sparse

import torchml as ml

forest = FORECASTERS["forest"]


def panel(n_days, n_series, seed=0):
    X, day, rng = days(n_days, n_series, seed)
    series = np.tile(np.arange(n_series), n_days)
    return X.assign(item=[f"item {i}" for i in series]), day, series, rng


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize("seed", range(2))
def test_a_launch_after_a_quiet_time_stays_in_scale(name, seed):
    X, day, rng = days(310, seed=seed)
    y = rng.poisson(np.where(day < 255, 0.02, 100))
    found = TUNED[name]().fit(X[:300], y[:300]).predict(X[300:], [0.5, 0.9])
    assert 60 < found[:, 0].mean() < 140
    assert np.median(found[:, 1]) < 600


@pytest.mark.parametrize("n_days", [2, 3, 5])
def test_a_short_panel_is_not_much_worse_for_having_a_time(n_days):
    X, day, series, rng = panel(n_days + 1, 50)
    y, past = rng.uniform(20, 140, 50)[series] + rng.normal(0, 3, len(day)), day < n_days
    found = [forest(time=t).fit(X[past], y[past]).predict(X[~past], 0.9) for t in ("auto", None)]
    dated, timeless = (ml.metrics.pinball_loss(y[~past], own, 0.9) for own in found)
    assert dated < 2 * timeless


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_intermittent_demand_keeps_its_zeros(is_whole, seed):
    X, day, _, rng = panel(230, 10, seed)
    y = rng.poisson(0.15, len(day)) * (1 if is_whole else rng.lognormal(0, 0.3, len(day)))
    model, later = forest().fit(X[day < 200], y[day < 200]), X[day >= 200]
    assert covered(model, later, y[day >= 200]).mean() > 0.8
    assert 0.78 < model.cdf(later, 0).mean() < 0.93
    assert 0.08 < model.predict_mean(later).mean() < 0.27


@pytest.mark.parametrize("name", ["forest", "tree"])
def test_counts_stay_counts_after_an_update_without_a_time(name):
    X, _, rng = days(2000)
    X, y = X[["x"]], rng.poisson(2, 2000)
    model = EVERY[name]().fit(X[:1000], y[:1000]).update(X[:1], y[:1])
    assert (model.sample(X[:20], 5, 0) % 1 == 0).all()
    assert covered(model, X[1000:], y[1000:]).mean() > 0.8
    assert (model.update(X[:1], [0.5]).sample(X[:20], 5, 0) % 1 != 0).any()


def test_a_new_price_is_no_new_series():
    X, day, rng = days(460, 3)
    X["price"] = rng.integers(5, 10, len(day))
    y = (300 + day) * np.exp(-0.22 * (X["price"] - 7)) * rng.lognormal(0, 0.03, len(day))
    model, later = forest().fit(X[day < 400], y[day < 400]), X[day >= 400]
    cheaper = model.predict(later.assign(price=later["price"] - 0.01))
    np.testing.assert_allclose(cheaper, model.predict(later), rtol=0.02)


@pytest.mark.parametrize("stray", ["1900-01-01", "2199-12-31"])
def test_a_stray_date_counts_as_a_gap(stray):
    X, day, rng = days(460)
    y = 0.5 * day + rng.normal(0, 3, 460)
    X.loc[100, "day"] = pd.Timestamp(stray)
    assert abs(forest().fit(X[:400], y[:400]).predict(X[-1:])[0] - 229.5) < 5


def test_a_busy_season_that_was_seen_once_comes_again():
    X, _, rng = days(730)
    truth = np.where(X["day"].dt.month == 12, 200, 100)
    model = forest().fit(X[:690], rng.normal(truth, 5)[:690])
    assert model.predict(X[705:725]).mean() > 160


def test_a_trend_does_not_go_on_for_ever():
    X, day, rng = days(400)
    model = forest().fit(X, np.exp(day / 200) * rng.lognormal(0, 0.02, 400))
    assert model.predict(X[:1].assign(day=pd.Timestamp("2200-01-01")))[0] < np.exp(6.5)


def test_one_wild_update_does_not_own_the_mean():
    X, _, rng = days(500)
    model = forest().fit(X[:400], rng.normal(100, 5, 400))
    model.update(X.iloc[400].to_dict(), 1e9)
    assert abs(model.predict_mean(X[401:]).mean() - 100) < 3


@pytest.mark.parametrize("name", ["forest", "ridge"])
def test_calibrate_learns_from_rows_later_than_the_models(name):
    X, day, rng = days(820)
    y = rng.normal(100, 5, 820) + 40 * (day >= 550)
    model = ml.conformal.ConformalRegressor(EVERY[name]().fit(X[:550], y[:550]))
    assert covered(model.calibrate(X[550:730], y[550:730]), X[730:], y[730:]).mean() > 0.7


def test_a_wrappers_time_reaches_its_model_and_later_rows_may_be_sparse():
    X = np.column_stack([np.arange(330.0), np.arange(330) % 3])
    model = ml.conformal.ConformalRegressor(forest(), time=0, random_state=0).fit(
        X[:300], X[:300, 0]
    )
    assert abs(model.predict(X[-1:])[0] - 329) < 3
    assert model.predict(sparse.csr_array(X[-1:])) == model.predict(X[-1:])


@pytest.mark.parametrize("name", ["ridge", "ridge_cv"])
def test_a_fold_may_have_fewer_rows_than_indicators(name):
    X, _, rng = days(1100)
    X["code"] = [f"c{i}" for i in rng.permutation(1100) % 800]
    model = EVERY[name]().fit(X[:1000], (y := rng.normal(size=1100))[:1000])
    assert covered(model, X[1000:], y[1000:]).mean() > 0.7
    assert np.diff(model.predict_interval(X[1000:], 0.8), axis=0).mean() < 6


@pytest.mark.parametrize(
    "make", [*FORECASTERS.values(), partial(forest, criterion="squared_error")]
)
@pytest.mark.parametrize("grows", ["by a share", "by an amount"])
def test_a_new_series_follows_the_trend_of_the_others(make, grows):
    X, day, series, rng = panel(130, 24)
    size = np.linspace(80, 160, 24)[rng.permutation(24)][series] + 2 * rng.normal(size=len(day))
    y = size * 1.006**day if grows == "by a share" else size - 100 + day
    model, new = make().fit(X[day < 100], y[day < 100]), X.assign(item="new")
    rise = np.median(y[day == 129]) - np.median(y[day == 99])
    for ask in (model.predict, model.predict_mean, lambda X: model.predict_interval(X, 0.5)[1]):
        found = ask(new)
        assert found[day == 129].mean() - found[day == 99].mean() == pytest.approx(rise, rel=0.3)
        np.testing.assert_array_equal(found[day == 50], ask(new[day == 50]))


def test_series_that_grow_from_around_zero_are_told_apart():
    X, day, series, rng = panel(130, 140)
    y = 2 * rng.normal(size=140)[series] + 0.2 * day + rng.normal(size=len(day))
    past, new = (day < 100) & (series < 40), (day >= 100) & (series >= 40)
    assert covered(forest().fit(X[past], y[past]), X[new], y[new]).mean() > 0.65
