"""Simulated everyday tables whose true quantiles are known.

Each kind draws its own sizes, counts and noise. A target is `centre + spread * noise`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

N_NEW = 20_000
NOISES = [stats.norm(), stats.t(3), stats.lognorm(0.8), stats.expon(), stats.uniform(-1, 2)]


@dataclass
class Table:
    """The first `n` rows are for fitting, and the others are new."""

    X: pd.DataFrame
    y: np.ndarray
    n: int
    truth: Callable[[float], np.ndarray]  # each row's true quantile at a level
    n_units: int  # independent draws in the training rows: rows, categories or clusters
    fit_options: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_tied(self) -> bool:
        return len(np.unique(self.y[self.n :])) < 0.9 * (len(self.y) - self.n)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def numbers(rng, n):
    """Return numeric features, and a smooth signal of random strength in the first few."""
    x = rng.random((n + N_NEW, rng.integers(2, 13)))
    signal = x[:, :4] @ rng.normal(size=min(x.shape[1], 4)) + np.sin(6 * x[:, 0] * x[:, 1])
    return pd.DataFrame(x).add_prefix("x"), signal / signal.std() * log_uniform(rng, 0.1, 6)


def labels(codes):
    return [f"c{code}" for code in codes]


def finish(rng, X, n, centre, spread=1.0, n_units=None, noise=None):
    noise = noise or NOISES[rng.integers(len(NOISES))]
    y = centre + spread * noise.rvs(len(X), random_state=rng)
    return Table(X, y, n, lambda q: centre + spread * noise.ppf(q) + np.zeros(len(X)), n_units or n)


def smooth(rng, n):
    X, signal = numbers(rng, n)
    return finish(rng, X, n, signal)


def noise_only(rng, n):
    return finish(rng, numbers(rng, n)[0], n, 0.0)


def fanning_out(rng, n):
    X, signal = numbers(rng, n)
    return finish(rng, X, n, signal, np.exp(rng.uniform(1, 5) * X["x1"].to_numpy()))


def interaction(rng, n):
    X, _ = numbers(rng, n)
    X["a"], X["b"] = rng.integers(2, size=(2, len(X)))
    return finish(rng, X, n, log_uniform(rng, 1, 20) * (X["a"] != X["b"]).to_numpy())


def ids(rng, n, rows_each=None, effect=None):
    X, signal = numbers(rng, n)
    count = int(n / (rows_each or log_uniform(rng, 1.5, 100)))
    code = rng.integers(count, size=len(X))
    effect = log_uniform(rng, 0.5, 10) if effect is None else effect
    return finish(rng, X.assign(id=labels(code)), n, signal + rng.normal(0, effect, count)[code])


def meaningless_ids(rng, n):
    return ids(rng, n, effect=0)


def uneven_ids(rng, n):
    """A few large customers and a long tail, with many that are first met in new rows."""
    X, signal = numbers(rng, n)
    code = rng.zipf(rng.uniform(1.2, 1.8), len(X)) % 5000
    return finish(rng, X.assign(id=labels(code)), n, signal + rng.normal(0, 3, 5000)[code])


def ids_of_spread(rng, n):
    X, signal = numbers(rng, n)
    count = int(n / log_uniform(rng, 5, 200))
    code = rng.integers(count, size=len(X))
    return finish(rng, X.assign(id=labels(code)), n, signal, rng.lognormal(0, 0.8, count)[code])


def own_slopes(rng, n):
    X, _ = numbers(rng, n)
    code = rng.integers(count := rng.integers(5, 60), size=len(X))
    slopes = rng.normal(0, 8, count)[code]
    return finish(rng, X.assign(id=labels(code)), n, slopes * (X["x0"].to_numpy() - 0.5))


def rare_category(rng, n):
    X, signal = numbers(rng, n)
    code = rng.integers(n // rng.integers(15, 50), size=len(X))
    return finish(rng, X.assign(id=labels(code)), n, signal + rng.uniform(5, 30) * (code == 0))


def unseen_categories(rng, n):
    """The new rows come from stores that were never seen."""
    X, signal = numbers(rng, n)
    count = rng.integers(30, 400)
    code = np.append(rng.integers(count, size=n), rng.integers(count, count + 3000, N_NEW))
    centre = signal + rng.normal(0, log_uniform(rng, 1, 8), count + 3000)[code]
    return finish(rng, X.assign(id=labels(code)), n, centre, n_units=count)


def repeats(rng, n, share=None):
    """Some rows come from a price list, features and target alike."""
    X, signal = numbers(rng, n)
    table = finish(rng, X, n, signal)
    share, count = rng.uniform(0.05, 0.95) if share is None else share, rng.integers(50, 500)
    is_listed = rng.random(len(X)) < share
    source = np.where(is_listed, rng.integers(count, size=len(X)), np.arange(len(X)))
    y, truth = table.y[source], table.truth
    return Table(X.iloc[source], y, n, lambda q: np.where(is_listed, y, truth(q)), n)


def clustered(rng, n):
    X, signal = numbers(rng, n)
    size = rng.integers(3, 40)
    first = np.arange(len(X)) // size * size
    first[n:] = np.arange(n, len(X))  # each new row is of a new cluster
    X, effect = X.iloc[first].assign(own=rng.random(len(X))), log_uniform(rng, 0.5, 4)
    y = signal[first] + rng.normal(0, effect, len(X))[first] + rng.normal(size=len(X))
    truth = stats.norm(signal[first], np.hypot(1, effect)).ppf
    return Table(X, y, n, truth, n // size, {"clusters": first[:n]})


def mostly_zero(rng, n):
    X, _ = numbers(rng, n)
    chance = log_uniform(rng, 0.02, 0.3) * (0.5 + X["x0"].to_numpy())
    size = stats.lognorm(rng.uniform(0.5, 1.3), scale=1000)
    y = (rng.random(len(X)) < chance) * size.rvs(len(X), random_state=rng)
    return Table(X, y, n, lambda q: size.ppf((1 - (1 - q) / chance).clip(0)), n)


def counts(rng, n):
    X = pd.DataFrame(rng.integers(rng.integers(2, 8), size=(n + N_NEW, rng.integers(1, 5))))
    rate = stats.poisson(log_uniform(rng, 0.3, 10) * (1 + X[0].to_numpy()))
    return Table(X, rate.rvs(random_state=rng) * 1.0, n, rate.ppf, n)


def rare_spikes(rng, n):
    """A clear signal, and now and then a delay far larger than it."""
    X, signal = numbers(rng, n)
    return finish(rng, X, n, 3 * signal, noise=stats.lognorm(rng.uniform(1.2, 1.8)))


def wild_targets(rng, n, size=None):
    table = smooth(rng, n)
    rows = rng.choice(n, rng.integers(1, 6), replace=False)
    table.y[rows] += log_uniform(rng, 100, 1e9) if size is None else size
    return table


def heavy_row(rng, n):
    table, weights = smooth(rng, n), np.ones(n)
    weights[rng.integers(n)] = log_uniform(rng, 10, n)
    table.fit_options["sample_weight"] = weights
    return table


def gaps(rng, n):
    X, signal = numbers(rng, n)
    is_gap = rng.random(X.shape) < rng.uniform(0.05, 0.4)
    return finish(rng, X.mask(is_gap), n, np.where(is_gap[:, :4].any(axis=1), 2, signal))


KINDS = [
    *(smooth, noise_only, fanning_out, interaction, gaps),
    *(ids, meaningless_ids, uneven_ids, ids_of_spread, own_slopes, rare_category),
    *(unseen_categories, repeats, clustered),
    *(mostly_zero, counts, rare_spikes, wild_targets, heavy_row),
]


def reordered(table, rng):
    """Leave the training rows, sort them by target or by a column, or deal them in a cycle of 5."""
    n, by_target = table.n, np.argsort(table.y[: table.n])
    orders = [
        np.arange(n),
        by_target,
        np.argsort(table.X.iloc[:n, -1].to_numpy()),
        by_target[np.argsort(np.arange(n) % -(-n // 5), kind="stable")],
    ]
    order = orders[rng.integers(len(orders))]
    rows = np.append(order, np.arange(n, len(table.y)))
    options = {name: values[order] for name, values in table.fit_options.items()}
    truth = table.truth
    return Table(
        table.X.iloc[rows], table.y[rows], n, lambda q: truth(q)[rows], table.n_units, options
    )
