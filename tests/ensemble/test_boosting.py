"""What users of other boosters have met: units, far levels, ties, weights and noise."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from public_models import check_sound, predictions
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from torchml._core.boosting import rounds
from torchml.ensemble import AutoQuantileForest, GradientBoostingRegressor, _boosting
from torchml.metrics import coverage, pinball_loss

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
boost = partial(GradientBoostingRegressor, random_state=0, n_jobs=1)
auto = partial(AutoQuantileForest, n_estimators=30, random_state=0, n_jobs=1)
both = pytest.mark.parametrize("make", [boost, auto], ids=["booster", "auto"])


def line(n_rows=4000, seed=0):
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 3))
    return X, 10 * X[:, 0] + random.normal(size=n_rows)


def loss(model, X, y):
    return pinball_loss(y, model.predict(X, LEVELS), LEVELS)


def loss_of_a_constant(y):
    return pinball_loss(y, np.tile(np.quantile(y, LEVELS), (len(y), 1)), LEVELS)


@pytest.fixture(scope="module")
def model():
    return boost().fit(*line())


def test_scikit_learns_checks():
    resampled = {
        f"check_sample_weight_equivalence_on_{kind}_data": "rows are resampled"
        for kind in ("dense", "sparse")
    }
    small = boost(n_estimators=6, learning_rate=0.5)
    check_estimator(small, expected_failed_checks=resampled, on_skip=None)


@pytest.mark.parametrize("unit", [2.0**30, 2.0**-30, 2.0**900, 2.0**-900])
def test_units_scale_every_quantile(model, unit):
    (X, y), (new, _) = line(), line(200, seed=1)
    scaled = boost().fit(X, y * unit)
    assert_array_equal(scaled.predict(new, LEVELS), model.predict(new, LEVELS) * unit)


def test_an_offset_changes_little(model):
    (X, y), (new, y_new) = line(), line(seed=1)
    moved = loss(boost().fit(X, y + 1e9), new, y_new + 1e9)
    assert moved == pytest.approx(loss(model, new, y_new), rel=0.02)


@pytest.mark.parametrize("level", [0.01, 0.99])
def test_far_levels_follow_the_features(model, level):
    X, y = line(20_000, seed=1)
    found = model.predict(X, level)
    assert 9 < np.polyfit(X[:, 0], found, 1)[0] < 11
    assert 0.005 < np.mean(y < found if level < 0.5 else y > found) < 0.02


def test_near_levels_are_near_and_none_cross(model):
    X, _ = line(500, seed=1)
    assert np.ptp(model.predict(X, [0.4999, 0.5, 0.5001]), axis=1).max() < 0.05
    assert (np.diff(model.predict(3 * X - 1, np.arange(1, 100) / 100)) >= 0).all()


@both
def test_mostly_zero_targets(rng, make):
    X = rng.random((8000, 3))
    y = (rng.random(8000) < 0.4 * X[:, 0]) * rng.lognormal(2, 0.7, 8000)
    low, median, high = make().fit(X[:4000], y[:4000]).predict(X[4000:], [0.001, 0.5, 0.95]).T
    assert np.mean(median < 0.2) > 0.95
    assert low.min() >= 0
    by_quarter = pd.Series(high).groupby((4 * X[4000:, 0]).astype(int)).mean()
    assert (np.diff(by_quarter) > 0).all()


def test_uneven_weights_and_none(rng):
    (X, y), (new, y_new), weights = line(), line(seed=1), rng.lognormal(0, 2, 4000)
    model = boost().fit(X, y, weights)
    assert loss(model, new, y_new) < 0.5 * loss_of_a_constant(y_new)
    more = np.vstack([new[:99], X]), np.append([1e9] * 99, y), np.append([0] * 99, weights)
    assert_equal(predictions(boost().fit(*more), new), predictions(model, new))


@both
@pytest.mark.parametrize(("n_rows", "most"), [(30, 1.2), (300, 1.04), (4000, 1.02)])
def test_nothing_to_learn(rng, make, n_rows, most):
    X, y = rng.random((n_rows + 4000, 3)), rng.normal(size=n_rows + 4000)
    found = loss(make().fit(X[:n_rows], y[:n_rows]), X[n_rows:], y[n_rows:])
    assert found < most * loss_of_a_constant(y[n_rows:])


@both
@pytest.mark.parametrize("n_categories", [3, 30])
def test_a_rare_category_with_a_spread_of_its_own(rng, make, n_categories):
    X, y = line()
    code = np.where(np.arange(4000) < 40, 0, rng.integers(1, n_categories, 4000))
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=code.astype(str))
    model = make().fit(frame, y + (code == 0) * rng.normal(0, 5, 4000))
    rare, usual = (
        np.diff(model.predict(frame[-500:].assign(kind=kind), [0.1, 0.9])).mean() for kind in "01"
    )
    assert rare > 7  # of 13
    assert usual < 3  # of 2.6


@both
def test_intervals_allow_for_the_averaging_of_folds(rng, make):
    X = rng.random((4000, 4))
    y = np.sin(4 * X[:, 0] + 3 * X[:, 1]) + X[:, 2] * X[:, 3]
    model = make().fit(X[:800], y[:800])
    assert 0.75 < coverage(y[800:], *model.predict_interval(X[800:], 0.8)) < 0.89


@both
@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 9, 17, 30])
def test_very_few_rows(make, n_rows):
    X, y = line(n_rows)
    found = check_sound(make(n_estimators=12).fit(X, y), line(20, seed=1)[0])["levels"]
    assert y.min() <= found.min() <= found.max() <= y.max()


def test_it_stops_by_itself_unless_told_not_to(model):
    assert 20 < model.n_estimators_ < 200
    assert boost(n_estimators=250, n_iter_no_change=None).fit(*line(50)).n_estimators_ == 250
    assert boost(learning_rate=0.5).fit(*line()).n_estimators_ < model.n_estimators_ / 2


def test_the_parameters_shape_the_trees():
    def nodes(**settings):
        fitted = boost(n_estimators=4, **settings).fit(*line(1000))._fitted
        return fitted.state.predictor.learner.stacks[0].centre.boosted.nodes

    assert nodes(max_depth=2).depth.max() == 2 < nodes().depth.max()
    assert nodes().depth.max() < nodes(max_depth=None).depth.max()
    for least in (60, 0.06):
        assert nodes(min_samples_leaf=least).size.min() >= 60
    for share, expected in ((0.25, 195), (1.0, 775)):
        assert_allclose((found := nodes(subsample=share)).size[found.roots], expected, atol=50)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_estimators": 0},
        {"learning_rate": 0},
        {"learning_rate": 1.5},
        {"max_depth": "deep"},
        {"max_depth": 0},
        {"min_samples_leaf": "auto"},
        {"subsample": 0.0},
        {"n_iter_no_change": 0},
        {"monotonic_cst": [1]},
    ],
    ids=str,
)
def test_bad_parameters_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        boost(**settings).fit(*line(20))


def test_sparse_rows_give_the_model_of_dense_ones():
    X, y = line(400)
    X[X < 0.4] = 0
    X[:, 1] *= -1
    found, expected = (boost(n_estimators=30).fit(form, y) for form in (sparse.csr_array(X), X))
    assert_equal(predictions(found, X), predictions(expected, X))


@both
def test_a_table_that_is_nearly_all_zeros(rng, make):
    X = sparse.csr_array(rng.random((800, 100)) < 0.05) * 1.0
    y = X[:, :5].sum(axis=1) + rng.normal(0, 0.05, 800)
    model = make(n_estimators=30).fit(X[:500], y[:500])
    assert loss(model, X[500:], y[500:]) < 0.4 * loss_of_a_constant(y[500:])


def test_trees_that_found_no_split_can_be_saved(rng):
    model = boost(n_estimators=3, n_iter_no_change=None).fit(np.ones((30, 1)), rng.random(30))
    (copy := boost()).load_state_dict(model.state_dict())
    assert_equal(predictions(copy, [[1]]), predictions(model, [[1]]))
    assert copy.n_estimators_ == 3


def test_each_output_has_its_own_model():
    X, y = line(400)
    targets = np.column_stack([y, 1e6 * X[:, 1]])
    model = boost(n_estimators=60).fit(X, targets)
    assert model.score(X, targets) > 0.7
    assert model.feature_importances_[:2].min() > 0.1 > model.feature_importances_[2]


@pytest.mark.parametrize("is_large", [False, True])
def test_threads_change_no_bit(monkeypatch, is_large):
    monkeypatch.setattr(rounds, "FEWEST_CELLS", 1)
    if is_large:  # one fold, whose trees grow side by side and each on several threads
        monkeypatch.setattr(_boosting, "Schedule", partial(rounds.Schedule, rows_boosted=1))
        monkeypatch.setattr("torchml._core.trees.grow.CELLS_PER_THREAD", 500)
        monkeypatch.setattr(rounds, "FEWEST_FOR_THREADS", 1)
    X, y = line(1500)
    one, *others = (predictions(boost(n_estimators=15, n_jobs=n).fit(X, y), X) for n in (1, 2, 9))
    assert_equal(others, [one, one])


@both
def test_the_progress_bar_counts_trees(make, capsys):
    make(verbose=1).fit(*line(50))
    assert "tree/s" in capsys.readouterr().err


def test_an_interrupted_fit_stops_its_threads_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(rounds, "FEWEST_CELLS", 1)
    X, y = line(300)
    model, grow, calls = boost(n_jobs=3).fit(X, y), rounds.grow, []
    before = predictions(model, X)

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) >= 100:
            raise KeyboardInterrupt
        return grow(*arguments)

    monkeypatch.setattr(rounds, "grow", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_iter_no_change=None).fit(X, -y)
    assert len(calls) < 110
    assert_equal(predictions(model, X), before)
