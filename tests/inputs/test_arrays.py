from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from torchml._inputs import (
    Schema,
    check_integer,
    check_levels,
    check_real,
    check_sample_weight,
    check_targets,
)

MATRIX = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_arrays_of_any_strides_are_not_copied(dtype):
    X = MATRIX.astype(dtype)[::-1, ::-1]
    schema, features = Schema.learn(X)
    assert features is X
    assert schema.encode(X) is X


@pytest.mark.parametrize(
    "X",
    [
        *(MATRIX.astype(dtype) for dtype in [">f8", ">f4", "f2", "g", "u8", ">i2", "?", "O"]),
        MATRIX.tolist(),
        np.frombuffer(b"\0" + MATRIX.tobytes(), offset=1).reshape(3, 2),
        torch.tensor(MATRIX, requires_grad=True),
        torch.tensor(MATRIX).bfloat16(),
        torch.tensor(MATRIX).to(torch.int8),
    ],
)
def test_any_array_becomes_aligned_native_floats(X):
    _, features = Schema.learn(X)
    assert type(features) is np.ndarray
    assert features.dtype in (np.float32, np.float64)
    assert features.flags.aligned
    assert_array_equal(features, MATRIX)


@pytest.mark.parametrize(
    "X", [np.ma.array([[1, 9]], mask=[[0, 1]]), [[1, None]], [[Decimal(1), pd.NA]]]
)
def test_missing_cells_become_nan(X):
    assert_array_equal(Schema.learn(X)[1], [[1, np.nan]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (MATRIX + 1j, "Complex data not supported"),
        (np.array([["a"]]), "data frame"),
        ([[1, "a"]], "column 1 of X"),
        ([[1, 2], [3]], "equal length"),
        ([1, 2], "Reshape your data"),
        (pd.Series([1, 2]), "to_frame"),
        (pl.Series([1, 2]), "to_frame"),
        (np.empty((0, 2)), "0 sample"),
        (pd.DataFrame(index=[0]), "0 feature"),
        (np.broadcast_to(np.int8(0), (2**31 - 1, 10**4)), "2,147,483,646"),
        (np.broadcast_to(0.0, (2**31 - 1, 1)), "2,147,483,646"),
        (torch.zeros(1, 1).half().expand(2**31, 10**4), "2,147,483,646"),
        (sparse.coo_array((2**40, 1)), "2,147,483,646"),
    ],
)
def test_bad_features_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn(X)


def test_dask_collections_are_not_collected():
    for X in (da.from_array(MATRIX), dd.from_pandas(pd.DataFrame(MATRIX))):
        with pytest.raises(TypeError, match="Dask"):
            Schema.learn(X)
        with pytest.raises(TypeError, match="y is a Dask"):
            check_targets(X, 3)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr", "torch"])
def test_sparse_input_becomes_csr(layout):
    X = (
        torch.tensor(MATRIX).to_sparse()
        if layout == "torch"
        else sparse.coo_matrix(MATRIX.astype(int)).asformat(layout)
    )
    _, features = Schema.learn(X)
    assert isinstance(features, sparse.csr_array)
    assert features.dtype == np.float64
    assert_array_equal(features.toarray(), MATRIX)


def test_sparse_input_is_made_canonical_in_a_copy():
    X = sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    _, features = Schema.learn(X)
    assert (features.indices.tolist(), features.data.tolist()) == ([0, 1], [2, 4])
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_indices_out_of_range_are_refused(layout):
    X = sparse.coo_array(MATRIX).asformat(layout)
    (X.col if layout == "coo" else X.indices)[0] = 10**6
    with pytest.raises(ValueError, match="not a valid sparse"):
        Schema.learn(X)


@pytest.mark.parametrize(
    ("y", "flat", "double"),
    [
        ([1, 2], True, False),
        ([1.0, 2.0], True, True),
        (torch.tensor([[1.0], [2.0]]), False, False),
        (pd.Series([1, 2], dtype="Float64"), True, True),
        (pd.DataFrame({"a": [1.0, 2.0]}), False, True),
        (pl.Series([1, 2], dtype=pl.Float32), True, False),
        (pl.LazyFrame({"a": [1.0, 2.0]}), False, True),
        (pa.chunked_array([[1.0], [2.0]]), True, True),
        (pa.table({"a": [1.0, 2.0]}), False, True),
    ],
)
def test_targets_remember_their_shape_and_precision(y, flat, double):
    values, target = check_targets(y, 2)
    assert_array_equal(values, np.array([[1.0], [2.0]]), strict=True)
    assert target == (1, flat, double)


@pytest.mark.parametrize(
    "y",
    [
        None,
        1.0,
        [1],
        [1, np.inf],
        ["a", "b"],
        pd.array([1, None]),
        pd.array([True, None]),
        pl.Series([1, None]),
        np.empty((2, 0)),
    ],
)
def test_bad_targets_are_named(y):
    with pytest.raises(ValueError, match=r"\by\b"):
        check_targets(y, 2)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1, np.inf], [0, 0], [1], [[1], [1]]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        check_sample_weight(weights, 2)


@pytest.mark.parametrize("make", [list, tuple, np.array, np.float32, torch.tensor, pd.Series])
def test_levels_mean_the_decimals_that_were_typed(make):
    assert check_levels(make([0.9, 0.07])) == ([0.9, 0.07], False)


@pytest.mark.parametrize("levels", [0, 1, np.nan, [], [0.5, 1.0], [[0.5]], "0.5", True, None])
def test_bad_levels_are_named(levels):
    with pytest.raises((TypeError, ValueError), match="quantiles"):
        check_levels(levels)


def test_ranges_of_parameters():
    assert check_integer(np.int8(3), "depth", 1) == 3
    assert check_real(0, "alpha") == 0
    for check, value in [(check_integer, 1.0), (check_integer, -1), (check_real, np.inf)]:
        with pytest.raises((TypeError, ValueError), match="size"):
            check(value, "size")
