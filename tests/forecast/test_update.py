"""`update` follows drift, and changes nothing else."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from dated_data import EVERY, LINEAR, PLAIN, covered, days
from public_models import predictions
from sklearn.exceptions import NotFittedError

import torchml as ml


def drifting(n_past=600, n_later=2000):
    """After the past, the noise grows fourfold, and the level rises by twice that."""
    X, day, rng = days((n_past + n_later) // 4, 4)
    drift = (np.arange(len(day)) - n_past).clip(0) / n_later
    return X, 20 + 3 * X["x"].to_numpy() + 8 * drift + (1 + 3 * drift) * rng.normal(size=len(day))


def follow(model, X, y, n_batches, **options):
    found = []
    for rows in np.array_split(np.arange(len(y)), n_batches):
        found.append(covered(model, X.iloc[rows], y[rows], **options))
        assert model.update(X.iloc[rows], y[rows]) is model
    return np.concatenate(found).mean()


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize("name", EVERY)
def test_coverage_follows_drift(name, is_dated):
    X, y = drifting()
    X = X if is_dated else X[["x"]]
    model = EVERY[name]().fit(X[:600], y[:600])
    before = predictions(model, X)
    assert covered(model, X[600:], y[600:]).mean() < 0.6
    assert 0.77 < follow(model, X[600:], y[600:], 40) < 0.83
    after = predictions(model, X)
    if is_dated:
        assert all(np.array_equal(before[key][:500], after[key][:500]) for key in before)
    assert np.array_equal(before["levels"], after["levels"]) == (name in PLAIN)
    assert np.array_equal(before["point"], after["point"]) == (name in PLAIN | LINEAR)
    assert (np.diff(after["levels"]) >= 0).all()


@pytest.mark.parametrize(
    ("coverage", "side", "n_batches"),
    [
        (0.5, "both", 20),
        (0.95, "both", 20),
        (0.9, "upper", 20),
        (0.9, "lower", 20),
        (0.8, "both", 800),
    ],
)
def test_any_interval_and_any_batch_follow(coverage, side, n_batches):
    X, y = drifting(n_later=1600)
    model = EVERY["ridge"]().fit(X[:600], y[:600])
    found = follow(model, X[600:], y[600:], n_batches, coverage=coverage, side=side)
    assert abs(found - coverage) < 0.035


@pytest.mark.parametrize("name", ["tree", "plain tree", "ridge", "conformal"])
def test_one_ordinary_row_changes_little(name):
    X, y = drifting(2000, 4)
    model = EVERY[name]().fit(X[["x"]], y)
    before = np.array(model.predict_interval(X[["x"]], 0.9))
    after = np.array(model.update(X[["x"]][:1], y[:1]).predict_interval(X[["x"]], 0.9))
    assert 0 < np.abs(after - before).mean() < 0.1


def test_a_shift_is_followed_and_then_forgotten():
    X, _, rng = days(1000, 4)
    y = rng.normal(size=4000)
    y[800:1200] += 100
    model = EVERY["tree"]().fit(X[:800], y[:800])
    follow(model, X[800:3600], y[800:3600], 35)
    low, high = model.predict_interval(X[3600:], 0.8)
    assert 2 < (high - low).mean() < 3.3
    assert abs(model.predict(X[3600:]).mean()) < 0.4


def test_targets_may_turn_negative():
    X, y = drifting()
    model = EVERY["forest"]().fit(X[:600], y[:600])
    assert follow(model, X[600:], y[600:] - 40, 40) > 0.7


@pytest.mark.parametrize("name", ["forest", "booster", "tree", "ridge", "conformal"])
def test_updates_are_saved_and_the_file_does_not_grow(name, tmp_path):
    X, y = drifting()
    model, path, sizes = EVERY[name]().fit(X[:600], y[:600]), tmp_path / "model.pt", []
    for n_batches in (1, 30):
        follow(model, X[600:], y[600:], n_batches)
        model.save(path)
        sizes.append(path.stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 200
    fresh = EVERY[name]()
    fresh.load_state_dict(model.state_dict())
    copies = [ml.load(path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model), fresh]
    for each in (model, *copies):
        each.update(X[-50:], y[-50:])
    for each in copies:
        np.testing.assert_equal(predictions(each, X[::20]), predictions(model, X[::20]))


def test_a_failed_update_changes_nothing_and_a_fit_starts_anew():
    X, y = drifting()
    model = EVERY["tree"]()
    with pytest.raises(NotFittedError):
        model.update(X, y)
    before = predictions(model.fit(X[:600], y[:600]), X)
    for rows, targets, message in [
        (X[600:], np.append(y[601:], np.nan), "y"),
        (X[600:], y[601:], "y"),
        (X[600:], np.column_stack([y[600:]] * 2), "y"),
        (X[["x"]], y, "day"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.update(rows, targets)
    model.update(X[:0], y[:0]).update(X[:600], y[:600] + 99)
    np.testing.assert_equal(predictions(model, X), before)
    np.testing.assert_equal(predictions(model.update(X, y).fit(X[:600], y[:600]), X), before)
    batch = LINEAR["ridge"]().fit(torch.rand(2, 9, 3), torch.rand(2, 9))
    with pytest.raises(ValueError, match="batch of tasks"):
        batch.update(torch.rand(2, 9, 3), torch.rand(2, 9))


def test_threads_see_whole_updates_and_lose_none():
    X, y = drifting()
    model = EVERY["tree"]().fit(X[:600], y[:600])
    alone, row, states = copy.deepcopy(model), X[-1:], set()
    for _ in range(41):
        states.add(np.array(alone.predict_interval(row)).tobytes())
        last = alone.predict_interval(row)
        alone.update(X[-30:], y[-30:])

    def work(_):
        model.update(X[-30:], y[-30:])
        return np.array(model.predict_interval(row)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(40))) <= states
    np.testing.assert_equal(model.predict_interval(row), last)


def test_outputs_keep_their_dependence_without_a_time():
    rng = np.random.default_rng(0)
    X, noise = rng.random((500, 1)), rng.normal(size=(500, 1))
    y = noise * [1, -5] + rng.normal(0, 0.1, (500, 2))
    model = LINEAR["ridge"]().fit(X, y).update(X[:3], y[:3])
    draws = model.sample(X[:1], 2000, 0)[0]
    assert np.corrcoef(draws)[0, 1] < -0.9
    np.testing.assert_allclose(draws.std(axis=1), [1, 5], rtol=0.15)
