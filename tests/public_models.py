"""A small, seeded instance of every public model, and all that one can say about some rows."""

import numpy as np
import pandas as pd

import torchml as ml

FOREST = {"n_estimators": 3, "random_state": 0, "n_jobs": 1}
MODELS = {
    "DecisionTreeRegressor": lambda: ml.tree.DecisionTreeRegressor(min_samples_leaf=2),
    "RandomForestRegressor": lambda: ml.ensemble.RandomForestRegressor(oob_score=True, **FOREST),
    "ExtraTreesRegressor": lambda: ml.ensemble.ExtraTreesRegressor(**FOREST),
    "GradientBoostingRegressor": lambda: ml.ensemble.GradientBoostingRegressor(**FOREST),
    "AutoQuantileForest": lambda: ml.ensemble.AutoQuantileForest(**FOREST),
    "Ridge": lambda: ml.linear_model.Ridge(fit_intercept=True),
    "RidgeCV": lambda: ml.linear_model.RidgeCV(),
    "ConformalRegressor": lambda: ml.conformal.ConformalRegressor(
        MODELS["DecisionTreeRegressor"](), random_state=0
    ),
}
FOREST_EXTRAS = {"importances", "leaves", "neighbors"}
# What each offers beyond the methods of every model.
EXTRAS = {
    "DecisionTreeRegressor": {"importances", "leaves", "structure"},
    "RandomForestRegressor": FOREST_EXTRAS,
    "ExtraTreesRegressor": FOREST_EXTRAS,
    "GradientBoostingRegressor": {"importances"},
    "AutoQuantileForest": {"importances"},
    "Ridge": set(),
    "RidgeCV": set(),
    "ConformalRegressor": {"importances"},
}
LEVELS = [0.01, 0.3, 0.5, 0.9]


def small_table(gaps=True):
    """Return a frame of numbers, text and dates, and targets. Neither is random."""
    i = np.arange(24)
    frame = pd.DataFrame(
        {
            "size": np.where(gaps & (i % 7 == 3), np.nan, i * 5 % 11 / 4),
            "kind": np.array(["ash", "élan", "oak", None])[i % 4],
            "day": pd.date_range("2024-03-25", periods=len(i), freq="19h", tz="Europe/Paris"),
        }
    )
    return frame, i * 5 % 11 / 2 + 3.0 * (i % 4 == 1) + i * 7 % 5 / 8


def table_for(name):
    """Linear models take no gaps among numbers."""
    return small_table(gaps=not name.startswith("Ridge"))


def predictions(model, X):
    """Return the answers that every model has."""
    low, high = model.predict_interval(X, 0.6)
    return {"point": model.predict(X), "levels": model.predict(X, LEVELS), "low": low, "high": high}


def further_answers(model, X):
    """Return the rest of the distribution, and the arrays that only some models offer."""
    extras = EXTRAS[type(model).__name__]
    found = {
        "mean": model.predict_mean(X),
        "tail": model.predict_tail_mean(X, 0.8),
        "cdf": model.cdf(X, model.predict(X)),
        "draws": model.sample(X, 2, 0),
    }
    if "importances" in extras and isinstance(getattr(model, "model", model), ml.Model):
        found["importances"] = model.feature_importances_
    if "leaves" in extras:
        found["leaves"] = model.leaf_indices(X)
    if "structure" in extras:
        found["paths"] = model.decision_path(X).toarray()
        found["values"], found["impurity"] = model.tree_.value, model.tree_.impurity
        found["weights"] = model.tree_.weighted_n_node_samples
    if "neighbors" in extras:
        found["shares"] = model.neighbors(X, 1)[1]
    return found


def check_sound(model, X):
    """Nothing is NaN, and neither quantiles nor the ends of intervals cross."""
    found = predictions(model, X)
    for name, values in (found | further_answers(model, X)).items():
        assert not np.isnan(np.asarray(values)).any(), name
    assert (found["levels"][..., :-1] <= found["levels"][..., 1:]).all()
    assert (found["low"] <= found["high"]).all()
    return found
