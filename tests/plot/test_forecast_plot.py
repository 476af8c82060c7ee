import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from dated_data import LINEAR, covered, days
from matplotlib.dates import num2date

import torchml as ml

plt.switch_backend("agg")
ODD_NAME = "cost in $ or $\\oops"


@pytest.fixture
def fitted():
    X, day, rng = days(100, 2)
    X["day"] = X["day"].dt.tz_localize("Asia/Tokyo")
    X, y = X.rename(columns={"day": ODD_NAME}), day + rng.normal(size=200)
    yield LINEAR["ridge"]().fit(X[:160], y[:160]), X, pd.Series(y, name=ODD_NAME)
    plt.close("all")


def test_it_draws_the_median_by_time_and_the_coverage_of_later_rows(fitted):
    model, X, y = fitted
    ax = ml.plot.forecast(model, X[::-1], y[::-1], coverage=0.9)
    ax.figure.canvas.draw()
    median, (strip,) = ax.lines[0], ax.child_axes
    np.testing.assert_allclose(median.get_ydata(), model.predict(X, 0.5).reshape(-1, 2).mean(1))
    assert num2date(median.get_xydata()[0, 0]).isoformat().startswith("2021-01-01T00:00")
    inside = covered(model, X[160:], y[160:].to_numpy(), 0.9)
    np.testing.assert_allclose(strip.lines[1].get_ydata(), (inside.cumsum() / range(1, 41))[1::2])
    assert ax.get_title() == f"90% intervals cover {inside.mean():.1%} of 40 rows"
    assert ax.get_ylabel() == strip.get_xlabel() == ODD_NAME


def test_without_targets_it_draws_only_bands(fitted):
    model, X, _ = fitted
    ax = ml.plot.forecast(model, X[160:])
    assert (len(ax.collections), len(ax.lines), ax.child_axes) == (2, 1, [])


def test_it_needs_a_time(fitted):
    _, X, y = fitted
    with pytest.raises(ValueError, match="no time column"):
        ml.plot.forecast(LINEAR["ridge"](time=None).fit(X, y), X, y)


def test_the_example_backtests_a_file(fitted, tmp_path, monkeypatch, capsys):
    _, X, y = fitted
    monkeypatch.chdir(tmp_path)
    X.assign(cost=y).to_csv("table.csv", index=False)
    script = str(Path(__file__).parents[2] / "examples" / "forecast.py")
    monkeypatch.setattr(sys, "argv", [script, "table.csv", "cost"])
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out.count("intervals cover") == 3
    assert Path("forecast.png").stat().st_size > 10_000
