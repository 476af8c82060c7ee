"""onnxruntime answers as `predict` does."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from served import ask, assert_same_answers, session_of

import torchml as ml
from torchml._core.forecast.baseline import LinearTerms, Trends
from torchml._core.forecast.forecaster import Forecaster
from torchml._core.forecast.series import Series

Tree, Ridge = ml.tree.DecisionTreeRegressor, ml.linear_model.Ridge


def booster(**options):
    return ml.ensemble.GradientBoostingRegressor(n_estimators=25, random_state=0, **options)


MODELS = {
    "tree": Tree,
    "tree of means": lambda: Tree(criterion="squared_error"),
    "plain tree": lambda: Tree(criterion="absolute_error", min_samples_leaf=2),
    "plain tree of means": lambda: Tree(criterion="squared_error", min_samples_leaf=3),
    "constrained tree": lambda: Tree(quantile=0.8, monotonic_cst={"km": 1}),
    "booster": booster,
    "constrained booster": lambda: booster(quantile=[0.1, 0.9], monotonic_cst={"km": 1}),
    "ridge": Ridge,
    "ridge without an intercept": lambda: ml.linear_model.RidgeCV(fit_intercept=False),
}


def orders(n_rows, seed, has_gaps, is_new=False):
    """New orders also have categories that the others lack."""
    rng = np.random.default_rng(seed)
    store, sizes = rng.integers(0, 80 + 30 * is_new, n_rows), ["S", "M", "L", "XL"][: 3 + is_new]
    X = pd.DataFrame(
        {
            "km": rng.normal(size=n_rows),
            "store": [f"store {i}" for i in store],
            "region": np.where(store < 100, np.array([*"abcd"])[store % 4], "e"),
            "size": pd.Categorical(rng.choice(sizes, n_rows), sizes, ordered=True),
            "express": rng.random(n_rows) < 0.5,
        }
    )
    y = X["km"] + 4 * (store % 4) + np.sin(store) + X["size"].cat.codes
    y = y + rng.normal(size=n_rows) * (0.2 + X["express"])
    for name in X.columns[1 - has_gaps : -1]:
        X[name] = X[name].mask(rng.random(n_rows) < (0.1 if is_new else 0.01))
    return X, y.to_numpy()


def sales(n_days, shops="abc"):
    rng = np.random.default_rng(0)
    days, shop = np.divmod(np.arange(n_days * len(shops)), len(shops))
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2023-11-01") + pd.to_timedelta(days, "D"),
            "shop": np.array([*shops])[shop],
            "km": rng.random(len(days)),
        }
    )
    level = 4.0**shop * (1 + 0.5 * (days % 7 > 4)) * (20 + X["km"]).to_numpy()
    return X, level * np.exp(days / 200 + rng.normal(0, 0.02, len(days)).cumsum() / 3)


@pytest.mark.parametrize("name", MODELS)
def test_new_rows_with_gaps_and_unseen_categories(name):
    has_gaps, model = "ridge" not in name, MODELS[name]()
    model.fit(*orders(500, 0, has_gaps))
    X, y = orders(300, 1, has_gaps, is_new=True)
    assert_same_answers(model, X)
    assert_same_answers(model.update(X[:150], y[:150] + 3), X)


def test_the_statistics_of_an_unseen_category_are_imputed():
    model = booster().fit(*orders(900, 0, has_gaps=True))
    predictor = model._require_fit().state.predictor
    assert any(own.imputer for own in predictor.encoding.statistics.values())
    assert len(predictor.calibrations) > 2
    assert_same_answers(model, orders(300, 1, has_gaps=True, is_new=True)[0])


@pytest.mark.parametrize("name", MODELS)
def test_later_rows_before_and_after_an_update(name):
    (X, y), new = sales(170), sales(400, "abcd")[0]
    if "ridge" not in name:
        new.loc[::17, "day"] = new.loc[::19, "shop"] = new.loc[::23, "km"] = None
    model = MODELS[name]().fit(X[:420], y[:420])
    assert model._require_fit().outlook.is_measured
    assert_same_answers(model, new)
    assert_same_answers(model, new.assign(day=new["day"] + pd.Timedelta(days=3000)))
    assert_same_answers(model.update(X[420:], y[420:] * 1.2), new)


def test_an_updated_ridge_knows_the_rows_that_it_saw_repeated(rng):
    numbers = [0.0, -0.0, 1, -2, 0.1, -1 / 3, 5e-324, -1e-310, 2.0**-1022, 1e10]
    X = pd.DataFrame({"a": rng.choice(numbers, 600), "kind": rng.choice(["x", "y", None], 600)})
    X["b"], y = rng.integers(0, 12, 600), rng.normal(size=600)
    model = Ridge().fit(X[:400], y[:400]).update(X[400:], y[400:])
    assert len(np.unique(np.diff(model.predict(X, [0.1, 0.9])).round(6))) > 1
    assert_same_answers(model, X)


@cache
def forecasting_booster():
    return booster().fit(*sales(100))._require_fit()


@pytest.mark.parametrize("offset", [None, 2.5])
def test_every_part_of_a_forecast(offset, rng):
    """Which of them a fit takes depends on the data, so they are put in by hand."""
    X, fitted = sales(200, "abcd")[0], forecasting_booster()
    X["km"] = rng.choice([-0.0, 0.0, 0.5, 7, np.nan], len(X))
    X.loc[::11, "shop"] = None
    features, predictor = fitted.schema.encode(X), fitted.state.predictor
    all_series = [Series.of(features[:25], keys)[0] for keys in ([1, 2], [4], [])]
    member = predictor.forecaster.members[0][0]
    baseline = replace(
        member.baseline,
        trends=[Trends(series, rng.normal(size=(len(series), 2))) for series in all_series],
        sizes=rng.random(len(all_series[0])),
        linear=LinearTerms(np.array([2]), np.array([[0.1], [3], [1], [2]])),
        offset=offset,
    )
    forecaster = Forecaster([[member._replace(baseline=baseline), member]])
    state = fitted.state._replace(predictor=replace(predictor, forecaster=forecaster))
    outlook = replace(fitted.outlook, growth=np.array([3.0]))
    assert_same_answers(booster()._commit(replace(fitted, state=state, outlook=outlook)), X)


@pytest.mark.parametrize("make", [Tree, booster, Ridge])
def test_several_outputs_weights_and_wild_targets(make, rng):
    X = rng.normal(size=(400, 3))
    y = X[:, :2] + rng.normal(size=(400, 2))
    y[:2] = [[1e6], [-1e6]]
    model = make(time=2).fit(X, y, rng.exponential(size=400) ** 3)
    assert_same_answers(model, np.vstack([X, X + 2]), (0.9999, 0.02, 0.98, 0.02))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("make", [Tree, booster, Ridge])
def test_targets_beyond_the_range_of_float32(make, unit, rng):
    X = rng.normal(size=(200, 2))
    model = make(time=1).fit(X, (5 + X[:, 0] + rng.normal(size=200)) * unit)
    assert_same_answers(model, X + 1)


def test_a_row_gets_the_same_answer_in_any_batch():
    X, y = orders(300, 0, has_gaps=True)
    session = session_of(booster(n_iter_no_change=None).fit(X, y), [0.5])
    alone = np.concatenate([ask(session, X[i : i + 1]) for i in range(20)])
    np.testing.assert_allclose(alone, ask(session, X)[:20], rtol=1e-14)
    assert ask(session, X[:0]).shape == (0, 1)


NUMBERS = st.integers(-2, 2).map(float) | st.floats(-1e6, 1e6)
LEVELS = st.floats(1e-6, 1 - 1e-6)
TEXTS = st.sampled_from([None, "a", "b", "c d", "é", '"'])
DAYS = st.integers(0, 800).map(lambda day: pd.Timestamp("2023-01-01") + pd.Timedelta(days=day))


@settings(max_examples=settings.default.max_examples // 3)
@given(st.data(), st.sampled_from(list(MODELS)), st.booleans())
def test_drawn_tables(data, name, is_dated):
    numbers = NUMBERS if "ridge" in name else NUMBERS | st.just(np.nan)
    row = st.tuples(numbers, TEXTS, DAYS, NUMBERS)
    drawn = [(0.0, "a", pd.Timestamp("2023-06-01"), 1.0)]
    drawn += data.draw(st.lists(row, min_size=data.draw(st.sampled_from([1, 40])), max_size=60))
    X = pd.DataFrame(drawn, columns=["km", "kind", "day", "y"])
    y, X = X.pop("y"), X if is_dated else X.drop(columns="day")
    n_fitted = len(X) * 2 // 3
    assert_same_answers(MODELS[name]().fit(X[:n_fitted], y[:n_fitted]), X, [data.draw(LEVELS), 0.5])


def test_a_booster_predicts_new_ids_with_its_second_model(rng):
    store = rng.integers(70, size=900)
    X = pd.DataFrame({"store": [f"s{i}" for i in store], "kind": rng.choice(list("abc"), 900)})
    X["x"], is_fitted = rng.random(900), store < 50
    y = X["x"] + store % 5 + rng.normal(size=900)
    model = booster().fit(X[is_fitted], y[is_fitted])
    assert model._require_fit().state.predictor.without_ids is not None
    assert_same_answers(model, X.assign(kind=X["kind"].mask(store % 3 == 0, "new")))
