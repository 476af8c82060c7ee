"""A centre plus a residual lands beside a tied target, and a mean of trees feels a wild one."""

import numpy as np
import pytest

import torchml as ml

BOOSTED = [ml.ensemble.GradientBoostingRegressor, ml.ensemble.AutoQuantileForest]


@pytest.mark.parametrize("make", BOOSTED)
@pytest.mark.parametrize("noise", [0, 0.5])
def test_intervals_hold_targets_of_two_values(make, noise, rng):
    X = rng.normal(size=(4000, 3))
    y = 100.0 * (X[:, 0] + noise * rng.normal(size=4000) > 1.3)
    model = make(random_state=0).fit(X[:1000], y[:1000])
    assert ml.metrics.coverage(y[1000:], *model.predict_interval(X[1000:], 0.9)) > 0.88


@pytest.mark.parametrize("make", BOOSTED)
def test_one_wild_target_reaches_no_usual_level(make, rng):
    X = rng.normal(size=(1000, 3))
    y = np.append(1e9, X[1:, 0] + rng.normal(size=999))
    model = make(n_estimators=30, random_state=0).fit(X[:600], y[:600])
    assert np.median(model.predict(X[600:], 0.985) - X[600:, 0]) < 3.5
