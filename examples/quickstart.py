"""From a raw table to predictions with intervals, and a tree that explains them.

python examples/quickstart.py                       # scikit-learn's diabetes study
python examples/quickstart.py orders.csv hours      # a CSV file and the column to predict
python examples/quickstart.py --plot intervals.png  # also draw the intervals
"""

import argparse
import csv
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import torchml as ml

COVERAGE = 0.8
LEVELS = [0.1, 0.5, 0.9]


def demonstrate(X: Any, y: np.ndarray, names: list[str], plot: Path | None) -> None:
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    print(f"Fitting on {len(y_train):,} rows of {len(names)} columns; {len(y_test):,} held out.")

    model = ml.ensemble.AutoQuantileForest(random_state=0).fit(X_train, y_train)
    median = model.predict(X_test)
    low, high = model.predict_interval(X_test, coverage=COVERAGE)

    print(f"\n{'actual':>12} {'predicted':>12}   {COVERAGE:.0%} interval")
    for row in range(min(5, len(y_test))):
        print(f"{y_test[row]:12.6g} {median[row]:12.6g}   {low[row]:.6g} to {high[row]:.6g}")

    loss = ml.metrics.pinball_loss(y_test, model.predict(X_test, quantiles=LEVELS), LEVELS)
    constant = np.tile(np.quantile(y_train, LEVELS), (len(y_test), 1))
    baseline = ml.metrics.pinball_loss(y_test, constant, LEVELS)
    covered = ml.metrics.coverage(y_test, low, high)
    print(f"\nHeld-out pinball loss: {loss:.4g} (ignoring the columns: {baseline:.4g})")
    print(f"Held-out coverage of the {COVERAGE:.0%} intervals: {covered:.1%}")

    tree = ml.tree.DecisionTreeRegressor(quantile=LEVELS, max_depth=2).fit(X_train, y_train)
    print("\nOne small tree, with the quantiles of the target in each leaf:")
    print(ml.tree.export_text(tree, feature_names=names))

    if plot is not None:
        figure = ml.plot.intervals(model, X_test, y_test, coverage=COVERAGE).figure
        figure.savefig(plot, format=plot.suffix[1:] or "png", dpi=150)
        print(f"Wrote {plot}")


def read_table(path: Path, target: str) -> tuple[Any, np.ndarray, list[str]]:
    """Return a CSV file's other columns as they are, its target, and the columns' names."""
    try:
        import pandas as pd
    except ImportError:
        sys.exit("Reading a CSV file needs pandas: pip install pandas")

    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a UTF-8 CSV file with the column names on its first line: {error}"
        ) from error
    table = table.dropna(how="all")  # a blank line is no row
    written = table.pop(find_column(path, list(table), target))
    y = pd.to_numeric(written, errors="coerce").to_numpy(float)
    if len(bad := written[~np.isfinite(y)]):
        raise ValueError(
            f"Column {target!r} must hold a plain number such as -1234.5 in every row, "
            f"but row {bad.index[0] + 1} has {bad.tolist()[0]!r}."
        )
    if len(y) > 10 and y[-1] > y[:-1].max() and np.isclose(y[-1], y[:-1].sum(), rtol=1e-4):
        raise ValueError(f"The last row of {path} is the total of the others. Remove it.")
    # Neither the order of the columns nor a blank one should change the random draws.
    table = table.dropna(how="all", axis="columns").rename(columns=str.strip)
    table = table.sort_index(axis="columns", key=lambda names: names.str.casefold())
    return table, y, list(table)


def find_column(path: Path, names: list[str], wanted: str) -> str:
    """Return the column of this name, or else the only one that is spelled nearly so."""

    def fold(name: str) -> str:
        return unicodedata.normalize("NFKC", name).strip().casefold()

    found = [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]
    if len(found) != 1:
        raise ValueError(
            f"{path} has {'more than one' if found else 'no'} column {wanted!r}. Its first line, "
            f"which must name the columns, was read as {names}."
        )
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", nargs="?", type=Path, help="a CSV file with a header line")
    parser.add_argument("target", nargs="?", help="the column to predict")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a new image file to write")
    arguments = parser.parse_args()
    if arguments.csv is not None and arguments.target is None:
        parser.error("name the column to predict after the CSV file")
    if arguments.plot is not None and arguments.plot.exists():
        parser.error(f"{arguments.plot} exists; give --plot the name of a new file")
    try:
        if arguments.csv is None:
            study = load_diabetes(scaled=False)
            print("Predicting the progression of diabetes a year after ten measurements.")
            data = study.data, study.target, study.feature_names
        else:
            data = read_table(arguments.csv, arguments.target)
        demonstrate(*data, arguments.plot)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
