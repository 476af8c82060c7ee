"""The default forest on real tables with IDs, beside LightGBM, and on rare claims at level 0.99."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from _peers import LEVELS, lightgbm
from _report import print_header, print_row
from _tables import hold_out

import torchml as ml
from torchml.metrics import coverage, pinball_loss

SEEDS = range(3)
ID_COLUMNS = {
    "wages": ["idcode", "ind_code", "occ_code"],
    "ratings": ["student", "lecturer", "dept"],
}


def with_ids(table, seed):
    X, y, X_new, y_new = hold_out(table, seed, most_rows=None)
    forest = ml.ensemble.RandomForestRegressor(random_state=seed).fit(X, y)
    ours, theirs = forest.predict(X_new, LEVELS), np.sort(lightgbm(X, y, seed)(X_new))
    ratio = pinball_loss(y_new, ours, LEVELS) / pinball_loss(y_new, theirs, LEVELS)
    return ratio, coverage(y_new, *forest.predict_interval(X_new, 0.8))


def with_claims(table, seed, trained, is_weighted):
    X, y, X_new, y_new = hold_out(table, seed, most_rows=None)
    weights, new_weights = (part.pop("Exposure") if is_weighted else None for part in (X, X_new))
    forest = ml.ensemble.RandomForestRegressor(quantile=trained, random_state=seed)
    ours = forest.fit(X, y, weights).predict(X_new, 0.99)
    constant = np.full(len(y_new), np.quantile(y, 0.99, method="inverted_cdf", weights=weights))
    return np.divide(*(pinball_loss(y_new, each, 0.99, new_weights) for each in (ours, constant)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds grouped/ and claims.csv.gz")
    data = parser.parse_args().data
    print_header("Table", "Loss over LightGBM's", "80% interval covers")
    for name, columns in ID_COLUMNS.items():
        table = pd.read_csv(data / "grouped" / f"{name}.csv.gz")
        categories = {*columns, *table.select_dtypes(exclude="number")}
        table = table.astype(dict.fromkeys(categories, "category"))
        ratio, covered = np.mean([with_ids(table, seed) for seed in SEEDS], axis=0)
        print_row(name, f"{ratio:.3f}", f"{covered:.1%}")
    print_header("Exposure is", "Trained at", "Loss at 0.99 over a constant's")
    claims = pd.read_csv(data / "claims.csv.gz")
    for is_weighted in (False, True):
        for trained in (0.5, 0.99):
            ratio = np.mean([with_claims(claims, seed, trained, is_weighted) for seed in SEEDS])
            print_row("the weight" if is_weighted else "a feature", trained, f"{ratio:.3f}")


if __name__ == "__main__":
    main()
