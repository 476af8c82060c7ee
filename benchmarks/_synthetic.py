"""Generated data for the speed benchmarks."""

import numpy as np


def friedman(n_rows: int, n_features: int = 10, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return Friedman's first problem: five features that matter, the rest noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    a, b, c, d, e = X[:, :5].T
    signal = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return X, signal + rng.normal(size=n_rows)


def scaled(n_rows: int, scale: float) -> int:
    return max(round(n_rows * scale), 50)
