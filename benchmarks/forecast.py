"""Loss and coverage on later rows, beside LightGBM and MAPIE's time-series intervals."""

import argparse
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from _dated_tables import R_TABLES, backtests, shared_tables
from _peers import LEVELS
from _report import print_header, print_row
from _tables import as_integers, geometric_mean, text_columns, with_calendar
from lightgbm import LGBMRegressor
from mapie.regression import TimeSeriesRegressor
from mapie.subsample import BlockBootstrap
from tqdm import tqdm

import torchml as ml

N_BATCHES = 20
OURS = {
    "Tree": ml.tree.DecisionTreeRegressor,
    "Forest": partial(ml.ensemble.RandomForestRegressor, random_state=0),
    "Ridge": partial(ml.linear_model.Ridge, fit_intercept=True),
    "Booster": partial(ml.ensemble.GradientBoostingRegressor, random_state=0),
    "Auto": partial(ml.ensemble.AutoQuantileForest, random_state=0),
}


def in_batches(X, y, interval, update):
    """Return the share of rows covered when each batch is predicted, and then observed."""
    hits = 0
    for rows in np.array_split(np.arange(len(y)), min(N_BATCHES, len(y))):
        batch = X.iloc[rows] if hasattr(X, "iloc") else X[rows]
        hits += ml.metrics.coverage(y[rows], *interval(batch)) * len(rows)
        update(batch, y[rows])
    return hits / len(y)


def ours(make, X, y, X_later, y_later):
    if make is OURS["Ridge"]:  # it takes no gaps
        X, X_later = (part.fillna(X.median(numeric_only=True)) for part in (X, X_later))
    start = perf_counter()
    model = make().fit(X, y)
    seconds = perf_counter() - start
    loss = ml.metrics.pinball_loss(y_later, model.predict(X_later, LEVELS), LEVELS)
    interval = partial(model.predict_interval, coverage=0.8)
    covered = ml.metrics.coverage(y_later, *interval(X_later))
    return loss, covered, in_batches(X_later, y_later, interval, model.update), seconds


def lightgbm(X, y, X_later, y_later):
    models = (LGBMRegressor(objective="quantile", alpha=level, verbose=-1) for level in LEVELS)
    found = np.sort(np.column_stack([model.fit(X, y).predict(X_later) for model in models]))
    ends = (found[:, LEVELS.index(level)] for level in (0.1, 0.9))
    covered = ml.metrics.coverage(y_later, *ends)
    return ml.metrics.pinball_loss(y_later, found, LEVELS), covered, np.nan, np.nan


def mapie(X, y, X_later, y_later):
    """EnbPI around LightGBM, with a block bootstrap, as in MAPIE's own tutorial."""
    blocks = BlockBootstrap(n_resamplings=10, n_blocks=10, overlapping=False, random_state=0)
    model = TimeSeriesRegressor(LGBMRegressor(verbose=-1), "enbpi", blocks, agg_function="mean")
    model.fit(X.to_numpy(float), y)

    def interval(rows):
        return model.predict(rows, ensemble=True, confidence_level=0.8)[1][..., 0].T

    X_later = X_later.to_numpy(float)
    covered = ml.metrics.coverage(y_later, *interval(X_later))
    updated = in_batches(X_later, y_later, interval, partial(model.update, ensemble=True))
    return np.nan, covered, updated, np.nan


def measure(table, models):
    """Return each model's loss, two coverages, and fit time over that with `time=None`."""
    features = with_calendar(table)
    categories = features.astype(dict.fromkeys(text_columns(features), "category"))

    def mean_over_origins(run, form):
        parts = [
            (form[: len(X)], y, form[len(X) : len(X) + len(y_later)], y_later)
            for X, y, _, y_later in backtests(table)
        ]
        return np.array([run(X.iloc[:, :-1], y, Z.iloc[:, :-1], z) for X, y, Z, z in parts])

    found = {
        "LightGBM": mean_over_origins(lightgbm, categories).mean(axis=0),
        "MAPIE": mean_over_origins(mapie, as_integers(features)).mean(axis=0),
    }
    X, y, *_ = next(backtests(table))
    for name in models:
        runs = mean_over_origins(partial(ours, OURS[name]), table)
        filled = X.fillna(X.median(numeric_only=True)) if name == "Ridge" else X
        start = perf_counter()
        OURS[name](time=None).fit(filled, y)
        found[name] = np.append(runs.mean(axis=0)[:3], runs[0, 3] / (perf_counter() - start))
    found = pd.DataFrame(found, index=["loss", "covered", "updated", "time"])
    found.loc["loss"] /= found.loc["loss", "LightGBM"]
    return found


def report(results):
    for title, row, form in (
        ("Loss over LightGBM's", "loss", "{:.3f}"),
        ("80% interval", "covered", "{:.1%}"),
        ("The same, with updates", "updated", "{:.1%}"),
        ("Fit over time=None", "time", "{:.1f}"),
    ):
        table = pd.DataFrame({name: found.loc[row] for name, found in results.items()}).dropna().T
        if row == "loss":
            table.loc["Geometric mean"] = table.apply(geometric_mean)
        print_header(title, *table)
        for name, values in table.iterrows():
            print_row(name, *map(form.format, values))


def line():
    day = np.arange(730 + 90)
    X = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=len(day))})
    print_header("A line, 90 days ahead", "Largest error of ten draws")
    for name in ("Forest", "Booster", "Auto"):
        draws = (
            0.5 * day + np.random.default_rng(seed).normal(0, 5, len(day)) for seed in range(10)
        )
        found = np.array([OURS[name]().fit(X[:730], y[:730]).predict(X[-1:]) for y in draws])
        print_row(name, f"{np.abs(found - 0.5 * day[-1]).max():.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", help='a folder with dated/ and tables/; "design" or "unseen"; "line"'
    )
    parser.add_argument("--only", nargs="*", help="names of tables")
    parser.add_argument("--models", nargs="*", choices=OURS, default=OURS)
    arguments = parser.parse_args()
    if arguments.tables == "line":
        return line()
    if arguments.tables in R_TABLES:
        tables = ((read.__name__, read()) for read in R_TABLES[arguments.tables])
    else:
        tables = shared_tables(Path(arguments.tables))
    wanted = (pair for pair in tables if not arguments.only or pair[0] in arguments.only)
    return report({name: measure(table, arguments.models) for name, table in tqdm(wanted)})


if __name__ == "__main__":
    main()
