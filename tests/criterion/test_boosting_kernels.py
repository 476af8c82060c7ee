"""The compiled steps of boosting, beside brute force."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from torchml import _predictor
from torchml._core.trees.grow import grow
from torchml._core.trees.kernels import criterion
from torchml._core.trees.presort import presort
from torchml._core.trees.rules import Rules


def squared_error(y, weights):
    return weights @ (y - np.average(y, weights=weights)) ** 2


def every_split(column, is_category):
    values = np.unique(column[~np.isnan(column)])
    if is_category:
        sides = (
            np.isin(column, values[list(c)]) for c in product([False, True], repeat=len(values))
        )
    else:
        sides = (column <= value for value in values)
    return [left | (np.isnan(column) & gaps) for left in sides for gaps in (False, True)]


@pytest.mark.parametrize("form", ["dense", "categories", "sparse", "constrained"])
@pytest.mark.parametrize("seed", range(8))
def test_every_split_of_unsorted_targets_is_the_best(form, seed):
    random, n_rows, least = np.random.default_rng(seed), 150, 1 if form == "categories" else 4
    X = np.column_stack([random.normal(size=n_rows), random.integers(4, size=(n_rows, 2))])
    X[:, 0] *= random.random(n_rows) < 0.6
    X[random.random(n_rows) < 0.1, 2] = np.nan
    y, weights = random.normal(size=n_rows) + X[:, 1] % 2, random.random(n_rows) ** (seed % 2)
    is_category = np.array([False, True, True]) & (form == "categories")
    table = sparse.csr_array(X) if form == "sparse" else X
    sample = presort(table, np.zeros((n_rows, 1)), weights if seed % 2 else None, is_category, 1)
    sample.features["direction"][1] = -(form == "constrained")
    rules = replace(Rules.of(sample, None, least), ranked=False, max_depth=3)
    nodes, loss = grow(replace(sample, y=y[sample.rows][None]), rules, seed, lambda: None)
    assert_array_equal(
        nodes.router.leaves(table, nodes.roots).ravel()[sample.rows],
        np.repeat(np.arange(len(nodes)), nodes.leaf_size),
    )
    assert len(nodes) > 3
    for node in np.flatnonzero(nodes.feature >= 0):
        rows = sample.rows[nodes.offsets[node] :][: nodes.size[node]]
        own, w = y[rows], weights[rows]
        best = min(
            squared_error(own[left], w[left]) + squared_error(own[~left], w[~left])
            for feature in range(3)
            for left in every_split(X[rows, feature], is_category[feature])
            if least <= left.sum() <= len(rows) - least
            if not sample.features["direction"][feature]
            or np.average(own[left], weights=w[left]) > np.average(own[~left], weights=w[~left])
        )
        assert loss[node + 1] + loss[nodes.right[node]] == pytest.approx(best)


def test_a_step_is_a_mean_in_which_far_rows_count_less(rng):
    leaves, residuals = rng.integers(3, size=50, dtype=np.int32), rng.standard_cauchy(50)
    weights = rng.random(50)
    says = weights * np.minimum(1, 2 / np.abs(residuals))
    expected = np.bincount(leaves, says * residuals, 4) / (np.bincount(leaves, says, 4) + 1)
    assert_allclose(criterion.leaf_steps(leaves, residuals, weights, 2.0, 1.0, 4)[0], expected)


def test_an_average_of_tables_leaves_trees_out_and_keeps_ties(rng):
    table = np.column_stack([np.full(9, 0.1), rng.random(9)])
    nodes = rng.integers(-1, 9, (30, 20), dtype=np.int32)
    found = _predictor.average_rows(nodes, table)
    assert (found[:, 0] == 0.1).all()
    assert_allclose(found[:, 1], [table[row[row >= 0], 1].mean() for row in nodes])


def test_interpolation_rises_with_the_place_and_the_table_to_the_last_bit(rng):
    places, row = np.linspace(0, 3, 1000), np.sort(rng.random(4))
    found = _predictor.interpolate(row[None], places[None])[0]
    assert_allclose(found, np.interp(places, range(4), row), atol=0.002)
    table = 0.7 + np.spacing(0.7) * rng.integers(2, size=(40, 4)).cumsum(0).cumsum(1)
    found = _predictor.interpolate(table, places[None])
    assert np.diff(found, axis=0).min() >= 0
    assert np.diff(found, axis=1).min() >= 0
