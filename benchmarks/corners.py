"""Every public feature, through each interface, beside its fastest peer.

Both sides get the same input and settings: one thread for a tree, two for anything else.
Usage: python benchmarks/corners.py [DATA_FOLDER] [--only PATTERN] [--scale 0.01] [--json FILE]
"""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
from _default_duels import DEFAULT_DUELS
from _duels import Duel, Rivals, forests, import_time, race, ridges, trees
from _report import command_line, duration, print_header, print_row, write_json
from _synthetic import friedman, scaled
from _tables import read_tables
from _timing import best_time
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import ensemble, metrics, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from threadpoolctl import threadpool_limits

import torchml as ml

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
ENDS = [0.05, 0.95]
INTERFACES = {
    "NumPy": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "tensor": torch.from_numpy,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
    "Arrow": lambda X: pa.table({f"x{index}": column for index, column in enumerate(X.T)}),
    "sparse": lambda X: sparse.csr_array(X * (X > 0.7)),
}
TREE_OPTIONS = {
    "squared_error": {"criterion": "squared_error"},
    "max_depth=3": {"max_depth": 3},
    "max_features=sqrt": {"max_features": "sqrt"},
    "max_leaf_nodes=100": {"max_leaf_nodes": 100},
    "min_samples_leaf=20": {"min_samples_leaf": 20},
    "pruned": {"ccp_alpha": 0.001},
    "random splitter": {"splitter": "random"},
    "random splitter, squared_error": {"splitter": "random", "criterion": "squared_error"},
    "monotonic": {"monotonic_cst": [0, 0, 0, 1, 1, 0, 0, 0, 0, 0]},
}


def predictions(rivals: Rivals, batches: dict[str, Any], **options: Any) -> Iterator[Duel]:
    for size, X in batches.items():
        yield rivals.use(f"predict {size}", lambda model, X=X: model.predict(X, **options))


def new_axes() -> Any:
    return FigureCanvasAgg(Figure()).figure.subplots()


def interfaces(scale: float) -> Iterator[Duel]:
    small, large = friedman(1000), friedman(scaled(20_000, scale))
    new = friedman(scaled(100_000, scale), seed=1)[0]
    for name, convert in INTERFACES.items():
        one, some, many = (convert(new[:size]) for size in (1, 1000, None))
        for make in (trees, ridges):
            for X, y in (small, large):
                rivals = make(f"{name} {len(y):,} x 10", convert(X), y)
                yield rivals.fit()
            yield from predictions(rivals, {"one row": one, "a large batch": many})
        rivals = forests(f"{name} 1,000 x 10", convert(small[0]), small[1])
        yield rivals.fit()
        yield from predictions(rivals, {"one row": one, "a batch": some}, quantiles=LEVELS)


def tree_fits(scale: float) -> Iterator[Duel]:
    rng = np.random.default_rng(0)
    X, y = friedman(scaled(20_000, scale))
    awkward = {
        "three outputs": (X, np.c_[y, y * X[:, 5], X[:, 6]]),
        "missing values": (np.where(rng.random(X.shape) < 0.2, np.nan, X), y),
        "tied features": (np.floor(X * 4), y),
        "tied targets": (X, np.floor(y / 8)),
        "sorted targets": (X[y.argsort()], np.sort(y)),
        "heavy tails": (X, y + rng.standard_cauchy(len(y))),
        "1,000 features": friedman(scaled(1000, scale), 1000),
    }
    for name, data in awkward.items():
        yield trees(name, *data).fit()
    for name, options in TREE_OPTIONS.items():
        yield trees(name, X, y, **options).fit()
    yield trees("90% zeros, depth 20", X, y * (rng.random(len(y)) < 0.1), max_depth=20).fit()
    yield trees("100 x 10", *friedman(100)).fit()
    yield trees("level 0.9", X, y, 0.9).fit()
    yield trees("seven levels", X, y, LEVELS).fit()
    yield trees("weights", X, y).fit(sample_weight=rng.random(len(y)))
    yield trees("wild weights", X, y).fit(sample_weight=10 ** rng.uniform(-6, 6, len(y)))
    wide = sparse.random_array((scaled(2000, scale), 5000), density=0.002, format="csr", rng=rng)
    target = wide @ rng.normal(size=wide.shape[1])
    for criterion in ("absolute_error", "squared_error"):
        name = f"sparse, 5,000 features, {criterion}"
        rivals = trees(name, wide, target, max_depth=8, criterion=criterion)
        yield rivals.fit()
    yield from predictions(rivals, {"a batch": wide})
    text = pd.DataFrame(np.floor(X * 20).astype(int).astype(str)).add_prefix("x")
    rivals = trees("text columns", text, y)
    rivals.theirs = make_pipeline(OrdinalEncoder(), rivals.theirs)
    yield rivals.fit()
    yield from predictions(rivals, {"one row": text[:1], "a batch": text})


def tree_uses(scale: float, folder: Path) -> Iterator[Duel]:
    X, y = friedman(scaled(20_000, scale))
    rivals, small = trees("full depth", X, y), trees("depth 4", X, y, max_depth=4)
    for size, rows in {"one row": X[:1], "a batch": X}.items():
        for name, action in {
            "seven levels": lambda m, X=rows: m.predict(X, LEVELS),
            "interval": lambda m, X=rows: m.predict_interval(X),
        }.items():
            # The peer has no such call, so its plain prediction is the bar.
            yield rivals.use(
                f"{name} against predict, {size}", action, lambda m, X=rows: m.predict(X)
            )
    yield rivals.use("leaf_indices", lambda m: m.leaf_indices(X), lambda m: m.apply(X))
    yield rivals.use("decision_path", lambda m: m.decision_path(X))
    yield rivals.use("score", lambda m: m.score(X, y))
    yield rivals.use("importances", lambda m: m.feature_importances_)
    yield rivals.use("pruning path", lambda m: m.cost_complexity_pruning_path(X, y))
    yield from rivals.files(folder)
    yield from predictions(small, {"a batch": X})
    yield small.use("export_text", lambda m: ml.tree.export_text(m), tree.export_text)
    yield small.use(
        "plot",
        lambda m: ml.plot.tree(m, ax=new_axes()),
        lambda m: tree.plot_tree(m, ax=new_axes()),
    )


def large_forests(scale: float, folder: Path) -> Iterator[Duel]:
    X, y = friedman(scaled(20_000, scale))
    new = friedman(scaled(10_000, scale), seed=1)[0]
    rivals = forests(f"100 trees on {len(y):,} x 10", X, y)
    yield rivals.fit()
    yield from predictions(rivals, {"one row": new[:1], "a large batch": new}, quantiles=LEVELS)
    yield from rivals.files(folder)
    yield forests("extra trees", X, y, "ExtraTrees").fit()
    yield forests("absolute_error", X, y, criterion="absolute_error", n_estimators=10).fit()
    yield forests("weights", X, y, n_estimators=10).fit(sample_weight=X[:, 9])


def fastest_forests(scale: float) -> Iterator[Duel]:
    """These peers predict only means, and are the fastest that we found at that."""
    X, y = friedman(scaled(100_000, scale))
    ours, name = forests("", X, y).ours, f"forest, 100 trees on {len(y):,} x 10: fit"

    def intelex() -> None:
        from sklearnex.ensemble import RandomForestRegressor

        RandomForestRegressor(min_samples_leaf=5, n_jobs=2, random_state=0).fit(X, y)

    def yggdrasil() -> None:
        import ydf

        options = {"num_trees": 100, "min_examples": 5, "max_depth": -1, "num_threads": 2}
        options |= {"num_candidate_attributes": -1, "compute_oob_performances": False}
        learner = ydf.RandomForestLearner("y", task=ydf.Task.REGRESSION, **options)
        learner.train({"y": y} | {f"x{i}": column for i, column in enumerate(X.T)}, verbose=0)

    for peer, fit in {"scikit-learn-intelex": intelex, "YDF": yggdrasil}.items():
        yield Duel(
            name, peer, lambda f=fit: (_best_of_three(lambda: ours.fit(X, y)), _best_of_three(f))
        )


def _best_of_three(fit: Callable[[], object]) -> float:
    """The first call also imports the peer."""
    return min(best_time(fit, 0) for _ in range(3))


def forest_uses(scale: float) -> Iterator[Duel]:
    X, y = friedman(scaled(2000, scale))
    rivals = forests(f"{len(y):,} x 10", X, y)
    yield rivals.use("interval", lambda m: m.predict_interval(X), lambda m: m.predict(X, ENDS))
    yield rivals.use("cdf", lambda m: m.cdf(X, y), lambda m: m.quantile_ranks(X, y))
    yield rivals.use("neighbors", lambda m: m.neighbors(X, 5), lambda m: m.proximity_counts(X, 5))
    yield rivals.use("sample", lambda m: m.sample(X, 7), lambda m: m.predict(X, LEVELS))
    yield rivals.use("leaf_indices", lambda m: m.leaf_indices(X), lambda m: m.apply(X))
    yield rivals.use("importances", lambda m: m.feature_importances_)
    yield rivals.use(
        "out of bag",
        lambda m: m.oob_quantiles(LEVELS),
        lambda m: m.predict(X, LEVELS, oob_score=True),
    )
    plain = ensemble.RandomForestRegressor(min_samples_leaf=5, n_jobs=2, random_state=0)
    means = Rivals("forest, means", "scikit-learn", rivals.ours, plain, X, y)
    yield means.fit()
    yield means.use("predict_mean", lambda m: m.predict_mean(X), lambda m: m.predict(X))


def ridge_uses(scale: float, folder: Path) -> Iterator[Duel]:
    X, y = friedman(scaled(20_000, scale))
    yield ridges("50 x 10", X[:50], y[:50]).fit()
    yield ridges("1,000 x 10", *friedman(1000), "RidgeCV").fit()
    yield ridges("weights", X, y).fit(sample_weight=X[:, 9])
    yield ridges("three outputs", X, np.c_[y, X[:, 5:7]]).fit()
    rivals = ridges("fitted", X, y)
    yield rivals.use("score", lambda m: m.score(X, y))
    yield from rivals.files(folder)


def scores(scale: float) -> Iterator[Duel]:
    for size in (100, scaled(1_000_000, scale)):
        y, guess = np.random.default_rng(0).normal(size=(2, size))
        yield from score_duels(y, guess, guess - 1, guess + 1, np.add.outer(guess, LEVELS))


def score_duels(y: Any, guess: Any, low: Any, high: Any, table: Any) -> Iterator[Duel]:
    def pinball(predicted: Any, level: float) -> float:
        return metrics.mean_pinball_loss(y, predicted, alpha=level)

    ours, tensors = ml.metrics, (torch.from_numpy(y), torch.from_numpy(guess))
    for name, *sides in [
        ("pinball_loss", lambda: ours.pinball_loss(y, guess, 0.9), lambda: pinball(guess, 0.9)),
        (
            "pinball_loss, tensor",
            lambda: ours.pinball_loss(*tensors, 0.9),
            lambda: pinball(guess, 0.9),
        ),
        ("crps", lambda: ours.crps(y, table, LEVELS), lambda: [*map(pinball, table.T, LEVELS)]),
        (
            "interval_score",
            lambda: ours.interval_score(y, low, high, 0.9),
            lambda: 20 * (pinball(low, 0.05) + pinball(high, 0.95)),
        ),
    ]:
        yield race(f"metrics, {len(y):,} rows: {name}", "scikit-learn", *sides)
    yield race(
        f"metrics, {len(y):,} rows: coverage",
        "NumPy, unchecked",
        lambda: ours.coverage(y, low, high),
        lambda: np.mean((low <= y) & (y <= high)),
    )


def flights(data: Path | None, scale: float) -> Iterator[Duel]:
    """A raw frame of text and dates against floats: one column for each feature that it yields."""
    for _, table in read_tables(data / "tables", ["flights"]) if data else ():
        rows = table[: scaled(len(table), scale)]
        X, y = rows.iloc[:, :-1], rows.iloc[:, -1].to_numpy(float)
        model = ml.tree.DecisionTreeRegressor(min_samples_leaf=20, n_jobs=1)
        floats = np.ascontiguousarray(model.fit(X, y)._require_fit().schema.encode(X), float)
        for name, frame in {"pandas": X, "Polars": pl.from_pandas(X)}.items():
            yield race(
                f"tree, flights in {name}: fit",
                f"torchml on {floats.shape[1]} float columns",
                lambda m=model, X=frame, y=y: m.fit(X, y),
                lambda m=model, X=floats, y=y: m.fit(X, y),
            )
        yield race(
            "tree, defaults, flights in pandas: fit",
            "scikit-learn absolute_error on those floats",
            lambda X=X, y=y: ml.tree.DecisionTreeRegressor(n_jobs=1).fit(X, y),
            lambda X=floats, y=y: tree.DecisionTreeRegressor(criterion="absolute_error").fit(X, y),
        )


def imports() -> Iterator[Duel]:
    ours = "torchml.tree, torchml.ensemble, torchml.linear_model, torchml.metrics"
    theirs = "sklearn.tree, sklearn.ensemble, sklearn.linear_model, sklearn.metrics"
    name = "import, beyond our dependencies"
    yield Duel(name, "scikit-learn", lambda: (import_time(ours), import_time(theirs)))


def every_duel(data: Path | None, scale: float, folder: Path) -> Iterator[Duel]:
    return chain(
        *(group(scale) for group in (interfaces, tree_fits, forest_uses, scores, *DEFAULT_DUELS)),
        *(group(scale, folder) for group in (tree_uses, large_forests, ridge_uses)),
        flights(data, scale),
        imports(),
        fastest_forests(scale),
    )


def print_record(record: dict[str, Any]) -> None:
    show = duration if record["unit"] == "seconds" else lambda size: f"{size / 1000:,.1f} kB"
    costs = show(record["ours"]), show(record["theirs"])
    print_row(record["name"], record["peer"], *costs, f"{record['ratio']:.2f}")


def main() -> None:
    arguments, records = command_line(__doc__), []
    titles = "Feature", "Peer", "torchml", "The peer", "Times better"
    print_header(*titles)
    with TemporaryDirectory() as folder:
        for name, peer, run, unit in every_duel(arguments.data, arguments.scale, Path(folder)):
            if arguments.only.search(name):
                ours, theirs = run()
                costs = {"ours": ours, "theirs": theirs, "ratio": theirs / ours}
                records.append({"name": name, "peer": peer, "unit": unit, **costs})
                print_record(records[-1])
                write_json(arguments.json, records)
    print("\nThe same rows, worst first:")
    print_header(*titles)
    for record in sorted(records, key=lambda record: record["ratio"]):
        print_record(record)


if __name__ == "__main__":
    torch.set_num_threads(2)
    with threadpool_limits(2):
        main()
