import re

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from torchml.conformal import ConformalRegressor
from torchml.linear_model import Ridge
from torchml.tree import DecisionTreeRegressor, export_text


def grown(X, y, **parameters):
    X = X if isinstance(X, pd.DataFrame) else np.reshape(X, (len(y), -1))
    return DecisionTreeRegressor(min_samples_leaf=1, **parameters).fit(X, y)


def follow(text, row):
    """Read the rules as a person would, and return the median of the leaf reached."""
    depth = 0
    for line in text.splitlines():
        indent, rule = line.split("|--- ")
        if len(indent) != 4 * depth:
            continue
        if leaf := re.search(r"50%: (\S+)", rule):
            return float(leaf[1])
        name, sign, threshold = rule.split()[:3]
        value = row[int(name[1:])]
        below = value <= float(threshold)
        depth += "missing" in rule if np.isnan(value) else below == (sign == "<=")
    raise AssertionError("no leaf was reached")


def test_whole_text():
    tree = grown(pd.DataFrame({"km": [1, 2, 3, 4, np.nan]}), [5, 5, 5, 20, 20], quantile=0.75)
    assert export_text(tree) == (
        "|--- km <= 3.5\n"
        "|   |--- 10%: 5  50%: 5  75%: 5  90%: 5  (3 rows)\n"
        "|--- km > 3.5 or missing\n"
        "|   |--- 10%: 20  50%: 20  75%: 20  90%: 20  (2 rows)\n"
    )
    assert export_text(tree, max_depth=0, quantiles=0.6) == (
        "|--- 60%: 12.5  (5 rows, split further)\n"
    )


def test_following_the_rules_gives_the_prediction(rng):
    X = np.where(rng.random((150, 3)) < 0.1, np.nan, rng.normal(size=(150, 3)))
    tree = grown(np.nan_to_num(X), rng.integers(0, 99, 150))
    text = export_text(tree)
    assert [follow(text, row) for row in X] == tree.predict(X).tolist()


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + np.arange(4),
        10**15 + np.arange(4),
        1e-8 * np.arange(4),
        1 + 1e-8 * np.arange(4),
        1.23456789 + 1e-11 * np.arange(4),
        [1 + 2**-52, 1 + 2**-51],
        [1, 1.00000002],
        [1e308, 1.7e308],
    ],
)
def test_thresholds_and_values_keep_the_digits_that_matter(x):
    y = 1.7e15 + np.arange(len(x))
    text = export_text(grown(x, y))
    assert [follow(text, [value]) for value in x] == y.tolist()


def test_thresholds_show_no_rounding_noise():
    assert "x0 <= 0.15 " in export_text(grown([0.1, 0.2], [0, 1])).replace("\n", " ")


def test_dates_categories_and_missing_values():
    days = pd.DataFrame({"sent": ["2024-03-01", "2024-03-03"]})
    assert "sent <= 2024-03-02" in export_text(grown(days, [0, 1]))
    assert "x0 is missing" in export_text(grown([7, 7, np.nan, np.nan], [0, 0, 5, 5]))
    towns = pd.DataFrame({"town": [f"t{i:02}" for i in range(30)] * 20})
    tree = grown(towns, ([0] * 12 + [9] * 18) * 20)
    lines = export_text(tree, max_categories=2, quantiles=0.5).splitlines()
    assert lines[:2] == ["|--- town in {'t00', 't01' and 10 more}", "|   |--- 50%: 0  (240 rows)"]
    assert lines[2] == "|--- town not in {'t00', 't01' and 10 more} or missing"
    assert "'t11'}" in export_text(tree, max_categories=None)


def test_names_cannot_break_lines():
    text = export_text(grown([0, 1], [0, 1]), feature_names=['a\n"$b$"'])
    assert len(text.splitlines()) == 4
    assert 'a\\n"$b$" <= 0.5' in text


def test_means_and_several_outputs():
    tree = grown([0, 0, 0], [[1, 10], [2, 20], [6, 60]], criterion="squared_error")
    assert export_text(tree, quantiles=0.5) == (
        "|--- y0 mean: 3  50%: 2; y1 mean: 30  50%: 20  (3 rows)\n"
    )


def test_leaves_show_constrained_values(rng):
    X = rng.random((80, 2))
    tree = grown(X, rng.integers(0, 50, 80), monotonic_cst=[1, 0])
    text = export_text(tree)
    np.testing.assert_allclose([follow(text, row) for row in X], tree.predict(X), 1e-3)


def test_very_deep_tree():
    tree = grown(np.arange(3000), np.arange(3000) % 2, criterion="squared_error")
    assert export_text(tree).count("(1 row)") == 3000


def test_bad_arguments():
    with pytest.raises(TypeError, match="model"):
        export_text(Ridge())
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeRegressor())
    bad = {"max_depth": -1, "quantiles": 1.0, "feature_names": ["a", "b"], "max_categories": 0}
    for name, value in bad.items():
        with pytest.raises(ValueError, match=name):
            export_text(grown([0, 1], [0, 1]), **{name: value})


def test_a_calibrated_tree_is_refused_with_the_way_to_its_tree():
    wrapper = ConformalRegressor(DecisionTreeRegressor())
    with pytest.raises(TypeError, match="Pass its model_"):
        export_text(wrapper)
