"""Tables on which held-out rows or noise could mislead a model about itself."""

import numpy as np
import pandas as pd
import pytest

from torchml.conformal import ConformalRegressor
from torchml.ensemble import AutoQuantileForest, RandomForestRegressor
from torchml.metrics import coverage, pinball_loss
from torchml.tree import DecisionTreeRegressor

LEVELS = [0.1, 0.5, 0.9]


def noisy_line(rng, n_rows=5000):
    X = rng.normal(size=(n_rows, 10))
    return X, X[:, 0] + rng.normal(size=n_rows)


@pytest.mark.parametrize("copies", [2, 10])
def test_conformal_holds_clusters_out_together(rng, copies):
    X, y = noisy_line(rng)
    model = ConformalRegressor(
        RandomForestRegressor(n_estimators=20, random_state=0), random_state=0
    )
    model.fit(
        np.tile(X[:1200], (copies, 1)),
        np.tile(y[:1200], copies),
        clusters=np.tile(range(1200), copies),
    )
    assert 0.75 < coverage(y[1200:], *model.predict_interval(X[1200:], 0.8)) < 0.86


@pytest.mark.parametrize("leaf", [1, 5])
def test_a_tree_of_noise_splits_still_covers(rng, leaf):
    X, y = noisy_line(rng)
    tree = DecisionTreeRegressor(min_samples_leaf=leaf).fit(X[:1000], y[:1000])
    assert 0.75 < coverage(y[1000:], *tree.predict_interval(X[1000:], 0.8)) < 0.86


def test_many_categories_with_signal_are_used(rng):
    group = rng.integers(100, size=3000)
    X = pd.DataFrame({"x": rng.random(3000), "group": [f"g{code}" for code in group]})
    y = 3 * X["x"] + 2 * rng.normal(size=100)[group] + rng.normal(size=3000)
    forest = RandomForestRegressor(n_estimators=20, random_state=0).fit(X[:1200], y[:1200])
    assert forest.feature_importances_[1] > 0.4


def test_auto_learns_the_cells_of_a_discrete_table(rng):
    X = rng.integers(3, size=(8000, 2))
    centre = X[:, 0] * X[:, 1]
    y = centre + rng.normal(size=8000)
    model = AutoQuantileForest(n_estimators=30, random_state=0).fit(X[:2000], y[:2000])
    ideal = pinball_loss(y[2000:], centre[2000:, None] + [-1.2816, 0, 1.2816], LEVELS)
    assert pinball_loss(y[2000:], model.predict(X[2000:], LEVELS), LEVELS) < 1.02 * ideal


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("share", [0.08, 0.25, 0.5, 0.9])
@pytest.mark.parametrize("n_rows", [800, 2500])
def test_random_ids_do_not_harm_a_target_of_two_values(rng, level, share, n_rows):
    X = pd.DataFrame({"id": [f"id{code}" for code in rng.integers(1000, size=n_rows + 5000)]})
    y = (rng.random(len(X)) < share) * 1.0
    tree = DecisionTreeRegressor(quantile=level).fit(X[:n_rows], y[:n_rows])
    constant = np.full(5000, np.quantile(y[:n_rows], level))
    ours, plain = (pinball_loss(y[n_rows:], p, level) for p in (tree.predict(X[n_rows:]), constant))
    assert ours < 1.05 * plain
