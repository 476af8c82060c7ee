"""Ways to set a feature against its peer. Nothing is fitted or timed until a duel is run."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import quantile_forest
from _timing import best_time
from sklearn import linear_model, tree
from sklearn.base import clone

import torchml as ml

BUDGET = 0.12
DEPENDENCIES = "joblib, narwhals, numpy, scipy.linalg, scipy.sparse, sklearn.base, torch, tqdm"

Action = Callable[[Any], object]


class Duel(NamedTuple):
    name: str
    peer: str
    run: Callable[[], tuple[float, float]]  # our cost, then the peer's
    unit: str = "seconds"


def race(name: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object]) -> Duel:
    return Duel(name, peer, lambda: (best_time(ours, BUDGET), best_time(theirs, BUDGET)))


@dataclass
class Rivals:
    """One of our models and its peer, with the data that both are fitted to."""

    name: str
    peer: str
    ours: Any
    theirs: Any
    X: Any
    y: Any

    @cached_property
    def fitted(self) -> tuple[Any, Any]:
        return clone(self.ours).fit(self.X, self.y), clone(self.theirs).fit(self.X, self.y)

    def fit(self, **options: Any) -> Duel:
        def run() -> tuple[float, float]:
            models = clone(self.ours), clone(self.theirs)
            times = [
                best_time(lambda m=m: m.fit(self.X, self.y, **options), BUDGET) for m in models
            ]
            self.fitted = models  # a slow peer is fitted only once
            return times[0], times[1]

        return Duel(f"{self.name}: fit", self.peer, run)

    def use(self, name: str, ours: Action, theirs: Action | None = None) -> Duel:
        """Time an action on each fitted model; the same on both unless `theirs` is given."""

        def run() -> tuple[float, float]:
            model, peer = self.fitted
            ours(model)  # a first call may fill caches, which would use up the budget
            return race(name, self.peer, lambda: ours(model), lambda: (theirs or ours)(peer)).run()

        return Duel(f"{self.name}: {name}", self.peer, run)

    def files(self, folder: Path) -> Iterator[Duel]:
        """Set `save` and `load` against a pickle, which is the peers' quickest format."""
        path, pickled = folder / "model.pt", folder / "peer.pickle"

        def dump(peer: Any) -> None:
            with pickled.open("wb") as file:
                pickle.dump(peer, file, pickle.HIGHEST_PROTOCOL)

        def sizes() -> tuple[float, float]:
            self.fitted[0].save(path)
            dump(self.fitted[1])
            return path.stat().st_size, pickled.stat().st_size

        def loads() -> tuple[float, float]:
            sizes()
            return race("", "", lambda: ml.load(path), lambda: _unpickle(pickled)).run()

        yield self.use("save", lambda model: model.save(path), dump)
        yield Duel(f"{self.name}: load", self.peer, loads)
        yield Duel(f"{self.name}: file size", self.peer, sizes, "bytes")


def trees(name: str, X: Any, y: Any, quantile: Any = 0.5, **options: Any) -> Rivals:
    shared = {"min_samples_leaf": 1, "random_state": 0, **options}
    ours = ml.tree.DecisionTreeRegressor(quantile=quantile, n_jobs=1, **shared)
    theirs = tree.DecisionTreeRegressor(**{"criterion": "absolute_error", **shared})
    return Rivals(f"tree, {name}", f"scikit-learn {theirs.criterion}", ours, theirs, X, y)


def forests(name: str, X: Any, y: Any, kind: str = "RandomForest", **options: Any) -> Rivals:
    shared = {"criterion": "squared_error", "min_samples_leaf": 5, "max_features": None}
    shared |= {"bootstrap": True, "n_jobs": 2, "random_state": 0, **options}
    ours = getattr(ml.ensemble, f"{kind}Regressor")(**shared)
    theirs = getattr(quantile_forest, f"{kind}QuantileRegressor")(max_samples_leaf=None, **shared)
    return Rivals(f"forest, {name}", "quantile-forest", ours, theirs, X, y)


def ridges(name: str, X: Any, y: Any, kind: str = "Ridge") -> Rivals:
    models = (getattr(each, kind)(fit_intercept=True) for each in (ml.linear_model, linear_model))
    return Rivals(f"{kind}, {name}", "scikit-learn", *models, X, y)


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def import_time(modules: str) -> float:
    """Return the seconds to import modules in a new process that has our dependencies loaded."""
    script = (
        f"import time, {DEPENDENCIES}; start = time.perf_counter(); "
        f"import {modules}; print(time.perf_counter() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-P", "-c", script]))
