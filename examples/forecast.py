"""Backtest a forecast by time, and draw it with its bands in forecast.png.

python examples/forecast.py                   # the README's simulated shops, and its picture
python examples/forecast.py sales.csv orders  # a CSV file in order of time, and its target

It needs pandas and Matplotlib.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

import torchml as ml

LEVELS = [0.1, 0.5, 0.9]


def simulated_orders() -> pd.DataFrame:
    """Return the daily orders of two growing shops, which are busiest at weekends."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", "2025-03-31")
    table = pd.DataFrame({"day": days.repeat(2), "shop": ["kiosk", "mall"] * len(days)})
    table["ads"] = rng.exponential(2, len(table)).round(1)
    usual = np.where(table["shop"] == "mall", 400, 60) * np.linspace(1, 2, len(table))
    usual *= np.where(table["day"].dt.day_of_week < 5, 1, 1.3) * 1.01 ** table["ads"]
    table["orders"] = rng.poisson(usual * rng.lognormal(0, 0.06, len(table)))
    table.loc[::25, "ads"] = np.nan
    return table


def main() -> None:
    if is_own_file := bool(sys.argv[1:]):
        table, target = pd.read_csv(sys.argv[1]), sys.argv[2]
        test_size = len(table) // 10
    else:
        table, target = simulated_orders(), "orders"
        test_size = int((table["day"] >= "2025-02-01").sum())
    X, y = table.drop(columns=target), table[target]

    for past, later in TimeSeriesSplit(3, test_size=test_size).split(X):
        model = ml.ensemble.AutoQuantileForest(random_state=0).fit(X.iloc[past], y.iloc[past])
        X_later, y_later = X.iloc[later], y.iloc[later]
        loss = ml.metrics.pinball_loss(y_later, model.predict(X_later, LEVELS), LEVELS)
        covered = ml.metrics.coverage(y_later, *model.predict_interval(X_later, 0.8))
        print(f"After {len(past):,} rows: loss {loss:.4g}, and 80% intervals cover {covered:.0%}")

    if not is_own_file:
        shown = (X["shop"] == "mall") & (X["day"] >= "2025-01-01")
        X_later, y_later = X[shown], y[shown]
    figure = ml.plot.forecast(model, X_later, y_later).figure
    figure.savefig("forecast.png", dpi=130, bbox_inches="tight")
    print("The last of those forecasts is drawn in forecast.png.")


if __name__ == "__main__":
    main()
