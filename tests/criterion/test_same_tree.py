"""What must not change a tree: the processor, threads, storage, units and the order of rows."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same_splits
from scipy import sparse
from tree_data import LOSSES, draw, draw_any, pick, tree

from torchml import _criterion
from torchml._core.trees import grow, kernels, presort

each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
OPTIONS = {
    "plain": {},
    "auto": {"min_samples_leaf": "auto"},
    "features": {"max_features": 1},
    "weighed features": {"max_features": 1, "min_weight_fraction_leaf": 0.05},
    "random": {"splitter": "random"},
    "leaves": {"max_leaf_nodes": 25},
    "monotonic": {"monotonic_cst": [1, -1, 0]},
}
each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


@pytest.mark.skipif(kernels.criterion is _criterion, reason="needs a processor with AVX2")
@pytest.mark.parametrize("build", ["_criterion", "_criterion_avx2"])
@pytest.mark.parametrize("seed", range(25))
def test_all_builds_give_the_same_bits(seed, build, monkeypatch):
    rng = np.random.default_rng(seed)
    data = draw_any(rng, 2500)
    options = {**LOSSES[pick(rng, LOSSES)], **OPTIONS[pick(rng, OPTIONS)], "random_state": 0}
    vectorised = tree(**options).fit(*data)
    for module in (grow, presort):
        monkeypatch.setattr(module, "criterion", import_module(f"torchml.{build}"))
    plain = tree(**options).fit(*data)
    assert_same_splits(vectorised, plain)
    assert_array_equal(vectorised.tree_.impurity, plain.tree_.impurity)


@pytest.mark.parametrize("storage", ["dense", "sparse", "frame"])
@pytest.mark.parametrize("options", [{}, {"max_features": 3, "splitter": "random"}])
def test_any_number_of_threads(rng, storage, options):
    X, y, w = draw(rng, 10_000, "zeros", "tied", "whole", outputs=2, columns=8)
    if storage == "sparse":
        X = sparse.csr_array(X)
    elif storage == "frame":
        X = pd.DataFrame(X).rename(columns=str).assign(kind=rng.choice(list("abcde"), len(y)))
    first, *others = (tree(n_jobs=n, random_state=0, **options).fit(X, y, w) for n in (1, 2, 7))
    for other in others:
        assert_same_splits(first, other)
        assert_array_equal(first.predict(X, [0.2, 0.5]), other.predict(X, [0.2, 0.5]))


@each_option
@pytest.mark.parametrize("features", ["zeros", "infinite", "few"])
def test_sparse_equals_dense(rng, features, options):
    X, y, w = draw(rng, 400, features, "tied", "whole")
    for loss in LOSSES.values():
        dense = tree(random_state=0, **loss, **options).fit(X, y, w)
        stored = tree(random_state=0, **loss, **options).fit(sparse.csr_array(X), y, w)
        assert_same_splits(dense, stored)
        assert_array_equal(dense.predict(X), stored.predict(sparse.csc_array(X)))


def test_sparse_with_repeated_unordered_and_zero_entries(rng):
    columns = rng.integers(0, 6, 800)
    X = sparse.csr_array((rng.integers(-1, 2, 800) * 1.0, columns, np.arange(0, 801, 4)))
    y = rng.normal(size=200)
    model = tree().fit(X, y)
    assert_array_equal(X.indices, columns)
    assert_same_splits(model, tree().fit(X.toarray(), y))
    assert_array_equal(model.predict(X), model.predict(X.toarray()))


def test_sparse_without_entries():
    assert tree(max_features=1).fit(sparse.csr_array((5, 3)), range(5)).get_n_leaves() == 1


@each_loss
@each_option
def test_whole_weights_are_repeated_rows(rng, loss, options):
    X, y, w = draw(rng, 300, "missing", "tied", "whole")
    options = {**options, **loss, "min_samples_leaf": 1, "random_state": 0}
    weighted = tree(**options).fit(X, y, w)
    repeated = tree(**options).fit(X.repeat(w.astype(int), 0), y.repeat(w.astype(int)))
    assert_same_splits(weighted, repeated)
    assert_array_equal(weighted.predict(X, [0.1, 0.5]), repeated.predict(X, [0.1, 0.5]))


@each_loss
@each_option
def test_units_and_order_of_rows(rng, loss, options):
    X, y, w = draw(rng, 400, "tied", "tied", "whole")
    options = {**options, **loss, "random_state": 0}
    model = tree(**options).fit(X, y, w)
    for factor, shift in [(1.8, 32), (0.1, 273.15), (1e-200, 0), (1e300, 0)]:
        other = tree(**options).fit(X, y * factor + shift, w)
        assert_same_splits(model, other)
        assert_allclose((other.predict(X) - shift) / factor, model.predict(X), atol=1e-9)
    for factor in (1 / 3, 1e-300, 1e300):
        assert_same_splits(model, tree(**options).fit(X, y, w * factor))
    if model.min_samples_leaf != "auto":  # which deals rows to folds by their position
        order = rng.permutation(len(y))
        assert_same_splits(model, tree(**options).fit(X[order], y[order], w[order]))
