"""Models under threads, short of memory, and fitted over and over."""

import gc
import json
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from public_models import MODELS, further_answers, predictions

every_model = pytest.mark.parametrize("name", MODELS)
N_THREADS = 4
STEPS = 9


def table(n_rows, n_columns=4):
    random = np.random.default_rng(0)
    X = random.random((n_rows, n_columns))
    return X, X[:, 0] + random.random(n_rows)


@every_model
def test_threads_predict_from_one_model_at_once(name):
    X, y = table(400)
    start = threading.Barrier(N_THREADS, timeout=60)

    def ask(model, thread):
        # More coverages than a model remembers, so that its caches turn over.
        intervals = [model.predict_interval(X, 0.5 + (thread + i) / 50) for i in range(8)]
        return intervals, predictions(model, X[thread:]), further_answers(model, X[thread:])

    def ask_together(thread):
        start.wait()
        return ask(shared, thread)

    alone, shared = MODELS[name]().fit(X, y), MODELS[name]()
    shared.load_state_dict(alone.state_dict())  # leaves all that is lazy to the threads
    with ThreadPoolExecutor(N_THREADS) as pool:
        found = list(pool.map(ask_together, range(N_THREADS)))
    assert_equal(found, [ask(alone, thread) for thread in range(N_THREADS)])


@every_model
def test_repeated_fits_keep_nothing(name):
    model, (X, y) = MODELS[name](), table(2000)

    def memory_after_fits(count):
        for _ in range(count):
            predictions(model.fit(X, y), X[:5])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after_fits(1)
    tracemalloc.start()
    try:
        before, after = memory_after_fits(1), memory_after_fits(4)
    finally:
        tracemalloc.stop()
    assert after - before < 4 * y.nbytes
    data = weakref.ref(X)
    X = None
    assert data() is None


def fit_with_ever_more_memory(name):
    """Raise a limit on the address space step by step; return how many fits failed."""
    import resource

    (X, y), larger = table(50), table(700, 500) if name.startswith("Ridge") else table(80_000)
    model = MODELS[name]().fit(X, y)
    before, limits = predictions(model, X), resource.getrlimit(resource.RLIMIT_AS)
    for failures in range(STEPS):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + int(2**20 * 1.5**failures), limits[1]))
        try:
            model.fit(*larger)
            return failures
        except MemoryError:
            pass
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
        assert_equal(predictions(model, X), before)
    return STEPS


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_running_out_of_memory_leaves_the_model_as_it_was(monkeypatch):
    if "libasan" in Path("/proc/self/maps").read_text():
        pytest.skip("AddressSanitizer reserves its address space in advance")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(2**18))  # arrays go back to the system
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    child = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=600)
    assert child.returncode == 0, child.stderr
    failures = json.loads(child.stdout)
    assert all(failures.values()), failures


if __name__ == "__main__":
    MODELS["RidgeCV"]().fit(*table(700, 500))  # OpenBLAS exits if it cannot claim its buffers
    # NumPy crashes if it cannot get a ufunc's small buffers, so leave holes in the heap for them.
    between_holes = [bytearray(200_000) for _ in range(400)][::2]
    # The hungriest goes last, or the others would live on the heap that it left.
    order = sorted(MODELS, key=lambda name: (name == "AutoQuantileForest", "Boost" in name))
    print(json.dumps({name: fit_with_ever_more_memory(name) for name in order}))
