"""Fits on worker processes, which may be small or be lost."""

import os

import dask
import dask.array as da
import joblib
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from torchml._core.boosting.centre import CentreFitter
from torchml._core.trees.bagging import Bagging
from torchml.ensemble import GradientBoostingRegressor, RandomForestRegressor
from torchml.linear_model import Ridge

MEMORY_LIMIT = 1_200_000_000


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def losing_a_worker(client, tmp_path):
    """End the first worker that has finished three tasks, along with all that it holds."""
    marker = tmp_path / "lost"

    class Crash(WorkerPlugin):
        finished = 0

        def transition(self, _key, start, finish, **_):
            self.finished += (start, finish) == ("executing", "memory")
            if self.finished == 3:
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    client.wait_for_workers(2, timeout=120)
    client.register_plugin(Crash(), name="crash")
    yield
    client.wait_for_workers(2, timeout=120)
    client.unregister_worker_plugin("crash")
    assert marker.exists()


@pytest.fixture
def data(rng):
    X = rng.normal(size=(3000, 4))
    X.flags.writeable = False
    return X, X[:, 0] + rng.normal(size=3000)


def forest(**options):
    return RandomForestRegressor(n_estimators=16, random_state=0, **options)


def booster():
    return GradientBoostingRegressor(n_estimators=30, random_state=0)


def assert_same_fit(found, expected):
    found, expected = found.state_dict(), expected.state_dict()
    assert found.keys() == expected.keys()
    for name in expected:
        assert_array_equal(found[name], expected[name])


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("n_jobs", [None, 1])
def test_trees_grow_on_the_workers_from_data_sent_once(data, n_jobs, monkeypatch):
    expected, sent = forest().fit(*data), []
    monkeypatch.setattr(Bagging, "_grow_tree", lambda *_: pytest.fail("grown on the client"))
    monkeypatch.setattr(Bagging, "__getstate__", lambda self: sent.append(1) or vars(self), False)
    with joblib.parallel_config(backend="dask"):
        assert_same_fit(forest(n_jobs=n_jobs).fit(*data), expected)
    assert len(sent) == 1


@pytest.mark.usefixtures("client")
def test_forests_within_a_parallel_search_do_not_wait_on_each_other(data):
    expected = cross_val_score(forest(), *data, cv=3)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(cross_val_score(forest(), *data, cv=3, n_jobs=-1), expected)


def test_data_larger_than_a_worker_completes(client):
    workers = set(client.nthreads())
    X = da.random.default_rng(0).random((4_000_000, 40), chunks=(50_000, 40))
    y = 3 * X[:, 0] + 1
    assert X.nbytes > MEMORY_LIMIT
    ridge = Ridge(alpha=0, fit_intercept=True).fit(X, y)
    assert_allclose(ridge.weight, [1, 3] + [0] * 39, atol=1e-9)
    assert abs(ridge.predict(X) - y).max().compute() < 1e-9
    model = RandomForestRegressor(n_estimators=2, max_depth=6, max_features=None).fit(X, y)
    assert len(model._fitted.state.forest.y) == pytest.approx(200_000, rel=0.02)
    assert abs(model.predict(X) - y)[::400_000].mean().compute() < 0.05
    assert set(client.nthreads()) == workers


@pytest.mark.usefixtures("losing_a_worker")
def test_a_worker_lost_while_trees_grow_changes_nothing(data):
    expected = forest().fit(*data)
    with joblib.parallel_config(backend="dask"):
        assert_same_fit(forest().fit(*data), expected)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("make", [forest, booster])
def test_samples_grow_on_the_workers_and_outlast_one_of_them(data, make, request, monkeypatch):
    X, y = (da.from_array(values, 250) for values in data)
    with dask.config.set(scheduler="synchronous"):
        expected = make().fit(X, y)
    monkeypatch.setattr(Bagging, "_grow_tree", Bagging._grow_tree if make is booster else None)
    monkeypatch.setattr(CentreFitter, "_boost", None)
    request.getfixturevalue("losing_a_worker")
    assert_same_fit(make().fit(X, y), expected)


@pytest.mark.usefixtures("losing_a_worker")
@pytest.mark.parametrize("make", [Ridge, forest])
def test_a_worker_lost_while_partitions_are_read_changes_nothing(data, make):
    X, y = (da.from_array(values, 250) for values in data)
    assert_same_fit(make().fit(X, y), make().fit(X, y))
