"""What `time` means on every model."""

import numpy as np
import pandas as pd
import pytest
import torch
from dated_data import EVERY, FORECASTERS, LINEAR, PLAIN, covered, days
from public_models import check_sound, predictions
from scipy import sparse

import torchml as ml

ridge, forest = LINEAR["ridge"], FORECASTERS["forest"]


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def daily_shocks(n_days=300, per_day=8, seed=0):
    """Rows of one day share most of their error, so random held-out rows are far too easy."""
    X, day, rng = days(n_days, per_day, seed)
    return X, 3 * X["x"].to_numpy() + 3 * rng.normal(size=n_days)[day] + rng.normal(size=len(day))


@pytest.mark.parametrize("name", EVERY)
def test_later_rows_are_covered_and_earlier_ones_lose_nothing(name):
    X, y = daily_shocks(550)
    model, timeless = (EVERY[name](time=time).fit(X[:2400], y[:2400]) for time in ("auto", None))
    assert 0.72 < covered(model, X[2400:], y[2400:]).mean() < 0.89
    inside = X[:2000:7].assign(x=0.3)
    assert same(predictions(model, inside), predictions(timeless, inside))
    # A row's answer does not depend on which others come with it.
    both = predictions(model, pd.concat([X[2500:2503], inside[:2], X[2503:2505]]))
    later = predictions(model, X[2500:2505])
    for key, values in both.items():
        np.testing.assert_allclose(values[[0, 1, 2, 5, 6]], later[key], rtol=1e-12)


@pytest.mark.parametrize("name", ["plain tree", "plain forest"])
def test_a_plain_model_changes_only_its_intervals(name):
    X, y = daily_shocks(100)
    found = [predictions(PLAIN[name](time=t).fit(X[:600], y[:600]), X[600:]) for t in (0, None)]
    assert [np.array_equal(found[0][k], found[1][k]) for k in found[0]] == [True] * 2 + [False] * 2
    assert (found[0]["low"] <= found[0]["point"]).all()
    assert (found[0]["point"] <= found[0]["high"]).all()


@pytest.mark.parametrize("make", [ridge, forest])
def test_names_positions_and_row_order_agree(make):
    X, y = daily_shocks(60)
    expected = predictions(make().fit(X[:400], y[:400]), X[400:])
    for time in ("day", 0, -2, np.int64(0)):
        assert same(predictions(make(time=time).fit(X[:400], y[:400]), X[400:]), expected)
    shuffled = np.random.default_rng(0).permutation(400)
    low = make().fit(X.iloc[shuffled], y[shuffled]).predict_interval(X[400:], 0.6)[0]
    assert abs(np.mean(low - expected["low"])) < 1


def test_auto_takes_the_timestamp_that_reaches_latest():
    X, y = daily_shocks(60)
    X.insert(0, "born", X["day"].to_numpy()[::-1] - pd.Timedelta(days=9000))
    found = [predictions(ridge(time=t).fit(X[:400], y[:400]), X[400:]) for t in ("auto", 1, 0)]
    assert same(found[0], found[1])
    assert not same(found[0], found[2])


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_number_can_be_the_time(convert):
    rng, step = np.random.default_rng(0), np.arange(330.0)
    X, y = convert(np.column_stack([rng.random(330), step])), step + rng.normal(size=330)
    assert abs(forest(time=1).fit(X[:300], y[:300]).predict(X[-1:])[0] - 329) < 3
    assert forest().fit(X[:300], y[:300]).predict(X[-1:])[0] < 302


def test_gradients_reach_a_later_rows_features():
    X = torch.tensor(np.column_stack([np.arange(200.0), np.arange(200) % 7]))
    model = ridge(time=0).fit(X[:150], X[:150].sum(1) + torch.arange(150).cos())
    rows = X[148:152].clone().requires_grad_()
    for found in (model.predict(rows, 0.9), model.predict_interval(rows, 0.8)[1]):
        (gradient,) = torch.autograd.grad(found.sum(), rows)
        torch.testing.assert_close(gradient, model.coef_.expand(4, 2))
    np.testing.assert_allclose(
        model.predict(rows, 0.9).detach(), model.predict(X[148:152].numpy(), 0.9)
    )


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(("n_days", "per_day"), [(1, 30), (2, 2), (3, 10), (12, 1)])
def test_a_short_history_gives_sound_answers(name, n_days, per_day):
    X, day, rng = days(n_days + 3, per_day)
    y, is_past = rng.normal(20, 1, len(day)), day < n_days
    model = EVERY[name]().fit(X[is_past], y[is_past])
    assert np.abs(model.predict(X[~is_past]) - 20).max() < 10
    check_sound(model, X)
    check_sound(model.update(X[~is_past], y[~is_past]), X)


@pytest.mark.parametrize("name", ["forest", "booster", "tree", "plain tree", "conformal"])
def test_rows_without_a_time_are_fitted_and_count_as_inside(name):
    X, y = daily_shocks(60)
    X.loc[::5, "day"] = pd.NaT
    model, timeless = (EVERY[name](time=t).fit(X[:400], y[:400]) for t in ("auto", None))
    check_sound(model, X)
    assert same(predictions(model, X[400::5]), predictions(timeless, X[400::5]))


@pytest.mark.parametrize("name", ["forest", "ridge", "plain tree"])
def test_rows_without_weight_do_not_extend_the_span(name):
    X, y = daily_shocks(80)
    weights = np.arange(640) < 480
    padded = EVERY[name]().fit(X, np.where(weights, y, 1e9), weights)
    plain = EVERY[name]().fit(X[:480], y[:480])
    ends = [np.mean(model.predict_interval(X[480:], 0.8), axis=1) for model in (padded, plain)]
    np.testing.assert_allclose(*ends, atol=1)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("name", ["forest", "tree"])
def test_units_of_the_target_do_not_matter(name, scale):
    X, y = daily_shocks(60)
    found = [EVERY[name]().fit(X[:400], y[:400] * s).predict(X[400:], 0.9) / s for s in (1, scale)]
    assert abs(found[0].mean() - found[1].mean()) < 0.5


def test_later_rows_of_new_clusters_are_covered():
    X, day, rng = days(120, 40)
    patient = rng.integers(0, 150, len(day)) + 150 * (day >= 90)
    age, effect = rng.random(300), rng.normal(0, 3, 300)
    X, y, past = X.assign(x=age[patient]), effect[patient] + rng.normal(size=len(day)), day < 90
    model = forest().fit(X[past], y[past], clusters=patient[past])
    assert 0.7 < covered(model, X[~past], y[~past]).mean() < 0.92


def test_a_stream_looks_ahead_from_its_last_row(tmp_path):
    X, y = daily_shocks(200)
    model = ridge().partial_fit(X[:600], y[:600]).partial_fit(X[600:1200], y[600:1200])
    whole = predictions(ridge().fit(X[:1200], y[:1200]), X[1200:])
    np.testing.assert_allclose(predictions(model, X[1200:])["high"], whole["high"], atol=0.05)
    model.save(tmp_path / "stream.pt")
    model = ml.load(tmp_path / "stream.pt").partial_fit(X[1200:1400], y[1200:1400])
    before = predictions(model, X[1300:1400])
    assert same(predictions(model.update(X[1400:], y[1400:] + 50), X[1300:1400]), before)
    assert model.predict(X[-1:], 0.9) > 40


def test_calibrate_covers_later_rows_and_groups_only_widen():
    X, y = daily_shocks(400)
    groups = np.where(X["x"] > 0.5, "a", "b")
    for name in ("tree", "ridge"):
        inner = EVERY[name](time=None if name == "ridge" else "auto").fit(X[:1200], y[:1200])
        model = ml.conformal.ConformalRegressor(inner)
        model.calibrate(X[1200:2400], y[1200:2400], groups[1200:2400])
        overall = covered(model, X[2400:], y[2400:])
        assert 0.7 < overall.mean() < 0.93
        assert (covered(model, X[2400:], y[2400:], groups=groups[2400:]) >= overall).all()
        assert np.isinf(model.predict_interval(X[-1:], groups=["new"])).all()


@pytest.mark.parametrize("name", ["forest", "booster", "tree", "ridge", "conformal pipeline"])
@pytest.mark.parametrize(
    ("time", "error", "message"),
    [
        ("date", ValueError, "names a column that X does not have"),
        (4, ValueError, "no position among the 4 columns"),
        ("shop", ValueError, "'shop' holds categories"),
        (1.5, TypeError, "time must be"),
        (True, TypeError, "time must be"),
    ],
)
def test_a_time_that_is_no_usable_column_is_refused(name, time, error, message):
    X, y = daily_shocks(5)
    with pytest.raises(error, match=message):
        EVERY[name](time=time).fit(X.assign(shop="a", z=1), y)


def test_other_unusable_times_are_refused():
    X, y = daily_shocks(5)
    with pytest.raises(ValueError, match="has no values"):
        forest(time="gap").fit(X.assign(gap=np.nan), y)
    with pytest.raises(ValueError, match="columns of X have none"):
        forest(time="day").fit(X[["x"]].to_numpy(), y)
    with pytest.raises(TypeError, match="sparse X"):
        forest(time=0).fit(sparse.csr_array(X[["x"]].to_numpy()), y)
    with pytest.raises(TypeError, match="batch of tasks"):
        ridge(time=0).fit(torch.rand(2, 9, 3), torch.rand(2, 9))
