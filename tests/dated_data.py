"""Dated tables whose truth is known, and a quick instance of each model."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import torchml as ml


def only_x(frame):
    return frame[["x"]]


def ensemble(name, **settings):
    return lambda **more: getattr(ml.ensemble, name)(random_state=0, **(settings | more))


def conformal(inner):
    return lambda **more: ml.conformal.ConformalRegressor(inner(), random_state=0, **more)


FORECASTERS = {
    "forest": ensemble("RandomForestRegressor", n_estimators=20),
    "booster": ensemble("GradientBoostingRegressor", n_estimators=60),
    "auto": ensemble("AutoQuantileForest", n_estimators=10),
}
TUNED = FORECASTERS | {"tree": ml.tree.DecisionTreeRegressor}
LINEAR = {
    "ridge": lambda **more: ml.linear_model.Ridge(fit_intercept=True, **more),
    "ridge_cv": lambda **more: ml.linear_model.RidgeCV(fit_intercept=True, **more),
}
PLAIN = {
    "plain tree": lambda **more: ml.tree.DecisionTreeRegressor(min_samples_leaf=5, **more),
    "plain forest": ensemble("ExtraTreesRegressor", n_estimators=20, min_samples_leaf=3),
    "conformal": conformal(ml.tree.DecisionTreeRegressor),
    "conformal pipeline": conformal(
        lambda: make_pipeline(FunctionTransformer(only_x), LinearRegression())
    ),
}
EVERY = TUNED | LINEAR | PLAIN


def days(n_days, per_day=1, seed=0):
    """Return a frame of a day and a uniform x, each row's day as a number, and a generator."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(n_days), per_day)
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"day": dates, "x": rng.random(len(day))}), day, rng


def covered(model, X, y, coverage=0.8, **options):
    low, high = model.predict_interval(X, coverage, **options)
    return (low <= y) & (y <= high)
