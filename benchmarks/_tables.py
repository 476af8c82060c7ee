"""Real tables: a folder of `*.csv.gz` files whose last column is the target."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd


def read_tables(folder: Path, names: list[str] | None = None) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in sorted(folder.glob("*.csv.gz")):
        name = path.name.removesuffix(".csv.gz")
        if not names or name in names:
            yield name, pd.read_csv(path)


def hold_out(
    table: pd.DataFrame, seed: int, most_rows: int | None = 8000, share: float = 0.25
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Return X and y for training, then for testing."""
    rows = table.iloc[np.random.default_rng(seed).permutation(len(table))[:most_rows]]
    X, y = rows.iloc[:, :-1], rows.iloc[:, -1].to_numpy(float)
    cut = round(len(rows) * share)
    return X[cut:], y[cut:], X[:cut], y[:cut]


def text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def as_integers(X: pd.DataFrame) -> pd.DataFrame:
    """Replace text by its rank among the column's values, which keeps ISO dates in order."""
    codes = {name: pd.factorize(X[name], sort=True)[0] for name in text_columns(X)}
    return X.assign(**{name: np.where(code < 0, np.nan, code) for name, code in codes.items()})


def geometric_mean(values: object) -> float:
    return float(np.exp(np.log(np.asarray(values, float)).mean()))
