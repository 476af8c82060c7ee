"""Duels of the default settings, which tune and calibrate. The peers' defaults do neither."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import quantile_forest
import torch
from _duels import Duel, Rivals, forests, race, trees
from _peers import LEVELS, lightgbm
from _synthetic import friedman, scaled
from mapie.regression import SplitConformalRegressor
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator, clone

import torchml as ml

ENDS = [0.05, 0.95]


class SevenLightGBMs(BaseEstimator):
    """One default model for each level. Timestamps become calendar columns."""

    def fit(self, X: Any, y: Any) -> "SevenLightGBMs":
        self.predict_ = lightgbm(_calendar(X), y, 0)
        return self

    def predict(self, X: Any, _levels: Any = None) -> np.ndarray:
        return self.predict_(_calendar(X))


def _calendar(X: Any) -> Any:
    if "when" not in getattr(X, "columns", ()):
        return X
    when = X["when"].dt
    return X.assign(when=X["when"].astype("int64"), hour=when.hour, weekday=when.weekday)


def _ensembles(X: Any, y: Any, label: str, **options: Any) -> dict[str, Rivals]:
    shared = {"n_jobs": 2, "random_state": 0}
    pairs = {
        "RandomForestRegressor": quantile_forest.RandomForestQuantileRegressor(**shared),
        "ExtraTreesRegressor": quantile_forest.ExtraTreesQuantileRegressor(**shared),
        "GradientBoostingRegressor": SevenLightGBMs(),
        "AutoQuantileForest": SevenLightGBMs(),
    }
    return {
        name: Rivals(
            f"{name}, defaults, {label}",
            "seven LightGBM models" if isinstance(peer, SevenLightGBMs) else "quantile-forest",
            *(getattr(ml.ensemble, name)(**shared, **options), peer, X, y),
        )
        for name, peer in pairs.items()
    }


def default_trees(scale: float) -> Iterator[Duel]:
    for size in (1000, scaled(5000, scale), scaled(20_000, scale), scaled(100_000, scale)):
        rivals = trees(f"defaults, {size:,} x 10", *friedman(size))
        rivals.ours = ml.tree.DecisionTreeRegressor(n_jobs=1)
        yield rivals.fit()


def default_ensembles(scale: float) -> Iterator[Duel]:
    new = friedman(scaled(5000, scale), seed=1)[0]
    batches = {"one row": new[:1], "one row of a tensor": torch.from_numpy(new[:1]), "a batch": new}
    for size in (1000, scaled(20_000, scale)):
        for rivals in _ensembles(*friedman(size), f"{size:,} x 10").values():
            yield rivals.fit()
            for name, X in batches.items() if size > 1000 else ():
                yield rivals.use(f"seven levels, {name}", lambda m, X=X: m.predict(X, LEVELS))


def distributions(scale: float) -> Iterator[Duel]:
    (X, y), (new, y_new) = friedman(scaled(5000, scale)), friedman(scaled(2000, scale), seed=1)
    rivals = _ensembles(X, y, f"{len(y):,} x 10")
    forest, booster = rivals["RandomForestRegressor"], rivals["GradientBoostingRegressor"]
    tail = np.linspace(0.905, 0.995, 10).tolist()
    for name, ours, of_forest in [
        ("interval", lambda m: m.predict_interval(new), lambda m: m.predict(new, ENDS)),
        ("predict_mean", lambda m: m.predict_mean(new), lambda m: m.predict(new, "mean")),
        ("cdf", lambda m: m.cdf(new, y_new), lambda m: m.quantile_ranks(new, y_new)),
        ("sample", lambda m: m.sample(new, 7), lambda m: m.predict(new, LEVELS)),
        ("tail mean", lambda m: m.predict_tail_mean(new, 0.9), lambda m: m.predict(new, tail)),
    ]:
        yield forest.use(name, ours, of_forest)
        yield booster.use(f"{name} against predict", ours, lambda m: m.predict(new))


def _dated_table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    X, y = friedman(n_rows, 6)
    frame = pd.DataFrame(X).add_prefix("x")
    frame["shop"] = pd.Categorical([f"shop {i % 40}" for i in range(n_rows)])
    frame["when"] = pd.date_range("2022-01-01", "2024-01-01", n_rows).floor("min")
    return frame, y + np.arange(n_rows) % 40 / 4 + 5 * np.arange(n_rows) / n_rows


def forecasts(scale: float) -> Iterator[Duel]:
    X, y = _dated_table(scaled(11_000, scale))
    cut = len(y) * 10 // 11
    later, y_later = X[cut:], y[cut:]
    for name in ("RandomForestRegressor", "GradientBoostingRegressor"):
        rivals = _ensembles(X[:cut], y[:cut], f"{cut:,} dated rows")[name]
        rivals.peer, rivals.theirs = "seven LightGBM models", SevenLightGBMs()
        yield rivals.fit()
        for size, rows in {"one later row": later[:1], "later rows": later}.items():
            yield rivals.use(size, lambda m, X=rows: m.predict(X, LEVELS))
        yield rivals.use(
            "one record",
            lambda m, row=later.iloc[0].to_dict(): m.predict(row, LEVELS),  # noqa: B008
            lambda m: m.predict(later[:1]),
        )
        yield rivals.use(
            "update against predict", lambda m: m.update(later, y_later), lambda m: m.predict(later)
        )


def related_rows(scale: float) -> Iterator[Duel]:
    X, y = friedman(scaled(5000, scale))
    rivals = _ensembles(X, y, f"{len(y):,} x 10")["RandomForestRegressor"]
    ours, theirs, clusters = clone(rivals.ours), clone(rivals.theirs), np.arange(len(y)) // 5
    yield race(
        f"{rivals.name}: fit with clusters",
        rivals.peer,
        lambda: ours.fit(X, y, clusters=clusters),
        lambda: theirs.fit(X, y),
    )
    options = {"monotonic_cst": [0, 0, 0, 1, 1, 0, 0, 0, 0, 0], "n_jobs": 2, "random_state": 0}
    models = (each.RandomForestRegressor(**options) for each in (ml.ensemble, ensemble))
    rivals = Rivals(f"{rivals.name}, monotonic", "scikit-learn", *models, X, y)
    yield rivals.fit()
    yield rivals.use("predict a batch", lambda m: m.predict(X))


def conformal(scale: float) -> Iterator[Duel]:
    X, y = friedman(scaled(2000, scale))
    plain = forests("", X, y)
    ours = ml.conformal.ConformalRegressor(plain.ours, random_state=0)
    rivals = Rivals("ConformalRegressor", "quantile-forest", ours, plain.theirs, X, y)
    yield rivals.fit()
    fitted = linear_model.Ridge().fit(X, y)
    wrapper = ml.conformal.ConformalRegressor(fitted).calibrate(X, y)
    peer = SplitConformalRegressor(fitted).conformalize(X, y)
    yield race(
        "ConformalRegressor of scikit-learn's Ridge: calibrate",
        "MAPIE",
        lambda: ml.conformal.ConformalRegressor(fitted).calibrate(X, y),
        lambda: SplitConformalRegressor(fitted).conformalize(X, y),
    )
    for size, rows in {"one row": X[:1], "a batch": X}.items():
        yield rivals.use(
            f"interval, {size}",
            lambda m, X=rows: m.predict_interval(X),
            lambda m, X=rows: m.predict(X, ENDS),
        )
        yield race(
            f"ConformalRegressor of scikit-learn's Ridge: interval, {size}",
            "MAPIE",
            lambda X=rows: wrapper.predict_interval(X),
            lambda X=rows: peer.predict_interval(X),
        )


DEFAULT_DUELS = (
    default_trees,
    default_ensembles,
    distributions,
    forecasts,
    related_rows,
    conformal,
)
