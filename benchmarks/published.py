"""`AutoQuantileForest` on tasks for which papers give a figure."""

import argparse
from pathlib import Path

import numpy as np
from _tables import hold_out, read_tables

import torchml as ml

LEVELS = np.arange(1, 100) / 100
# Brophy and Lowd (2022), with 90% of the rows for training.
CRPS = {
    "concrete": 1.948,
    "energy": 0.155,
    "kin8nm": 0.060,
    "power": 1.528,
    "protein": 1.692,
    "yacht": 0.300,
}
# Romano, Patterson and Candès (2019): a 90% interval, with y over its mean absolute value.
COMMUNITY_LENGTH = 1.355


def crps(table, seed):
    X, y, X_new, y_new = hold_out(table, seed, most_rows=None, share=0.1)
    model = ml.ensemble.AutoQuantileForest(random_state=seed).fit(X, y)
    return ml.metrics.crps(y_new, model.predict(X_new, LEVELS), LEVELS)


def interval(table, seed):
    X, y, X_new, y_new = hold_out(table, seed, most_rows=None, share=0.2)
    model = ml.ensemble.AutoQuantileForest(random_state=seed).fit(X, y)
    ends = model.predict_interval(X_new, 0.9)
    return np.mean(ends[1] - ends[0]) / np.abs(y).mean(), ml.metrics.coverage(y_new, *ends)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of *.csv.gz files")
    tables = dict(read_tables(parser.parse_args().tables, [*CRPS, "community"]))
    print("| Task | Splits | torchml | Published |\n|---|---|---|---|")
    length, covered = np.mean([interval(tables["community"], seed) for seed in range(5)], axis=0)
    print(f"| community, length | 5 | {length:.3f}, covering {covered:.1%} | {COMMUNITY_LENGTH} |")
    for name, published in CRPS.items():
        splits = 5 if len(tables[name]) < 2000 else 2
        score = np.mean([crps(tables[name], seed) for seed in range(splits)])
        print(f"| {name}, CRPS | {splits} | {score:.3f} | {published:.3f} |", flush=True)


if __name__ == "__main__":
    main()
