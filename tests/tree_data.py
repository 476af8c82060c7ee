"""Random training data of the kinds that strain a split search."""

import numpy as np

from torchml.tree import DecisionTreeRegressor

FEATURES = {
    "smooth": lambda rng, shape: rng.normal(size=shape),
    "tied": lambda rng, shape: rng.normal(size=shape).round(1),
    "few": lambda rng, shape: rng.integers(-1, 3, shape).astype(float),
    "close": lambda rng, shape: 1 + 2.0**-52 * rng.integers(0, 3 * shape[0], shape),
    "single": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "missing": lambda rng, shape: _sprinkle(rng, shape, [np.nan], 0.25),
    "infinite": lambda rng, shape: _sprinkle(rng, shape, [np.inf, -np.inf, np.nan, -0.0], 0.3),
    "zeros": lambda rng, shape: _sprinkle(rng, shape, [0.0], 0.7),
}
TARGETS = {
    "smooth": lambda rng, signal: signal + rng.normal(size=signal.shape),
    "noise": lambda rng, signal: rng.normal(size=signal.shape),
    "exact": lambda _, signal: signal,
    "tied": lambda rng, signal: (signal + rng.normal(size=signal.shape)).round(1),
    "few": lambda rng, signal: (signal + rng.normal(size=signal.shape)).round(),
    "heavy": lambda rng, signal: signal + rng.standard_cauchy(signal.shape) ** 3,
    "zeros": lambda rng, signal: (rng.random(signal.shape) < 0.2) * np.exp(signal),
    "offset": lambda rng, signal: 1e12 + signal + rng.normal(size=signal.shape),
}
WEIGHTS = {
    "none": lambda _rng, _n: None,
    "whole": lambda rng, n: np.append(1.0, rng.integers(0, 4, n - 1)),
    "random": lambda rng, n: rng.exponential(size=n),
    "wild": lambda rng, n: 10 ** rng.uniform(-12, 12, n),
    "two-sizes": lambda rng, n: rng.choice([1e-12, 1e12], n),
}
LOSSES = {
    "median": {},
    "absolute": {"criterion": "absolute_error"},
    "squared": {"criterion": "squared_error"},
    "upper": {"quantile": 0.9},
    "lowest": {"quantile": 0.001},
    "highest": {"quantile": 0.9999},
    "several": {"quantile": [0.8, 0.1, 0.5]},
}


def tree(**options):
    return DecisionTreeRegressor(**{"min_samples_leaf": 1, **options})


def col(values):
    return np.array(values)[:, None]


def flat(n_rows):
    return np.zeros((n_rows, 1))


def draw(rng, n_rows, features="smooth", targets="smooth", weights="none", outputs=1, columns=3):
    """Return X, y and sample weights."""
    X = FEATURES[features](rng, (n_rows, columns))
    ranks = X.argsort(axis=0).argsort(axis=0) / n_rows
    y = TARGETS[targets](rng, ranks @ rng.normal(0, 2, (columns, outputs)))
    return X, y[:, 0] if outputs == 1 else y, WEIGHTS[weights](rng, n_rows)


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


def draw_any(rng, n_rows):
    """Return X, y and sample weights of kinds that are themselves drawn."""
    kinds = (pick(rng, options) for options in (FEATURES, TARGETS, WEIGHTS))
    return draw(rng, n_rows, *kinds, outputs=pick(rng, [1, 1, 2, 3]))


def _sprinkle(rng, shape, values, share):
    numbers = rng.normal(size=shape).round(2)
    return np.where(rng.random(shape) < share, rng.choice(values, shape), numbers)
