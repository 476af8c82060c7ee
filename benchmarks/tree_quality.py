"""The default tree on real tables: coverage on new rows, and what text columns do to its loss."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from _tables import as_integers, geometric_mean, hold_out, read_tables, text_columns, with_calendar

import torchml as ml

SEEDS = range(4)
INTERVALS = [(0.8, "both"), (0.9, "both"), (0.9, "upper"), (0.99, "both"), (0.99, "upper")]


def measure(table):
    """Return the default tree's held-out loss, then the coverage of each interval."""
    runs = []
    for seed in SEEDS:
        X, y, X_new, y_new = hold_out(table, seed, most_rows=None)
        tree = ml.tree.DecisionTreeRegressor().fit(X, y)
        covered = [ml.metrics.coverage(y_new, *tree.predict_interval(X_new, *i)) for i in INTERVALS]
        runs.append([ml.metrics.pinball_loss(y_new, tree.predict(X_new), 0.5), *covered])
    return np.mean(runs, axis=0)


def with_random_ids(table):
    ids = np.random.default_rng(0).integers(1000, size=len(table))
    return pd.concat([pd.Series([f"id{i}" for i in ids], name="id"), table], axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of *.csv.gz files")
    heads = [f"{coverage:.0%} {side}" for coverage, side in INTERVALS]
    print("| Table | Rows |", " | ".join(heads), "| Loss over integer codes | Loss with IDs |")
    print("|---" * (len(heads) + 4) + "|")
    numeric, over_codes, with_ids = [], [], []
    for name, table in read_tables(parser.parse_args().tables):
        loss, *covered = measure(table)
        with_ids.append(measure(with_random_ids(table))[0] / loss)
        if text_columns(table):
            over_codes.append(loss / measure(as_integers(with_calendar(table)))[0])
        else:
            numeric.append(covered)
        ratio = f"{over_codes[-1]:.3f}" if text_columns(table) else ""
        cells = " | ".join(f"{share:.1%}" for share in covered)
        print(f"| {name} | {len(table):,} | {cells} | {ratio} | {with_ids[-1]:.3f} |", flush=True)
    medians = " | ".join(f"{share:.1%}" for share in np.median(numeric, axis=0))
    print(f"| Median of numeric tables | | {medians} | | |")
    means = f"{geometric_mean(over_codes):.3f} | {geometric_mean(with_ids):.3f}"
    print("| Geometric mean |" + " |" * (len(heads) + 1), means, "|")


if __name__ == "__main__":
    main()
