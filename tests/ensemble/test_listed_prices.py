"""A blend of forests comes near a listed price, and its interval must not miss it by a hair."""

import numpy as np

from torchml._core.validation.novelty import REPEATED_FEATURES
from torchml.ensemble import AutoQuantileForest
from torchml.metrics import coverage


def test_a_little_of_the_residuals_in_the_blend_does_not_lose_a_listed_price(rng):
    X = rng.random((1500, 3))
    y = 5 * X[:, 0] + rng.normal(size=1500)
    rows = np.append(np.repeat(np.arange(150), 10), np.arange(500, 1500))
    model = AutoQuantileForest(n_estimators=40, random_state=0).fit(X[rows], y[rows])
    # The folds may call for levels close to the median, and the whole table for such a blend.
    predictor = model._fitted.state.predictor
    predictor.intervals.scores[REPEATED_FEATURES].values[:] = -0.49
    members = predictor.learner.stacks[0].members
    members[:] = [member._replace(blend_weight=0.0) for member in members]
    members[0] = members[0]._replace(blend_weight=0.9)
    members[-2] = members[-2]._replace(blend_weight=0.1)
    low, high = model.predict_interval(X[:150], 0.8)
    assert coverage(y[:150], low, high) == 1
    assert np.median(high - low) < 0.1
