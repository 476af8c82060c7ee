"""Forests follow joblib's configuration."""

import joblib
import pytest
from numpy.testing import assert_equal
from public_models import predictions, small_table

from torchml.ensemble import RandomForestRegressor


def count_threads(n_jobs=None):
    return RandomForestRegressor(n_jobs=n_jobs)._count_threads()


def test_none_defers_to_the_configuration():
    assert count_threads() == joblib.cpu_count()
    with joblib.parallel_config(n_jobs=5):
        assert (count_threads(), count_threads(3)) == (5, 3)
    with joblib.parallel_config(backend="threading", n_jobs=1):
        assert count_threads() == 1


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_worker_of_a_search_takes_one_thread_unless_told(backend):
    def in_worker(n_jobs):
        return RandomForestRegressor(n_jobs=n_jobs)._count_threads()

    jobs = map(joblib.delayed(in_worker), [None, 3])
    assert joblib.Parallel(2, backend=backend)(jobs) == [1, 3]


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky", "multiprocessing"])
def test_every_backend_grows_the_same_forest(backend):
    X, y = small_table()
    model = RandomForestRegressor(n_estimators=4, random_state=0)
    expected = predictions(model.fit(X, y), X)
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert_equal(predictions(model.fit(X, y), X), expected)
