"""The boosted models on large tables: loss, time, file size, one row, and growth with the rows."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from _peers import LEVELS, PEERS
from _report import duration, print_header, print_row
from _tables import LARGE_TABLES, hold_out, read_r_tables
from _timing import best_time
from scaling import resident_bytes

import torchml as ml

HELD_OUT_ROWS = 20_000
SIZES = (300_000, 1_000_000, 3_000_000)
Booster = ml.ensemble.GradientBoostingRegressor
FEW_ROUNDS = {"n_estimators": 20, "learning_rate": 0.5, "random_state": 0}
OURS = {
    "GradientBoostingRegressor": Booster(random_state=0),
    "The same, 20 rounds at 0.5": Booster(**FEW_ROUNDS),
    "Those with time=None": Booster(**FEW_ROUNDS, time=None),
    "AutoQuantileForest": ml.ensemble.AutoQuantileForest(random_state=0),
}


def fit_ours(model):
    def fit(X, y, _):
        model.fit(X, y)
        return lambda X: model.predict(X, LEVELS)

    return fit


def measure(table, fit):
    """Return the loss, the seconds to fit, and those to predict one row of a frame."""
    X, y, X_new, y_new = hold_out(table, 0, None, HELD_OUT_ROWS / len(table))
    start = perf_counter()
    predict = fit(X, y, 0)
    seconds, row = perf_counter() - start, X_new[:1]
    loss = ml.metrics.pinball_loss(y_new, np.sort(predict(X_new)), LEVELS)
    return loss, seconds, best_time(lambda: predict(row))


def megabytes(model):
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.pt")
        return path.stat().st_size / 1e6


def compare(name, table, peers):
    print(f"\n{name}, {len(table) - HELD_OUT_ROWS:,} rows; in brackets, over LightGBM's:")
    print_header("Model", "Loss", "Fit", "One row", "File")
    results = []

    def report(label, found, size=""):
        results.append(found)
        cells = f"{found[0]:.3f}", duration(found[1]), duration(found[2])
        ratios = np.divide(found, results[0])
        print_row(label, *(f"{c} ({r:.3f})" for c, r in zip(cells, ratios, strict=True)), size)

    for peer in peers:
        prepare, fit = PEERS[peer]
        report(peer, measure(prepare(table), fit))
    for label, model in OURS.items():
        report(label, measure(table, fit_ours(model)), f"{megabytes(model):.1f} MB")


def fit_synthetic(n_rows):
    """Return the seconds, and the megabytes that the fit adds to the peak of a fresh process."""
    random = np.random.default_rng(0)
    X = random.random((n_rows, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    y += (0.5 + X[:, 4]) * random.normal(size=n_rows)
    model = Booster(n_estimators=200, n_iter_no_change=None, random_state=0)
    before, start = resident_bytes("VmRSS"), perf_counter()
    model.fit(X, y)
    seconds = perf_counter() - start
    return seconds, (resident_bytes("VmHWM") - before) / 1e6


def scaling():
    print("\n200 rounds on 10 columns; in brackets, over what n log n allows from the first row:")
    print_header("Rows", "Fit", "Memory")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = np.array(list(pool.map(fit_synthetic, SIZES)))
    per_unit = found / (SIZES * np.log(SIZES))[:, None]
    for n_rows, (seconds, memory), ratios in zip(SIZES, found, per_unit / per_unit[0], strict=True):
        cells = f"{duration(seconds)} ({ratios[0]:.2f})", f"{memory:.0f} MB ({ratios[1]:.2f})"
        print_row(f"{n_rows:,}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", help='names of tables, or "scaling"')
    parser.add_argument("--chimeraboost", action="store_true", help="add it: minutes a table")
    arguments = parser.parse_args()
    for name, table in read_r_tables(LARGE_TABLES, arguments.only):
        compare(name, table, ["LightGBM", *["ChimeraBoost"] * arguments.chimeraboost])
    if not arguments.only or "scaling" in arguments.only:
        scaling()


if __name__ == "__main__":
    main()
