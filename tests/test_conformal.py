import copy
import datetime as dt
import math
import pickle
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from frames import LIBRARIES
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import torchml as ml
from torchml.conformal import ConformalRegressor
from torchml.ensemble import AutoQuantileForest, RandomForestRegressor
from torchml.linear_model import Ridge, RidgeCV
from torchml.tree import DecisionTreeRegressor

INFINITE = (-math.inf, math.inf)
MODELS = [
    DecisionTreeRegressor(min_samples_leaf=1),
    RandomForestRegressor(n_estimators=5, random_state=0),
    Ridge(fit_intercept=True),
]


def flat(n):
    return np.zeros((n, 1))


def around_constant(values, constant=0, groups=None):
    """A row's score is its distance from the constant. Another leaf's target is negative."""
    model = DecisionTreeRegressor(min_samples_leaf=1).fit([[0], [1]], [constant, -1])
    return ConformalRegressor(model).calibrate(flat(len(values)), list(values), groups)


def interval(model, *arguments, **options):
    low, high = model.predict_interval(flat(1), *arguments, **options)
    return low.item(), high.item()


@pytest.fixture
def data(rng):
    X = rng.random((200, 3))
    return X, X[:, 0] * (3 + rng.normal(size=200))


@pytest.mark.parametrize(
    ("values", "coverage", "margin"),
    [
        (range(1, 9), 0.9, math.inf),
        (range(1, 9), 0.8, 8),
        (range(1, 10), 0.9, 9),
        (range(1, 100), 0.55, 55),
        ([0] * 15 + [2, 2, 2, 6], 0.75, 0),
        ([0] * 15 + [2, 2, 2, 6], 0.9, 2),
        ([0] * 15 + [2, 2, 2, 6], 0.95, 6),
        (range(1, 9), 1e-300, 1),
        (range(1, 9), 1 - 1e-16, math.inf),
    ],
)
def test_margin_is_the_ranked_score(values, coverage, margin):
    assert interval(around_constant(values), coverage) == (-margin, margin)


@given(st.integers(1, 999), st.integers(1, 300))
def test_rank_matches_exact_arithmetic_on_every_side(thousandths, n):
    rank = math.ceil(Fraction(thousandths, 1000) * (n + 1))
    model, coverage = around_constant(range(1, n + 1)), thousandths / 1000
    high, low = (rank, n + 1 - rank) if rank <= n else (math.inf, -math.inf)
    assert interval(model, coverage) == (-high, high)
    assert interval(model, coverage, "upper") == (-math.inf, high)
    assert interval(model, coverage, "lower") == (low, math.inf)


@given(
    st.floats(-1e300, 1e300), st.floats(-1e300, 1e300), st.sampled_from(["both", "upper", "lower"])
)
def test_rounding_never_loses_a_tied_target(constant, target, side):
    low, high = interval(around_constant([target] * 19, constant), 0.9, side)
    assert low <= target <= high


def test_ridge_keeps_tied_targets_in_any_batch(rng):
    rows = rng.normal(size=(30, 40))
    ridge = Ridge(fit_intercept=True).fit(rows, rng.normal(size=30))
    for row in rows[:, None]:
        model = ConformalRegressor(ridge).calibrate(row.repeat(19, 0), [7.1] * 19)
        assert model.predict_interval(row)[1] >= 7.1
        assert model.predict_interval(torch.tensor(row))[1] >= 7.1


@pytest.mark.parametrize("model", MODELS)
def test_scores_are_distances_outside_the_models_quantiles(model, data):
    X, y = data
    y = np.column_stack([y, 10 * y**2]) - 1
    fitted = clone(model).fit(X[:101], y[:101])
    conformal = ConformalRegressor(fitted).calibrate(X[101:], y[101:])
    low, high = np.moveaxis(fitted.predict(X[101:], [0.025, 0.975]), -1, 0)
    margin = np.sort(np.maximum(low - y[101:], y[101:] - high), axis=0)[94]
    found = conformal.predict_interval(X[101:], 0.95)
    np.testing.assert_allclose(found, (low - margin, high + margin), atol=1e-6)
    np.testing.assert_array_equal(conformal.predict(X), fitted.predict(X))
    assert conformal.score(X, y) == fitted.score(X, y)


@pytest.mark.parametrize("model", MODELS)
def test_coverage_by_simulation_between_the_grids_levels(model, rng):
    covered = {
        (coverage, side): [] for coverage in (0.63, 0.87) for side in ("both", "upper", "lower")
    }
    for seed in range(150):
        X = rng.random((260, 2))
        y = X[:, 0] * rng.exponential(size=260)
        fitted = ConformalRegressor(model, calibration_size=19, random_state=seed).fit(
            X[:60], y[:60]
        )
        for key, shares in covered.items():
            shares.append(ml.metrics.coverage(y[60:], *fitted.predict_interval(X[60:], *key)))
    for (coverage, _), shares in covered.items():
        assert np.mean(shares) == pytest.approx(math.ceil(coverage * 20) / 20, abs=0.03)


def test_an_interval_is_never_reversed():
    X = np.repeat([[0.0], [1.0]], 50, axis=0)
    tree = DecisionTreeRegressor().fit(X, [*np.linspace(-9, 9, 50), *[50] * 50])
    model = ConformalRegressor(tree).calibrate(flat(30), np.zeros(30))
    assert np.ravel(model.predict_interval([[1.0]])).tolist() == [50, 50]


def test_small_and_unseen_groups_are_infinite_and_no_groups_means_all_rows():
    model = around_constant([*range(1, 10), 50, 60], groups=["a"] * 9 + ["b"] * 2)
    assert [interval(model, groups=[g]) for g in "abc"] == [(-9, 9), INFINITE, INFINITE]
    assert interval(model) == (-60, 60)
    with pytest.raises(ValueError, match="groups were not given"):
        interval(around_constant(range(9)), groups=["a"])


@pytest.mark.parametrize(
    ("seen", "asked"),
    [
        (pd.Categorical(["b", "a"]), pd.Categorical(["a", "b"], categories=["b", "a"])),
        (torch.tensor([7, 3]), [3.0, 7.0]),
        (np.array([7, 3]), pl.Series(["3", "7"])),
        ([2**62, 2**62 + 1], list(torch.tensor([2**62 + 1, 2**62]))),
        (["a", None], pd.array([pd.NA, "a"])),
        (np.array([np.nan, 1]), pa.array([1, None])),
        (["None", math.nan], [None, "None"]),
        (np.array(["2024-01-01", "NaT"], "M8[ns]"), [pd.NaT, dt.date(2024, 1, 1)]),
        (pd.to_timedelta(["1h", "2h"]), np.array([120, 60], "m8[m]")),
        ([("a", 1), ("a", 2)], pd.DataFrame({"site": ["a", "a"], "line": [2.0, 1.0]})),
        (pl.DataFrame({"site": ["a", "b"]}), np.array([["b"], ["a"]])),
    ],
)
def test_groups_are_matched_by_value(seen, asked, tmp_path):
    around_constant([1, 5], groups=seen).save(tmp_path / "model.pt")
    _, high = ml.load(tmp_path / "model.pt").predict_interval(flat(2), 0.5, groups=asked)
    assert high.tolist() == [5, 1]


def test_fit_covers_each_group(rng):
    groups = rng.choice(["calm", "wild"], 8000, p=[0.7, 0.3])
    y = rng.normal(size=8000) * np.where(groups == "wild", 10, 1)
    model = ConformalRegressor(MODELS[0], calibration_size=0.5, random_state=0)
    model.fit(flat(4000), y[:4000], groups=groups[:4000])
    low, high = model.predict_interval(flat(8000), 0.8, groups=groups)
    for group in ("calm", "wild"):
        new = (groups == group) & (np.arange(8000) >= 4000)
        assert ml.metrics.coverage(y[new], low[new], high[new]) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, sparse.coo_matrix, torch.tensor, lambda X: torch.tensor(X).to_sparse()],
)
def test_every_kind_of_matrix_is_split_alike(model, convert, data):
    X, y = data
    conformal = ConformalRegressor(model, random_state=0)
    expected = clone(conformal).fit(X, y).predict_interval(X)
    np.testing.assert_allclose(conformal.fit(convert(X), y).predict_interval(X), expected, 1e-6)


@pytest.mark.parametrize("library", LIBRARIES)
def test_frames_are_split_by_position(library, data, rng):
    X, y = data
    frame = pd.DataFrame({"x": X[:, 0], "word": rng.choice(["a", "b"], 200)})
    frame["kind"] = frame["word"].astype("category")
    conformal = ConformalRegressor(MODELS[0], random_state=0)
    expected = clone(conformal).fit(frame, y).predict_interval(frame)
    conformal.fit(LIBRARIES[library](frame), pd.Series(y, index=1000 + rng.permutation(200)))
    np.testing.assert_array_equal(
        conformal.predict_interval(frame[["kind", "word", "x"]]), expected
    )


@pytest.mark.parametrize("model", MODELS)
def test_tensors_give_tensors(model, data):
    X, y = (torch.tensor(values, dtype=torch.float32) for values in data)
    conformal = ConformalRegressor(model, random_state=0).fit(X, y)
    (low, high), exact = conformal.predict_interval(X), conformal.predict_interval(X.numpy())
    assert low.dtype == high.dtype == torch.float32
    assert (low.numpy() <= exact[0]).all() and (exact[1] <= high.numpy()).all()


def test_gradients_reach_X_through_ridge(data):
    conformal = ConformalRegressor(Ridge(), random_state=0).fit(*data)
    X = torch.ones(1, 3, dtype=torch.float64, requires_grad=True)
    conformal.predict_interval(X)[1].sum().backward()
    np.testing.assert_allclose(X.grad[0], conformal.model_.coef_)


def test_rows_of_weight_zero_do_not_count(data):
    X, y = data
    weights = np.arange(200) % 3
    conformal, kept = ConformalRegressor(MODELS[0], random_state=0), weights > 0
    expected = clone(conformal).fit(X[kept], y[kept], weights[kept]).predict_interval(X)
    conformal.fit(X, np.where(kept, y, 1e9), weights)
    np.testing.assert_array_equal(conformal.predict_interval(X), expected)


@pytest.mark.parametrize("model", MODELS)
def test_it_keeps_its_own_copy_through_every_round_trip(model, data, tmp_path):
    X, y = data
    model, targets = clone(model).fit(X[:100], y[:100]), y[100:].copy()
    conformal = ConformalRegressor(model).calibrate(X[100:], targets)
    expected = copy.deepcopy(conformal).predict_interval(X)
    model.fit(X, -y)
    targets[:] = 0
    conformal.save(tmp_path / "model.pt")
    blank = clone(conformal)
    blank.load_state_dict(conformal.state_dict())
    for twin in (
        conformal,
        blank,
        ml.load(tmp_path / "model.pt"),
        pickle.loads(pickle.dumps(conformal)),
    ):
        np.testing.assert_array_equal(twin.predict_interval(X), expected)


def test_bad_input_leaves_the_model_as_it_was(data):
    X, y = data
    model = ConformalRegressor(Ridge().fit(X, y)).calibrate(X, y)
    expected = model.predict_interval(X)
    for call, message in [
        (lambda: model.fit(X, y, groups=[1, 2]), "groups has 2 labels"),
        (lambda: model.fit(X, y, groups="a"), "groups must hold"),
        (lambda: model.calibrate(X, y, [{}] * 200), "groups must hold"),
        (lambda: model.calibrate(X[:0], y[:0]), "no rows"),
        (lambda: model.calibrate(X, X), "3 outputs"),
        (lambda: model.calibrate(torch.ones(2, 200, 3), y), "batch"),
        (lambda: model.fit(torch.ones(2, 200, 3), y), "2 dimensions"),
        (lambda: model.set_params(calibration_size=200).fit(X, y), "calibration_size"),
        (lambda: model.set_params(calibration_size=1.0).fit(X, y), "calibration_size"),
        (lambda: model.set_params(model="ridge").fit(X, y), "model must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    np.testing.assert_array_equal(model.predict_interval(X), expected)
    with pytest.raises(NotFittedError, match="already fitted"):
        ConformalRegressor(Ridge()).calibrate(X, y)


@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(), Ridge(fit_intercept=True), LinearRegression()]
)
def test_check_estimator(model):
    held_out = {
        f"check_sample_weight_equivalence_on_{kind}_data": "rows are held out, not weights"
        for kind in ("dense", "sparse")
    }
    check_estimator(ConformalRegressor(model), expected_failed_checks=held_out, on_skip=None)


@pytest.mark.parametrize("model", [AutoQuantileForest(random_state=0), RidgeCV(fit_intercept=True)])
def test_self_tuning_models_on_a_frame_with_ids(model, data, tmp_path):
    X, y = data
    frame = pd.DataFrame({"x": X[:, 0], "id": [f"order {i}" for i in range(200)]})
    conformal = ConformalRegressor(model, random_state=0).fit(frame[:140], y[:140])
    ends = conformal.predict_interval(frame[140:], 0.8)
    assert 0.6 < ml.metrics.coverage(y[140:], *ends) < 0.97
    conformal.save(tmp_path / "model.pt")
    loaded = ml.load(tmp_path / "model.pt")
    np.testing.assert_array_equal(loaded.predict_interval(frame[140:], 0.8), ends)


def test_the_guarantee_holds_when_rows_repeat(rng):
    listed_x, listed_y, covered = rng.random(60), rng.normal(0, 10, 60), []
    for seed in range(60):
        item, is_listed = rng.integers(60, size=2000), rng.random(2000) < 0.7
        X = np.where(is_listed, listed_x[item], rng.random(2000))[:, None]
        y = np.where(is_listed, listed_y[item], rng.normal(size=2000))
        model = ConformalRegressor(Ridge(), random_state=seed).fit(X[:1000], y[:1000])
        covered.append(ml.metrics.coverage(y[1000:], *model.predict_interval(X[1000:], 0.8)))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize("side", ["both", "lower"])
@pytest.mark.parametrize("negatives", [[], [-0.1], [-0.1, -0.2]])
def test_stopping_at_zero_keeps_the_guarantee(negatives, side):
    """Each row is in turn the new one, so the share covered is the exact probability."""
    values = [*negatives, *np.linspace(0.1, 9, 10 - len(negatives))]
    tree = DecisionTreeRegressor().fit(flat(20), [0.0] * 20)
    for share in (0.7, 0.8, 0.9):
        covered = 0
        for i, value in enumerate(values):
            model = ConformalRegressor(tree).calibrate(flat(9), values[:i] + values[i + 1 :])
            low, high = interval(model, share, side)
            covered += low <= value <= high
            assert negatives or low >= 0
        assert covered >= round(10 * share)


def test_each_cluster_counts_once_however_many_rows_it_has():
    values, clusters = [*[1] * 50, *range(2, 10)], [*[0] * 50, *range(1, 9)]
    model = ConformalRegressor(around_constant([0]).model).calibrate(
        flat(58), values, clusters=clusters
    )
    assert [interval(model, share)[1] for share in (0.1, 0.5, 0.9, 0.91)] == [1, 5, 9, math.inf]


def test_around_a_regressor_without_quantiles(data):
    X, y = data[0], data[1] - 1
    regressor = LinearRegression().fit(X[:101], y[:101])
    model = ConformalRegressor(regressor).calibrate(X[101:], y[101:])
    errors, predicted = np.sort(y[101:] - regressor.predict(X[101:])), regressor.predict(X)
    margin = np.sort(np.abs(errors))[89]
    np.testing.assert_array_equal(model.predict(X), predicted)
    np.testing.assert_allclose(model.predict(X, 0.5), predicted + errors[49])
    np.testing.assert_allclose(model.predict_mean(X), predicted + errors.mean())
    np.testing.assert_allclose(
        model.predict_interval(X), [predicted - margin, predicted + margin], atol=1e-8
    )
    np.testing.assert_allclose(
        model.predict_interval(X, 0.9, "upper")[1], predicted + errors[89], atol=1e-8
    )
    assert model.score(X, y) == pytest.approx(regressor.score(X, y))


def test_a_pipeline_keeps_the_quantiles_of_its_last_step(data, rng):
    X, y = data
    weights, scale = rng.random(200), make_pipeline(StandardScaler(with_mean=False, with_std=False))
    nested = make_pipeline(scale, make_pipeline(MODELS[1]))
    piped, bare = (
        ConformalRegressor(m, random_state=0).fit(X, y, weights, clusters=np.arange(200) // 2)
        for m in (nested, MODELS[1])
    )
    np.testing.assert_array_equal(piped.predict(X, [0.2, 0.9]), bare.predict(X, [0.2, 0.9]))
    np.testing.assert_allclose(piped.predict_interval(X), bare.predict_interval(X), atol=1e-8)
    np.testing.assert_array_equal(piped.predict(da.from_array(X, 70)).compute(), bare.predict(X))


def test_a_pipeline_reads_its_own_kind_of_input(rng):
    word = rng.choice(["slow post", "fast courier"], 2000)
    y = 20 * (word == "slow post") + rng.normal(size=2000)
    frame = pd.DataFrame({"word": word, "unreadable": [[1]] * 2000})
    one_hot = make_column_transformer((OneHotEncoder(), ["word"]))
    for X, steps in [
        (frame, (one_hot, HistGradientBoostingRegressor(max_iter=60))),
        (word.tolist(), (CountVectorizer(), LinearRegression())),
    ]:
        model = ConformalRegressor(make_pipeline(*steps), random_state=0).fit(X[:1000], y[:1000])
        low, high = model.predict_interval(X[1000:], 0.8)
        assert 0.72 < ml.metrics.coverage(y[1000:], low, high) < 0.88
        assert np.mean(high - low) < 3.2


def test_another_librarys_model_pickles_but_is_not_saved(data, tmp_path):
    model = ConformalRegressor(LinearRegression(), random_state=0).fit(*data)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_interval(data[0]), model.predict_interval(data[0]))
    with pytest.raises(TypeError, match=r"LinearRegression.*Use pickle"):
        model.save(tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match="must be a regressor"):
        ConformalRegressor(LogisticRegression()).fit(*data)


def test_a_pipeline_is_not_frozen_into_a_transform(data):
    model = ConformalRegressor(make_pipeline(StandardScaler(), Ridge()), random_state=0).fit(*data)
    with pytest.raises(NotImplementedError, match="scikit-learn"):
        torch.func.jacrev(model.predict)(torch.tensor(data[0][:2]))
