"""Ridge and RidgeCV beside scikit-learn on two threads: time, error, memory and NIST digits.

Usage: python benchmarks/ridge.py [DATA_FOLDER] [--scale 0.01]
"""

import argparse
import json
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from _timing import best_time
from sklearn import linear_model as peer
from threadpoolctl import threadpool_limits

from torchml import linear_model as ours

BUDGET = 0.6


class Work(NamedTuple):
    name: str
    shape: tuple[int, ...]
    target: float
    outputs: tuple[int, ...] = ()
    model: str = "Ridge"


WORKS = [
    Work("Ridge", (1_000_000, 20), 2),
    Work("Ridge", (200_000, 100), 2),
    Work("Ridge, 100 outputs", (20_000, 256), 1.5, outputs=(100,)),
    Work("Ridge", (500, 10_000), 1.5),
    Work("Ridge", (20_000, 768), 1.2),
    Work("RidgeCV, 30 alphas", (200_000, 100), 8, model="RidgeCV"),
    Work("Ridge, a batch against a loop", (1_000, 50, 16), 30),
]


def fit(library: Any, work: Work, X: Any, y: Any) -> np.ndarray:
    """Return the coefficients; scikit-learn fits a batch one task at a time."""
    if library is peer and X.ndim == 3:
        return np.array([fit(peer, work, *task) for task in zip(X, y, strict=True)])
    options = {"alphas": np.logspace(-3, 5, 30)} if work.model == "RidgeCV" else {}
    return np.asarray(getattr(library, work.model)(fit_intercept=True, **options).fit(X, y).coef_)


def reference(work: Work, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return scikit-learn's float64 answer for the same values."""
    return fit(peer, work, X.astype(np.float64), y.astype(np.float64))


def error(coef: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(coef - expected).max() / np.abs(expected).max())


def peak_memory(function: Callable[[], Any]) -> int:
    """Return the most bytes that NumPy and Python held at once; torch's are not traced."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(work: Work, X: np.ndarray, y: np.ndarray) -> None:
    expected, tensors = reference(work, X, y), (torch.from_numpy(X), torch.from_numpy(y))
    peer_time = best_time(lambda: fit(peer, work, X, y), BUDGET)
    peer_error = error(fit(peer, work, X, y), expected)
    inputs = {"tensor": tensors} if X.ndim == 3 else {"NumPy": (X, y), "tensor": tensors}
    for kind, data in inputs.items():

        def run(data: tuple[Any, Any] = data) -> np.ndarray:
            return fit(ours, work, *data)

        seconds = best_time(run, BUDGET)
        memory = f"{peak_memory(run) / X.nbytes:.1%}" if X.ndim == 2 else ""
        print(
            f"| {work.name} | {' x '.join(f'{size:,}' for size in X.shape)} | {kind} {X.dtype} "
            f"| {seconds * 1e3:.1f} | {peer_time * 1e3:.1f} | {peer_time / seconds:.2f} "
            f"| {work.target} | {error(run(), expected):.0e} | {peer_error:.0e} | {memory} |"
        )


def speed(scale: float) -> None:
    print("Errors are relative to scikit-learn's float64 coefficients for the same values.\n")
    print(
        "| Work | X | Input | torchml, ms | scikit-learn, ms | Times faster | Target "
        "| Error | scikit-learn's error | Extra memory, of X |\n" + "|---" * 10 + "|"
    )
    rng = np.random.default_rng(0)
    for work in WORKS:
        X = rng.normal(size=(max(int(work.shape[0] * scale), 2), *work.shape[1:]))
        y = X @ rng.normal(size=(X.shape[-1], *work.outputs))
        y += 1 + rng.normal(size=y.shape)
        for dtype in (np.float64, np.float32):
            compare(work, X.astype(dtype, copy=False), y.astype(dtype, copy=False))


def digits(model: Any, problem: dict[str, Any]) -> float:
    """Return the correct digits of the worst coefficient."""
    model.set_params(fit_intercept=problem["fit_intercept"])
    model.fit(np.array(problem["X"]), np.array(problem["y"]))
    exact = np.r_[problem["intercept_float64_exact"], problem["coef_float64_exact"]]
    missed = np.abs(np.r_[model.intercept_, model.coef_] - exact)
    return float(-np.log10(max((missed / np.where(exact, np.abs(exact), 1)).max(), 1e-16)))


def accuracy(folder: Path) -> None:
    print("\n| NIST problem | torchml, digits | scikit-learn's Ridge | Its LinearRegression |")
    print("|---" * 4 + "|")
    for path in sorted(folder.glob("*.json")):
        problem = json.loads(path.read_text())
        models = ours.Ridge(alpha=0), peer.Ridge(alpha=0), peer.LinearRegression()
        print(f"| {path.stem} |", *(f"{digits(model, problem):.1f} |" for model in models))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a folder that holds nist/*.json")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of rows to use")
    arguments = parser.parse_args()
    torch.set_num_threads(2)
    with threadpool_limits(2):
        speed(arguments.scale)
    if arguments.data:
        accuracy(arguments.data / "nist")


if __name__ == "__main__":
    main()
