"""Under `monotonic_cst`, no answer of a boosted model turns back, even by a rounding step."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from torchml.ensemble import AutoQuantileForest, GradientBoostingRegressor
from torchml.metrics import pinball_loss

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
boost = partial(GradientBoostingRegressor, random_state=0, n_jobs=1)
auto = partial(AutoQuantileForest, n_estimators=30, random_state=0, n_jobs=1)
both = pytest.mark.parametrize("make", [boost, auto], ids=["booster", "auto"])


def never_falls(model, rows, column, values):
    """Move one column of each row along some values, and compare each answer with the last."""
    X = rows.loc[rows.index.repeat(len(values))].assign(**{column: np.tile(values, len(rows))})
    answers = np.column_stack(
        [
            model.predict(X, [0.0001, 0.013, *LEVELS, 0.987, 0.9999]),
            *(end for share in (0.5, 0.8, 0.98) for end in model.predict_interval(X, share)),
            model.predict_mean(X),
        ]
    )
    answers = answers.reshape(len(rows), len(values), -1)
    return (answers[:, 1:] >= answers[:, :-1]).all()


def frame(X):
    return pd.DataFrame(X, columns=list("abc"))


@both
def test_noise_that_shrinks_as_the_centre_rises(rng, make):
    X = frame(rng.random((4000, 3)))
    y = 10 * X["a"] + (3 - 2.9 * X["a"]) * rng.normal(size=4000)
    model = make(monotonic_cst=[1, 0, 0]).fit(X, y)
    assert never_falls(model, X[:12], "a", np.linspace(-0.1, 1.1, 100))


@both
def test_a_truth_that_disobeys_in_a_table_of_every_kind_of_row(rng, make):
    X = frame(rng.integers(8, size=(1200, 3)) * 1.0).assign(id=rng.integers(60, size=1200))
    y = (np.sin(X["a"]) * X["b"] + X["id"] % 7 + rng.normal(size=1200)).round() / 10
    X = X.assign(id=X["id"].astype(str), c=X["c"].mask(X["c"] == 0))
    model = make(monotonic_cst={"a": 1, "b": -1, "c": 1}).fit(X, y, rng.lognormal(0, 3, 1200))
    rows, values = pd.concat([X[:6], X[6:9].assign(id="new")]), np.arange(-1, 9, 0.5)
    assert never_falls(model, rows, "a", values)
    assert never_falls(model, rows, "b", values[::-1])
    assert never_falls(model, rows, "c", values)


def test_a_timestamp_cannot_turn_back_with_its_hour():
    X = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=600, freq="h")})
    model = boost(monotonic_cst={"time": 1}).fit(X, X["time"].dt.hour + np.arange(600) / 50)
    assert never_falls(model, X[:1], "time", X["time"])


TRUTHS = {
    "shrinking noise": lambda a, _, z: 10 * a + (3 - 2.9 * a) * z,
    "growing noise": lambda a, b, z: np.exp(2 * a + np.sin(6 * b) + z / 3),
    "little noise": lambda a, b, z: 5 * a * (1 + b) + 3 * np.sin(9 * b) + z / 10,
    "a wide free column": lambda a, b, z: 4 * a + 20 * b + (0.2 + 1.5 * a) * z,
    "zeros": lambda a, b, z: np.maximum(3 * a + b + z - 3, 0),
}


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_a_true_constraint_costs_little(rng, truth):
    X = rng.random((6000, 3))
    y = truth(X[:, 0], X[:, 1], rng.normal(size=6000))
    free, constrained = (
        pinball_loss(y[2000:], model.fit(X[:2000], y[:2000]).predict(X[2000:], LEVELS), LEVELS)
        for model in (boost(), boost(monotonic_cst=[1, 0, 0]))
    )
    assert constrained < 1.1 * free
