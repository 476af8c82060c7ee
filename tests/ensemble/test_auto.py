import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from public_models import check_sound, predictions, small_table
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import torchml as ml

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def auto(n_estimators=5, n_jobs=1, **params):
    return ml.ensemble.AutoQuantileForest(
        n_estimators=n_estimators, n_jobs=n_jobs, random_state=0, **params
    )


def smooth(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 5))
    return X, X @ [4, -3, 2, 1, 0] + np.sin(4 * X[:, 0]) + random.normal(0, 0.05 + X[:, 1] / 5)


@pytest.fixture(scope="module")
def model():
    return auto(20).fit(*smooth(500))


def test_scikit_learns_checks():
    resampled = {
        f"check_sample_weight_equivalence_on_{kind}_data": "rows are resampled"
        for kind in ("dense", "sparse")
    }
    check_estimator(auto(2), expected_failed_checks=resampled, on_skip=None)


def test_shapes_and_the_order_of_levels(model):
    X, _ = smooth(7, seed=1)
    rising = model.predict(X, [0.1, 0.5, 0.9])
    assert rising.shape == (7, 3)
    assert_array_equal(model.predict(X), rising[:, 1])
    assert_array_equal(model.predict(X, 0.9), rising[:, 2])
    assert_array_equal(model.predict(X, [0.9, 0.1, 0.9]), rising[:, [2, 0, 2]])
    assert (model.predict_interval(X, side="upper")[0] == -np.inf).all()


def test_predict_gives_the_trained_level():
    X, y = smooth(60)
    model = auto(quantile=0.8).fit(X, y)
    assert_array_equal(model.predict(X), model.predict(X, 0.8))


def test_quantiles_never_cross_and_intervals_nest(model):
    X, _ = smooth(200, seed=1)
    assert (np.diff(model.predict(3 * X - 1, np.arange(1, 100) / 100)) >= 0).all()
    low, high = zip(*(model.predict_interval(X, c) for c in (0.2, 0.8, 0.99)), strict=True)
    assert (np.diff([*low[::-1], *high], axis=0) >= 0).all()


def test_tensors_give_tensors():
    X, y = (torch.tensor(array, dtype=torch.float32) for array in smooth(60))
    found = auto().fit(X, y)(X)
    assert found.dtype == torch.float32
    assert_array_equal(found, auto().fit(X.numpy(), y.numpy()).predict(X.numpy()).astype("f4"))


def test_frames_are_matched_by_name():
    X, y = small_table()
    model = auto().fit(X, y)
    assert_equal(check_sound(model, X[X.columns[::-1]]), predictions(model, X))
    assert model.feature_importances_.shape == (3,)
    check_sound(model, X.assign(kind="unseen", size=np.nan))


def test_sparse_rows_predict_as_dense_ones():
    X, y = smooth(100)
    X[X < 0.4] = 0
    model = auto().fit(sparse.csc_array(X), y)
    assert_equal(predictions(model, sparse.coo_array(X)), predictions(model, X))
    assert model.score(X, y) > 0.6


def test_rows_without_weight_are_dropped_and_its_scale_is_nothing(rng):
    X, y = smooth(90)
    weights = rng.integers(0, 3, 90)
    kept = weights > 0
    expected = predictions(auto().fit(X[kept], y[kept], weights[kept]), X)
    assert_equal(predictions(auto().fit(X, np.where(kept, y, 1e9), weights / 1024), X), expected)


def test_heavy_rows_decide(rng):
    X, is_heavy = rng.random((200, 2)), np.arange(200) % 4 == 0
    model = auto(10).fit(X, 10.0 * is_heavy, np.where(is_heavy, 300, 1))
    assert np.median(model.predict(rng.random((50, 2)))) == pytest.approx(10, abs=0.5)


def test_each_output_has_its_own_model():
    X, y = smooth(150)
    both = np.column_stack([y, -1e6 * y])
    model = auto().fit(X, both)
    assert check_sound(model, X)["levels"].shape == (150, 2, 4)
    assert model.score(X, both) > 0.7


def test_threads_and_batches_change_no_bit(model):
    X, _ = smooth(3000, seed=1)
    expected = predictions(model, X)
    assert_equal(predictions(auto(20, n_jobs=3).fit(*smooth(500)), X), expected)
    for rows in (slice(1), slice(5, None, 7)):
        assert_equal(predictions(model, X[rows]), {k: v[rows] for k, v in expected.items()})


def test_every_way_of_saving_keeps_every_bit(model, tmp_path):
    X, _ = smooth(20, seed=1)
    model.save(tmp_path / "model.pt")
    fresh = auto()
    fresh.load_state_dict(model.state_dict())
    for copy in (fresh, ml.load(tmp_path / "model.pt"), pickle.loads(pickle.dumps(model))):
        assert_equal(predictions(copy, X), predictions(model, X))
        assert_array_equal(copy.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 6])
def test_too_few_rows_promise_nothing(n_rows):
    X, y = smooth(n_rows)
    model = auto().fit(X, y)
    check_sound(model, X)
    assert_array_equal(model.predict_interval(X[:1], 0.9), [[-np.inf], [np.inf]])


def test_a_constant_target_is_predicted_exactly():
    X, _ = smooth(50)
    model = auto().fit(X, np.full(50, 0.1))
    assert all((values == 0.1).all() for values in predictions(model, X).values())
    assert not model.feature_importances_.any()


def test_constant_features_give_the_quantiles_of_the_targets(rng):
    model = auto(20).fit(np.ones((400, 2)), y := rng.random(400))
    levels = [0.1, 0.5, 0.9]
    assert_allclose(model.predict([[1, 1]], levels)[0], np.quantile(y, levels), atol=0.04)


def few_valued(n_rows, seed):
    X, y = smooth(n_rows, seed)
    return X[:, :2].round(), y


def tied(n_rows, seed):
    X, y = smooth(n_rows, seed)
    return X, (y / 2).round()


@pytest.mark.parametrize(
    ("draw", "copies", "most"),
    [(smooth, 1, 0.88), (smooth, 3, 0.88), (few_valued, 1, 0.88), (tied, 1, 0.98)],
)
def test_intervals_cover_new_rows(draw, copies, most):
    X, y = draw(500, 0)
    model = auto(15).fit(X.repeat(copies, axis=0), y.repeat(copies))
    X, y = draw(3000, 1)
    # With 500 rows to calibrate on, coverage varies by about 0.025 from table to table.
    for side in ("both", "upper"):
        assert 0.73 < ml.metrics.coverage(y, *model.predict_interval(X, 0.8, side)) < most


def test_it_beats_a_plain_forest_on_a_smooth_function(model):
    forest = ml.ensemble.RandomForestRegressor(n_estimators=20, random_state=0).fit(*smooth(500))
    (X, y), levels = smooth(2000, seed=1), [0.1, 0.5, 0.9]
    ours, plain = (
        ml.metrics.pinball_loss(y, m.predict(X, levels), levels) for m in (model, forest)
    )
    assert ours < 0.75 * plain
    assert model.feature_importances_.argmin() == 4
