"""Held-out loss and coverage of the ensembles, beside other libraries' forests and boosters."""

import argparse
import json
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from _peers import LEVELS, PEERS
from _report import print_header, print_row
from _tables import UNSEEN_TABLES, geometric_mean, hold_out, read_r_tables, read_tables

import torchml as ml

NAMES = (
    "RandomForestRegressor",
    "ExtraTreesRegressor",
    "GradientBoostingRegressor",
    "AutoQuantileForest",
)


def ours(name, X, y, seed):
    return getattr(ml.ensemble, name)(random_state=seed).fit(X, y)


OURS = {name: (pd.DataFrame, partial(ours, name)) for name in NAMES}


def measure(table, seed, prepare, fit):
    """Return the loss, the coverage of the 80% interval, and the seconds to fit."""
    X, y, X_new, y_new = hold_out(prepare(table), seed)
    start = perf_counter()
    model = fit(X, y, seed)
    seconds = perf_counter() - start
    if isinstance(model, ml.Model):
        quantiles, (low, high) = model.predict(X_new, LEVELS), model.predict_interval(X_new, 0.8)
    else:
        quantiles = np.sort(model(X_new))
        low, high = quantiles[:, LEVELS.index(0.1)], quantiles[:, LEVELS.index(0.9)]
    loss = ml.metrics.pinball_loss(y_new, quantiles, LEVELS)
    return float(loss), float(ml.metrics.coverage(y_new, low, high)), seconds


def compare(tables, seeds, kept, keep):
    """Print each table's results, and return (contestants, 3, tables), averaged over the seeds."""
    results = []
    print_header("Table", "Best peer", *OURS)
    for name, table in tables:
        runs = []
        for seed in seeds:
            own = kept.setdefault(f"{name}, seed {seed}", {})
            own |= {peer: measure(table, seed, *PEERS[peer]) for peer in PEERS if peer not in own}
            keep()
            runs.append([*map(own.get, PEERS), *(measure(table, seed, *c) for c in OURS.values())])
        found = np.mean(runs, axis=0)
        best = found[: len(PEERS), 0].argmin()
        found[:, 0] /= found[best, 0]
        results.append(found)
        cells = [f"{loss:.3f}, {covered:.1%}" for loss, covered, _ in found[len(PEERS) :]]
        print_row(name, list(PEERS)[best], *cells)
    return np.transpose(results, (1, 2, 0))


def summarise(results):
    titles = "Median", "Geometric mean", "Worst", "Over ChimeraBoost's", "Median coverage"
    print_header("Model", *titles, "Fit, all tables")
    strongest = results[list(PEERS).index("ChimeraBoost"), 0]
    for name, (loss, covered, seconds) in zip(PEERS | OURS, results, strict=True):
        ratios = np.median(loss), geometric_mean(loss), loss.max(), geometric_mean(loss / strongest)
        cells = [f"{ratio:.3f}" for ratio in ratios]
        print_row(name, *cells, f"{np.median(covered):.1%}", f"{seconds.sum():.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="?", help="a folder of *.csv.gz files")
    parser.add_argument("--only", nargs="*", help="names of tables")
    parser.add_argument("--seeds", type=int, default=1, help="how many splits of each table")
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' results")
    arguments = parser.parse_args()
    path, only = arguments.peers, arguments.only
    kept = json.loads(path.read_text(encoding="utf-8")) if path and path.exists() else {}

    def keep():
        if path:
            path.write_text(json.dumps(kept, indent=1), encoding="utf-8")

    sets = {"Tables that no default was chosen on": list(read_r_tables(UNSEEN_TABLES, only))}
    if arguments.tables:
        sets[f"Tables in {arguments.tables.name}/"] = list(read_tables(arguments.tables, only))
    for title, tables in sets.items():
        if tables:
            print(f"\n{title}: loss over the best peer's, and coverage of the 80% interval.")
            summarise(compare(tables, range(arguments.seeds), kept, keep))


if __name__ == "__main__":
    main()
