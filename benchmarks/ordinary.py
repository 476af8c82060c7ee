"""The default tree, forest, booster and AutoQuantileForest on simulated everyday tables.

A model fails a table if its loss at 0.5, 0.9 or 0.99 is over 5% above a constant's, or if its 80%
interval covers under 74% (or over 87% of untied targets) by more than three standard errors.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from _ordinary_tables import KINDS, ids, log_uniform, reordered, repeats, wild_targets
from _report import print_header, print_row

import torchml as ml
from torchml.metrics import coverage, pinball_loss

LEVELS = (0.5, 0.9, 0.99)
MODELS = {
    "tree": ml.tree.DecisionTreeRegressor,
    "forest": partial(ml.ensemble.RandomForestRegressor, random_state=0),
    "booster": partial(ml.ensemble.GradientBoostingRegressor, random_state=0),
    "auto": partial(ml.ensemble.AutoQuantileForest, random_state=0),
}
SWEEPS = {
    "Rows for each ID": (partial(ids, effect=5), "rows_each", [1, 2, 3, 4, 6, 10, 20, 50, 200]),
    "Share of repeats": (repeats, "share", [0, 0.02, 0.1, 0.3, 0.35, 0.5, 0.7, 0.9, 0.98]),
    "Size of outliers": (wild_targets, "size", [0, 3, 10, 30, 100, 1e3, 1e4, 1e6, 1e9]),
}


def measure(make, table, trained):
    """Return the losses over a constant's and over the truth's, and the 80% interval's coverage."""
    n, X_new, y_new = table.n, table.X[table.n :], table.y[table.n :]
    model = make(quantile=trained).fit(table.X[:n], table.y[:n], **table.fit_options)
    found = {"coverage": coverage(y_new, *model.predict_interval(X_new, 0.8))}
    # A model that is trained at a far level is judged there alone.
    for level in LEVELS if trained == 0.5 else [trained]:
        loss = pinball_loss(y_new, model.predict(X_new, level), level)
        constant = np.full(len(y_new), np.quantile(table.y[:n], level))
        found[f"constant {level}"] = loss / pinball_loss(y_new, constant, level)
        found[f"truth {level}"] = loss / pinball_loss(y_new, table.truth(level)[n:], level)
    return found


def draw_results(seeds, models, kinds):
    for seed in seeds:
        rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
        if kinds and kind.__name__ not in kinds:
            continue
        table = reordered(kind(rng, round(log_uniform(rng, 2000, 10_000))), rng)
        trained = float(rng.choice([0.5, 0.5, 0.9, 0.99]))
        error = 3 * np.sqrt(0.8 * 0.2 / table.n_units)
        for name in models:
            found = measure(MODELS[name], table, trained)
            worst = max(value for key, value in found.items() if key.startswith("constant"))
            too_wide = found["coverage"] > 0.87 + error and not table.is_tied
            miscovers = found["coverage"] < 0.74 - error or too_wide
            facts = {"model": name, "kind": kind.__name__, "seed": seed, "trained": trained}
            yield facts | found | {"worst": worst, "miscovers": miscovers}


def report(results):
    titles = "Worst loss over a constant's", "Tables over 1.05", "Median loss over the truth's"
    print_header("Model", "Tables", *titles, "Coverage", "Tables that miscover")
    for name, rows in results.groupby("model", sort=False):
        over_truth = " / ".join(f"{rows[f'truth {level}'].median():.2f}" for level in LEVELS)
        covered = f"{rows['coverage'].min():.1%} at least, median {rows['coverage'].median():.1%}"
        losses = f"{rows['worst'].max():.3f}", (rows["worst"] > 1.05).sum(), over_truth
        print_row(name, len(rows), *losses, covered, rows["miscovers"].sum())
    failures = results[(results["worst"] > 1.05) | results["miscovers"]]
    if len(failures):
        print("\n" + failures.filter(regex="^(?!truth|worst)").round(3).to_string(index=False))


def sweep(models):
    """Show the loss at the median over the truth's, and the coverage, as one thing changes."""
    for title, (kind, argument, values) in SWEEPS.items():
        print_header(title, *models)
        for value in values:
            table = kind(np.random.default_rng(2), 4000, **{argument: value})
            found = (measure(MODELS[name], table, 0.5) for name in models)
            print_row(f"{value:g}", *(f"{f['truth 0.5']:.2f}, {f['coverage']:.1%}" for f in found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=304, help="how many to draw")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--kinds", nargs="*", help="only these kinds of table")
    parser.add_argument("--sweeps", action="store_true", help="run the sweeps instead")
    parser.add_argument("--csv", help="also write each table's figures to this file")
    arguments = parser.parse_args()
    if arguments.sweeps:
        return sweep(arguments.models)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    results = pd.DataFrame(draw_results(seeds, arguments.models, arguments.kinds))
    if arguments.csv:
        results.to_csv(arguments.csv, index=False)
    return report(results)


if __name__ == "__main__":
    main()
