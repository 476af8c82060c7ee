"""Fits on a `LocalCluster` of two workers, beside the same model on one sample of the rows.

Usage: python benchmarks/cluster.py [--only PATTERN] [--scale 0.1] [--json FILE]
"""

import os
from threading import Timer
from time import perf_counter
from typing import Any

import dask.array as da
import numpy as np
from _peers import LEVELS
from _report import command_line, duration, print_header, print_row, write_json
from _synthetic import scaled
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from sklearn.base import clone

import torchml as ml

N_ROWS, N_COLUMNS, CHUNK_ROWS, NEW_ROWS = 5_000_000, 10, 100_000, 50_000
# Each model, and the size of the one sample that it is compared with.
MODELS = {
    "forest": (ml.ensemble.RandomForestRegressor(random_state=0), 100_000),
    "booster": (ml.ensemble.GradientBoostingRegressor(n_estimators=200, random_state=0), 500_000),
    "Ridge": (ml.linear_model.Ridge(fit_intercept=True), 100_000),
}


def targets(X: Any, noise: Any) -> Any:
    """A broad slope, and on it ripples that a small sample blurs."""
    ripples = np.sin(40 * X[:, 0]) + np.sin(60 * X[:, 1]) * (X[:, 0] + 2 * X[:, 2])
    return 5 * X[:, 3] + ripples + (0.2 + 0.4 * X[:, 4]) * noise


class PeakData(WorkerPlugin):
    """Notes the most bytes of results, such as partitions and samples, that a worker has held."""

    def setup(self, worker: Worker) -> None:
        self.worker, worker.peak_data = worker, 0

    def transition(self, *_: Any, **__: Any) -> None:
        self.worker.peak_data = max(self.worker.peak_data, self.worker.state.nbytes)


def fit(client: Client, model: Any, X: Any, y: Any) -> tuple[Any, float, int]:
    """Return the fitted model, the seconds, and the most bytes of data on any worker."""
    client.register_plugin(PeakData(), name="peak")
    start, model = perf_counter(), clone(model).fit(X, y)
    seconds = perf_counter() - start
    return model, seconds, max(client.run(lambda dask_worker: dask_worker.peak_data).values())


def fit_losing_a_worker(client: Client, model: Any, X: Any, y: Any, delay: float) -> Any:
    address, pid = next(iter(client.run(os.getpid).items()))
    (timer := Timer(delay, os.kill, (pid, 9))).start()
    model = clone(model).fit(X, y)
    assert not timer.is_alive(), "the fit ended before the worker was lost"
    client.wait_for_workers(2)
    assert address not in client.nthreads()
    return model


def measure(client: Client, model: Any, n_rows: int, n_sampled: int) -> dict[str, Any]:
    lazy, random = da.random.default_rng(0), np.random.default_rng(1)
    X = lazy.random((n_rows, N_COLUMNS), chunks=(CHUNK_ROWS, N_COLUMNS))
    y = targets(X, lazy.standard_normal(n_rows, chunks=CHUNK_ROWS))
    X_new = random.random((NEW_ROWS, N_COLUMNS))
    y_new = targets(X_new, random.normal(size=NEW_ROWS))
    whole, seconds, peak = fit(client, model, X, y)
    found = whole.predict(X_new, LEVELS)
    covered = ml.metrics.coverage(y_new, *whole.predict_interval(X_new, 0.8))
    again = fit_losing_a_worker(client, model, X, y, seconds / 4).predict(X_new, LEVELS)
    sample, start = da.compute(X[:n_sampled], y[:n_sampled]), perf_counter()
    of_sample = clone(model).fit(*sample)
    return {
        "seconds": (seconds, perf_counter() - start),
        "losses": [
            ml.metrics.pinball_loss(y_new, own, LEVELS)
            for own in (found, of_sample.predict(X_new, LEVELS))
        ],
        "coverage": covered,
        "held": peak / X.nbytes,
        "same": bool(np.array_equal(found, again)),
    }


def main() -> None:
    arguments, records = command_line(__doc__, tables=False), []
    titles = "Fit", "Fit of one sample", "Loss", "Loss of one sample", "80% interval covers"
    print_header("Model", *titles, "Most data on a worker, of X", "Same after a lost worker")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        for name, (model, n_sampled) in MODELS.items():
            if arguments.only.search(name):
                found = measure(client, model, scaled(N_ROWS, arguments.scale), n_sampled)
                records.append({"name": name, **found})
                cells = *map(duration, found["seconds"]), *(f"{x:.4f}" for x in found["losses"])
                shares = f"{found['coverage']:.1%}", f"{found['held']:.0%}"
                print_row(name, *cells, *shares, "yes" if found["same"] else "no")
    write_json(arguments.json, records)


if __name__ == "__main__":
    main()
