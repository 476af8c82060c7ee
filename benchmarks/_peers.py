"""Other libraries' quantile models. Each fits, and returns a function from rows to quantiles."""

from functools import partial

import numpy as np
from _tables import as_integers, text_columns, with_calendar

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
MOST_ROUNDS, PATIENCE = 2000, 50


def for_boosters(table):
    """Give the boosters calendar columns and native categories."""
    table = with_calendar(table)
    for name in text_columns(table):
        table[name] = table[name].fillna("missing").astype(str).astype("category")
    return table


def for_quantile_forest(table):
    """It takes only numbers and no gaps: those go below all values, where a split finds them."""
    table = as_integers(with_calendar(table))
    return table.fillna(table.min() - 1)


def quantile_forest(X, y, seed, **settings):
    from quantile_forest import RandomForestQuantileRegressor

    model = RandomForestQuantileRegressor(n_jobs=-1, random_state=seed, **settings).fit(X, y)
    return partial(model.predict, quantiles=LEVELS)


def lightgbm(X, y, seed, stops_early=False):
    """Fit one model a level. To stop early, the first fifth of the shuffled rows is held out."""
    from lightgbm import LGBMRegressor, early_stopping

    def fit(level):
        model = LGBMRegressor(objective="quantile", alpha=level, random_state=seed, verbose=-1)
        if not stops_early:
            return model.fit(X, y)
        cut, stop = len(y) // 5, early_stopping(PATIENCE, verbose=False)
        model.set_params(n_estimators=MOST_ROUNDS, learning_rate=0.05)
        return model.fit(X[cut:], y[cut:], eval_set=[(X[:cut], y[:cut])], callbacks=[stop])

    models = [fit(level) for level in LEVELS]
    return lambda X: np.column_stack([model.predict(X) for model in models])


def xgboost(X, y, seed):
    from xgboost import XGBRegressor

    model = XGBRegressor(
        objective="reg:quantileerror",
        quantile_alpha=LEVELS,
        enable_categorical=True,
        random_state=seed,
    )
    return model.fit(X, y).predict


def catboost(X, y, seed):
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(
        loss_function="MultiQuantile:alpha=" + ",".join(map(str, LEVELS)),
        cat_features=text_columns(X),
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
    )
    return model.fit(X, y).predict


def chimeraboost(X, y, seed):
    from chimeraboost import ChimeraBoostQuantileRegressor

    model = ChimeraBoostQuantileRegressor(quantiles=LEVELS, random_state=seed)
    return model.fit(X, y, cat_features=text_columns(X) or None).predict


TUNED = {"min_samples_leaf": 5, "max_features": 0.5, "max_samples_leaf": None}
# How to prepare a table for each, and how to fit it.
PEERS = {
    "quantile-forest": (for_quantile_forest, quantile_forest),
    "quantile-forest, leaves of 5": (for_quantile_forest, partial(quantile_forest, **TUNED)),
    "LightGBM": (for_boosters, lightgbm),
    "LightGBM, stopped early": (for_boosters, partial(lightgbm, stops_early=True)),
    "XGBoost": (for_boosters, xgboost),
    "CatBoost": (for_boosters, catboost),
    "ChimeraBoost": (for_boosters, chimeraboost),
}
