"""One exact tree beside scikit-learn's, with `min_samples_leaf=1` on one thread.

Usage: python benchmarks/trees.py [DATA_FOLDER] [--only PATTERN] [--scale 0.01] [--json FILE]
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _report import command_line, duration, print_header, print_row, write_json
from _synthetic import friedman, scaled
from _tables import as_integers, geometric_mean, read_tables
from _timing import best_time
from sklearn.tree import DecisionTreeRegressor as PeerTree
from threadpoolctl import threadpool_limits

from torchml.tree import DecisionTreeRegressor

BUDGET = 0.3
DEPTHS = (8, None)
FEWEST_ROWS = 10_000
SHAPES = [(10_000, 10), (100_000, 20), (1_000_000, 10)]
# Each ratio's title, and the two times that it divides.
RATIOS = {
    "Times faster than absolute_error": ("absolute_error", "median"),
    "Times faster than squared_error": ("squared_error", "median"),
    "Level 0.9 over the median": ("level_0.9", "median"),
    "Weights over none": ("weighted", "median"),
    "Times faster on two threads": ("median", "two_threads"),
}


def problems(data: Path | None, scale: float) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """Yield a name, X, y, and whether to time two threads too."""
    for name, table in read_tables(data / "tables") if data else ():
        if len(table) >= FEWEST_ROWS:
            rows = as_integers(table).dropna().to_numpy(float)[: scaled(len(table), scale)]
            yield name, rows[:, :-1].copy(), rows[:, -1].copy(), False
    for shape in SHAPES:
        yield "friedman", *friedman(scaled(shape[0], scale), shape[1]), shape == SHAPES[-1]


def measure(X: np.ndarray, y: np.ndarray, depth: int | None, threads: bool) -> dict[str, Any]:
    def ours(**options: Any) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(max_depth=depth, min_samples_leaf=1, **{"n_jobs": 1} | options)

    def seconds(model: Any, weights: np.ndarray | None = None) -> float:
        return best_time(lambda: model.fit(X, y, sample_weight=weights), BUDGET)

    median = ours()
    peer = PeerTree(criterion="absolute_error", max_depth=depth, random_state=0)
    times = {
        "median": seconds(median),
        "level_0.9": seconds(ours(quantile=0.9)),
        "weighted": seconds(ours(), np.random.default_rng(0).random(len(y))),
        **({"two_threads": seconds(ours(n_jobs=2))} if threads else {}),
        "absolute_error": seconds(peer),
        "squared_error": seconds(PeerTree(max_depth=depth, random_state=0)),
    }
    return {
        "seconds": times,
        "ratios": {
            title: times[above] / times[below]
            for title, (above, below) in RATIOS.items()
            if below in times
        },
        "losses": [float(np.abs(y - model.predict(X)).mean()) for model in (median, peer)],
    }


def print_record(record: dict[str, Any]) -> None:
    times, ratios = record["seconds"], record["ratios"]
    print_row(
        record["name"],
        *(duration(times[name]) for name in ("median", "absolute_error", "squared_error")),
        *(f"{ratios[title]:.2f}" if title in ratios else "" for title in RATIOS),
        *(f"{loss:.6g}" for loss in record["losses"]),
    )


def print_summary(records: list[dict[str, Any]]) -> None:
    print_header("Ratio", "Geometric mean", "Least", "Greatest")
    for title in RATIOS:
        if ratios := [record["ratios"][title] for record in records if title in record["ratios"]]:
            print_row(title, *(f"{of(ratios):.2f}" for of in (geometric_mean, min, max)))


def main() -> None:
    arguments, records = command_line(__doc__), []
    print("Losses are mean absolute errors on the training rows.")
    print_header(
        "Data", "torchml", "absolute_error", "squared_error", *RATIOS, "Loss", "scikit-learn's loss"
    )
    for source, X, y, threads in problems(arguments.data, arguments.scale):
        for depth in DEPTHS:
            name = f"{source} {len(X):,} x {X.shape[1]}, depth {depth or 'full'}"
            if arguments.only.search(name):
                records.append({"name": name, **measure(X, y, depth, threads)})
                print_record(records[-1])
                write_json(arguments.json, records)
    print_summary(records)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
