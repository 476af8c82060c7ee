"""Held-out loss and coverage of the forests beside quantile-forest, LightGBM and CatBoost."""

import argparse
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from _tables import as_integers, geometric_mean, hold_out, read_tables, text_columns
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from quantile_forest import RandomForestQuantileRegressor

import torchml as ml

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
SEEDS = (0, 1)


def for_boosters(table):
    """Give the boosters native categories, and ISO dates as numbers."""
    table = table.copy()
    for name in text_columns(table):
        if table[name].str.match(r"\d{4}-\d\d-\d\d").all():
            table[name] = pd.to_datetime(table[name]).astype("int64")
        else:
            table[name] = table[name].fillna("missing").astype("category")
    return table


def for_quantile_forest(table):
    """It takes only numbers and no gaps: those go below all values, where a split finds them."""
    table = as_integers(table)
    return table.fillna(table.min() - 1)


# Each contestant fits, and returns a function from new rows to their quantiles and 80% interval.
def with_plain_interval(predict):
    def answer(X):
        quantiles = np.sort(predict(X))
        return quantiles, quantiles[:, LEVELS.index(0.1)], quantiles[:, LEVELS.index(0.9)]

    return answer


def quantile_forest(X, y, seed, **settings):
    model = RandomForestQuantileRegressor(n_jobs=-1, random_state=seed, **settings).fit(X, y)
    return with_plain_interval(partial(model.predict, quantiles=LEVELS))


def lightgbm(X, y, seed):
    models = [
        LGBMRegressor(objective="quantile", alpha=level, random_state=seed, verbose=-1).fit(X, y)
        for level in LEVELS
    ]
    return with_plain_interval(lambda X: np.column_stack([model.predict(X) for model in models]))


def catboost(X, y, seed):
    model = CatBoostRegressor(
        loss_function="MultiQuantile:alpha=" + ",".join(map(str, LEVELS)),
        cat_features=text_columns(X),
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
    )
    return with_plain_interval(model.fit(X, y).predict)


def ours(name, X, y, seed):
    model = getattr(ml.ensemble, name)(random_state=seed).fit(X, y)
    return lambda X: (model.predict(X, LEVELS), *model.predict_interval(X, 0.8))


TUNED = {"min_samples_leaf": 5, "max_features": 0.5, "max_samples_leaf": None}
PEERS = {
    "quantile-forest": (for_quantile_forest, quantile_forest),
    "quantile-forest, leaves of 5": (for_quantile_forest, partial(quantile_forest, **TUNED)),
    "LightGBM": (for_boosters, lightgbm),
    "CatBoost": (for_boosters, catboost),
}
OURS = {
    name: (pd.DataFrame, partial(ours, name))
    for name in ("RandomForestRegressor", "ExtraTreesRegressor", "AutoQuantileForest")
}


def measure(table, prepare, fit):
    """Return the loss, the coverage and the seconds to fit, averaged over the seeds."""
    runs = []
    for seed in SEEDS:
        X, y, X_new, y_new = hold_out(prepare(table), seed)
        start = perf_counter()
        predict = fit(X, y, seed)
        seconds = perf_counter() - start
        quantiles, low, high = predict(X_new)
        loss = ml.metrics.pinball_loss(y_new, quantiles, LEVELS)
        runs.append((loss, ml.metrics.coverage(y_new, low, high), seconds))
    return np.mean(runs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a folder of *.csv.gz files")
    parser.add_argument("--only", nargs="*", help="names of tables")
    arguments = parser.parse_args()
    contestants, results = PEERS | OURS, []
    print("Loss over the best peer's, and coverage of the 80% interval:\n")
    print("| Table | Best peer |", " | ".join(OURS), "|\n" + "|---" * (len(OURS) + 2) + "|")
    for name, table in read_tables(arguments.tables, arguments.only):
        found = np.array([measure(table, *contestant) for contestant in contestants.values()])
        best = found[: len(PEERS), 0].argmin()
        found[:, 0] /= found[best, 0]
        results.append(found)
        cells = [f"{loss:.3f}, {covered:.1%}" for loss, covered, _ in found[len(PEERS) :]]
        print(f"| {name} | {list(PEERS)[best]} |", " | ".join(cells), "|", flush=True)
    print("\n| Model | Loss over the best peer's | Worst | Median coverage | Fit, all tables |")
    print("|---" * 5 + "|")
    for name, found in zip(contestants, np.transpose(results, (1, 2, 0)), strict=True):
        loss, covered, seconds = found
        print(
            f"| {name} | {geometric_mean(loss):.3f} | {loss.max():.3f} "
            f"| {np.median(covered):.1%} | {seconds.sum():.1f} s |"
        )


if __name__ == "__main__":
    main()
