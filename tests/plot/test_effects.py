import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torchml as ml

plt.switch_backend("agg")
ODD_NAME, ODD_TOWN = "$\\oops$ net", "$x^$\ntown"


@pytest.fixture
def case(rng):
    X = pd.DataFrame(
        {
            ODD_NAME: rng.integers(0, 6, 300) * 1.0,
            "town": rng.choice(["b", "a", ODD_TOWN], 300),
            "sent": pd.date_range("2024-03-01", periods=300, freq="D"),
        }
    )
    y = X[ODD_NAME] + 3 * (X["town"] == "a") - 3 * (X["town"] == "b") + rng.normal(size=300)
    yield ml.tree.DecisionTreeRegressor(min_samples_leaf=10).fit(X, y), X, y
    plt.close("all")


def labels_drawn(axis):
    axis.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_steps_lead_from_the_base_value_to_the_prediction(case):
    model, X, _ = case
    rows = X[:2].assign(**{ODD_NAME: [5, np.nan], "town": ODD_TOWN})
    found = ml.inspection.explain(model, rows, X, quantile=0.9)
    ax = ml.plot.explanation(found, row=1)
    assert set(labels_drawn(ax.yaxis)) == {
        f"{ODD_NAME} = missing",
        "town = $x^$\\ntown",
        "sent = 2024-03-02",
    }
    ax = ml.plot.explanation(found, max_columns=1)
    assert labels_drawn(ax.yaxis) == [f"{ODD_NAME} = 5", "2 other columns"]
    first, last = ax.patches
    assert_allclose([first.get_x(), first.get_width()], [found.base_values[0], found.values[0, 0]])
    assert_allclose(last.get_x() + last.get_width(), model.predict(rows, 0.9)[0])
    with pytest.raises(ValueError, match="row"):
        ml.plot.explanation(found, row=2)
    with pytest.raises(TypeError, match="explain"):
        ml.plot.explanation(model)


@pytest.mark.parametrize("is_foreign", [False, True])
def test_dependence_draws_the_mean_quantiles(case, is_foreign):
    model, X, y = case
    if is_foreign:
        columns = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", [ODD_NAME]))
        inner = make_pipeline(columns, LinearRegression())
        model = ml.conformal.ConformalRegressor(inner, random_state=0).fit(X, y)

    def means(column, values, level):
        return [model.predict(X[:50].assign(**{column: v}), level).mean() for v in values]

    ax = ml.plot.dependence(model, X[:50], ODD_NAME)
    assert labels_drawn(ax.xaxis)
    assert_allclose(ax.lines[0].get_xydata().T, [range(6), means(ODD_NAME, range(6), 0.5)])
    ax = ml.plot.dependence(model, X[:50], 1, quantiles=[0.9, 0.1])
    assert labels_drawn(ax.xaxis) == ["b", "$x^$\\ntown", "a"]
    tops = [bar.get_y() + bar.get_height() for bar in ax.patches]
    assert_allclose(tops, means("town", ["b", ODD_TOWN, "a"], 0.9))
    assert labels_drawn(ml.plot.dependence(model, X[:30], "sent").xaxis)[0] == "2024-03-01"


def test_dependence_names_a_bad_column(case):
    model, X, _ = case
    for column, rows in [("nowhere", X), (3, X), ("town", X.assign(town="new"))]:
        with pytest.raises(ValueError, match=r"[cC]olumn"):
            ml.plot.dependence(model, rows, column)
