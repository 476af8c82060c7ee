"""Forests under monotonic constraints."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import torchml as ml
from torchml import _predictor
from torchml._core.losses import pinball
from torchml._core.trees.monotonic import split_directions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = np.array([1e-4, 0.01, 0.05, 0.3, 0.5, 0.7, 0.95, 0.99, 0.9999])
CONSTRAINTS = {"up": 1, "down": -1}


def forest(kind=ml.ensemble.RandomForestRegressor, **options):
    return kind(**{"n_estimators": 12, "random_state": 0, "n_jobs": 1, **options})


def stores(rng, n_rows=600):
    """The truth breaks both constraints: one at high levels, and one in the middle."""
    store = rng.integers(0, 60, n_rows)
    X = pd.DataFrame(
        {
            "up": rng.random(n_rows),
            "down": rng.integers(0, 12, n_rows) / 11,
            "store": [f"s{i}" for i in store],
            "region": np.array(["north", "south"])[store % 2],
        }
    )
    noise = (3 - 2.9 * X["up"]) * rng.normal(size=n_rows)
    y = 4 * X["up"] + 2 * np.cos(7 * X["down"]) + 3 * rng.normal(size=60)[store] + 9 * (store % 2)
    return X.mask(rng.random(X.shape) < 0.05), (y + noise).to_numpy()


def answers(model, X):
    yield from (model.predict(X), model.predict(X, LEVELS), model.predict_mean(X))
    yield from (model.predict_tail_mean(X, 0.9, side) for side in ("upper", "lower"))
    for coverage, side in [(0.2, "both"), (0.9, "both"), (0.95, "upper"), (0.3, "lower")]:
        yield from np.nan_to_num(model.predict_interval(X, coverage, side), posinf=0, neginf=0)


def assert_monotonic(model, X):
    rows = X[:8].reset_index(drop=True)
    rows.loc[0, "store"], rows.loc[1, ["store", "region"]] = "new", ["new", "east"]
    rows.loc[2, "up"] = rows.loc[3, "down"] = np.nan
    for column, direction in CONSTRAINTS.items():
        values = np.sort([-np.inf, np.inf, *np.linspace(0, 1, 12), *X[column].dropna()[:8]])
        grid = rows.loc[rows.index.repeat(len(values))].assign(**{column: np.tile(values, 8)})
        assert (np.diff(model.predict(grid, LEVELS)) >= 0).all()
        for found in answers(model, grid):
            assert (direction * np.diff(found.reshape(8, len(values), -1), axis=1) >= 0).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_samples_leaf": 1},
        {"criterion": "squared_error"},
        {"criterion": "squared_error", "min_samples_leaf": 5, "bootstrap": False},
        {"criterion": "absolute_error", "kind": ml.ensemble.ExtraTreesRegressor},
        {"quantile": [0.1, 0.9], "max_leaf_nodes": 20, "max_features": 1},
    ],
    ids=str,
)
def test_nothing_breaks_the_constraints(rng, options):
    X, y = stores(rng)
    assert_monotonic(forest(monotonic_cst=CONSTRAINTS, **options).fit(X, y), X)


def test_a_forest_without_them_fails_that_check(rng):
    X, y = stores(rng)
    with pytest.raises(AssertionError):
        assert_monotonic(forest(min_samples_leaf=5).fit(X, y), X)


@pytest.mark.parametrize("leaf", ["auto", 3])
def test_weights_outputs_and_saving(rng, leaf, tmp_path):
    X, y = stores(rng)
    weights = rng.lognormal(0, 2, len(y)) * (rng.random(len(y)) < 0.9)
    y = np.column_stack([y, 1e6 * (y + rng.normal(size=len(y)))])
    model = forest(monotonic_cst=[1, -1, 0, 0], min_samples_leaf=leaf).fit(X, y, weights)
    assert bool(model._fitted.state.predictor.encoding.statistics) == (leaf == "auto")
    model.save(tmp_path / "model.pt")
    loaded = ml.load(tmp_path / "model.pt")
    assert_monotonic(loaded, X)
    assert_array_equal(loaded.predict(X, LEVELS), model.predict(X, LEVELS))
    assert_array_equal(loaded.oob_quantiles([0.2]), model.oob_quantiles([0.2]))
    assert np.corrcoef(model.sample(X[:1], 300, 0)[0])[0, 1] > 0.5


def test_the_envelope_is_that_of_brute_force(rng):
    X = rng.integers(0, 5, (300, 3)).astype(float)
    nodes = forest(min_samples_leaf=1).fit(X, rng.random(300))._fitted.state.forest.trees.nodes
    values, directions = rng.random(len(nodes)), np.array([1, -1, 0], np.int8)
    envelope = _predictor.Envelope(
        nodes.router, split_directions(nodes, directions), values, nodes.depth.max()
    )
    grid = np.ascontiguousarray(np.indices((5, 5, 5)).reshape(3, -1).T, float)
    leaves = nodes.router.leaves(grid, nodes.roots)
    for row, found in zip(grid, envelope.values(grid, nodes.roots, leaves), strict=True):
        gaps, is_alike = (grid - row) * directions, grid[:, 2] == row[2]
        lower, higher = (values[leaves[is_alike & (g <= 0).all(axis=1)]] for g in (gaps, -gaps))
        assert_array_equal(found, (lower.max(axis=0) + higher.min(axis=0)) / 2)


TRUTHS = {
    "a weak column among strong ones": lambda x, e: x[0] + 5 * np.sin(6 * x[2]) + 0.1 * e,
    "interaction": lambda x, e: 10 * x[0] * x[1] + x[2] + 0.5 * e,
    "spread that grows": lambda x, e: np.exp(2 * x[0] + x[2] + 0.5 * e),
    "spread of another column": lambda x, e: 5 * x[0] + (0.1 + 3 * x[2]) * e,
    "mostly zero": lambda x, e: 10 * np.maximum(x[0] + e - 1, 0),
    "wild targets": lambda x, e: 5 * x[0] + e + 1e9 * (e > 3),
}


@pytest.mark.parametrize("leaf", ["auto", 5])
@pytest.mark.parametrize("truth", TRUTHS)
def test_a_true_constraint_costs_little_and_intervals_cover(rng, truth, leaf):
    X, noise = rng.random((3500, 3)), rng.normal(size=3500)
    y, levels = TRUTHS[truth](X.T, noise), np.array([0.1, 0.5, 0.9])
    new, losses = np.flatnonzero(y < 1e8)[1500:], []
    for constraints in (None, [1, 1, 0]):
        model = forest(n_estimators=30, min_samples_leaf=leaf, monotonic_cst=constraints)
        model.fit(X[:1500], y[:1500])
        losses.append(pinball(y[new, None] - model.predict(X[new], levels), levels).mean())
    assert losses[1] < 1.1 * losses[0]
    assert 0.76 < ml.metrics.coverage(y[new], *model.predict_interval(X[new], 0.8)) < 0.92


def test_out_of_bag_predictions_are_honest_and_in_order(rng):
    x = np.sort(rng.random(800))
    y = 3 * x + rng.normal(size=800)
    model = forest(min_samples_leaf=1, monotonic_cst=[1], oob_score=True, n_estimators=4)
    predicted = model.fit(x[:, None], y).oob_prediction_
    is_lost = (model._fitted.state.forest.out_of_bag_leaves() < 0).all(axis=1)
    assert is_lost.any()
    assert_array_equal(np.isnan(predicted), is_lost)
    assert (
        abs(np.corrcoef(predicted[~is_lost] - 3 * x[~is_lost], (y - 3 * x)[~is_lost])[0, 1]) < 0.1
    )
    assert 0 < model.oob_score_ < 0.3


def test_warm_start_threads_sparse_and_dask_give_the_same_forest(rng):
    X = rng.random((400, 3)) * (rng.random((400, 3)) < 0.7)
    y, options = X[:, 0] + rng.normal(size=400), {"monotonic_cst": [1, 0, -1]}
    expected = forest(**options).fit(X, y).predict(X, LEVELS)
    warm = forest(**options, n_estimators=5, warm_start=True).fit(X, y)
    assert_array_equal(warm.set_params(n_estimators=12).fit(X, y).predict(X, LEVELS), expected)
    assert_array_equal(forest(**options, n_jobs=3).fit(X, y).predict(X, LEVELS), expected)
    assert_array_equal(warm.predict(sparse.csr_array(X), LEVELS), expected)
    assert_array_equal(warm.predict(X[:1], LEVELS), expected[:1])
    lazy = forest(**options).fit(da.from_array(X, (100, 3)), da.from_array(y, 100))
    assert_array_equal(lazy.predict(X, LEVELS), expected)
    for changed in (None, [1, 0, 1]):
        with pytest.raises(ValueError, match="monotonic_cst"):
            warm.set_params(monotonic_cst=changed).fit(X, y)


def test_a_constrained_timestamp_never_turns_back(rng):
    X = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=500, freq="h")})
    y = np.arange(500) / 20 + X["time"].dt.hour + rng.normal(size=500)
    predicted = forest(monotonic_cst={"time": 1}).fit(X, y).predict(X, LEVELS)
    assert (np.diff(predicted, axis=0) >= 0).all()
    assert predicted[-1, 4] > predicted[0, 4] + 10


def test_neighbors_are_alike_in_the_free_columns(rng):
    X = rng.random((800, 2))
    model = forest(min_samples_leaf=3, monotonic_cst=[1, 0]).fit(X, X[:, 0] + 5 * X[:, 1])
    rows = np.array([[0.1, 0.7], [0.9, 0.7]])
    found, shares = model.neighbors(rows, 800)
    assert_array_equal(found[0], found[1])
    assert_allclose(shares.sum(axis=1), 1)
    assert np.abs(X[found[0, :10], 1] - 0.7).max() < 0.1
    assert (np.diff(model.leaf_indices(rows), axis=0) != 0).all()


@pytest.mark.parametrize("y", [[3.0], [0.1] * 30, [-1.7e308, 1.7e308] * 15, [0, 5e-324] * 15])
@pytest.mark.parametrize("criterion", ["quantile", "squared_error"])
def test_odd_targets_give_answers_within_their_range(y, criterion):
    X = np.arange(len(y), dtype=float)[:, None]
    model = forest(monotonic_cst=[1], criterion=criterion, n_estimators=2).fit(X, y)
    for found in (model.predict(X), model.predict(X, LEVELS)):
        assert ((min(y) <= found) & (found <= max(y))).all()
    assert model.predict(X[:0], LEVELS).shape == (0, len(LEVELS))


@pytest.mark.parametrize("bad", [[1], {"z": 1}, {"store": 1}, [2, 0, 0, 0]])
def test_bad_constraints_are_named(rng, bad):
    with pytest.raises(ValueError, match="monotonic_cst"):
        forest(monotonic_cst=bad).fit(*stores(rng, 50))
