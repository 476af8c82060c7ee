"""Forecast the daily orders of four shops, and backtest the intervals by time.

Run it as it is, or give it a CSV file and a target: python examples/forecast.py sales.csv orders
It needs pandas, and Matplotlib for the picture.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

import torchml as ml

LEVELS = [0.1, 0.5, 0.9]


def simulated_orders() -> pd.DataFrame:
    """Return three years of four growing shops, from a kiosk to a warehouse."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2022-01-01", "2024-12-31")
    sizes = {"kiosk": 20, "corner": 90, "mall": 600, "warehouse": 8000}
    table = pd.MultiIndex.from_product([days, sizes], names=["day", "shop"]).to_frame(index=False)
    years = (table["day"] - days[0]).dt.days / 365
    table["offer"] = rng.random(len(table)) < 0.1
    usual = table["shop"].map(sizes) * 1.25**years * (1 + 0.15 * np.sin(2 * np.pi * years))
    usual *= np.where(table["day"].dt.day_of_week < 5, 1, 0.7) * np.where(table["offer"], 1.3, 1)
    return table.assign(orders=rng.poisson(usual * rng.lognormal(0, 0.06, len(table))))


def main() -> None:
    table, target = (
        (pd.read_csv(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else (simulated_orders(), "orders")
    )
    X, y = table.drop(columns=target), table[target]  # TimeSeriesSplit needs them in order of time
    for past, later in TimeSeriesSplit(3, test_size=len(y) // 10).split(X):
        model = ml.ensemble.GradientBoostingRegressor(random_state=0).fit(
            X.iloc[past], y.iloc[past]
        )
        X_later, y_later = X.iloc[later], y.iloc[later]
        loss = ml.metrics.pinball_loss(y_later, model.predict(X_later, LEVELS), LEVELS)
        covered = ml.metrics.coverage(y_later, *model.predict_interval(X_later, 0.8))
        print(f"After {len(past):,} rows: loss {loss:.4g}, and 80% intervals cover {covered:.0%}")
    if not sys.argv[1:]:
        shown = table[table["shop"] == "mall"].tail(200)
        X_later, y_later = shown.drop(columns=target), shown[target]
    ml.plot.forecast(model, X_later, y_later).figure.savefig("forecast.png")
    print("The last of those forecasts is drawn in forecast.png.")


if __name__ == "__main__":
    main()
