"""Each shortcut in reading input gives what the general way gives."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frames import LIBRARIES
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

from torchml._inputs import Schema, arrays, tables, times
from torchml._inputs.series import _hashed_cells, distinct_cells

USUAL_FORMS = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f"]
UTC_FORMS = [f"{form}Z" for form in USUAL_FORMS[1:]]


def timestamps(rng, forms):
    """Return text from the year 1000 to the year 9999."""
    moments = rng.integers(-30_610_224_000 * 10**6, 253_402_300_799 * 10**6, 60).astype("M8[us]")
    return [moment.strftime(rng.choice(forms)) for moment in moments.tolist()]


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except ValueError as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    "forms", [*([form] for form in USUAL_FORMS + UTC_FORMS), USUAL_FORMS, UTC_FORMS]
)
def test_usual_timestamps_are_read_as_one_by_one(rng, monkeypatch, forms):
    cells = timestamps(rng, forms)
    at_once = times._read_usual_text(cells)
    monkeypatch.setattr(times, "_read_usual_text", lambda _: None)
    assert_equal(at_once, times.times_from_cells(cells))


@pytest.mark.parametrize("forms", [USUAL_FORMS, UTC_FORMS], ids=["naive", "utc"])
@pytest.mark.parametrize("position", [0, 30])
@pytest.mark.parametrize(
    "odd",
    [
        *(None, "", "NaT", "today", "2024-03", "2024-01-01Z", " 2024-01-01", "2024-01-01\n"),
        *("2023-02-29", "0000-01-01", "2024-01-01T24:00", "2016-12-31T23:59:60Z"),
        *("2024-01-01T10:00", "2024-01-01T10:00Z", "2024-01-01T10:00+02:00"),
        *("2024-01-01T10:00:00.5", "2024-01-01T10:00:00.123456789", "2024-01-01|2024-01-02"),
    ],
)
def test_one_odd_timestamp_gives_the_same_times_or_error(rng, monkeypatch, forms, position, odd):
    cells = timestamps(rng, forms)
    cells[position] = odd
    found = outcome(times.times_from_cells, cells)
    monkeypatch.setattr(times, "_read_usual_text", lambda _: None)
    assert_equal(found, outcome(times.times_from_cells, cells))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([None, "", " ", "\0", "a", "a\0", "A", "é", "x" * 40, "x" * 40 + "y"], pl.String),
        ([f"id{i}" for i in range(2000)], pl.String),
        ([None], pl.String),
        ([None, False, True], pl.Boolean),
    ],
)
@pytest.mark.parametrize("n_rows", [0, 1, 1500])
def test_hashing_finds_the_cells_that_comparing_does(rng, values, dtype, n_rows):
    drawn = [values[i] for i in rng.integers(len(values), size=n_rows + 1)]
    chunk = pl.Series(drawn, dtype=dtype)
    series = pl.concat([chunk[1:], chunk[:n_rows]], rechunk=False)
    hashed, compared = _hashed_cells(series), distinct_cells(series.to_list())
    assert hashed.values == compared.values
    assert_array_equal(hashed.codes, compared.codes)


@pytest.mark.parametrize(
    ("library", "dtypes"),
    [
        *((library, [t] * 3) for library in ("pandas", "polars", "arrow") for t in ("f4", "f8")),
        *(("pandas", mix.split()) for mix in ("f4 i2 u1", "f4 i4 f2", "i8 u8 i1", "f8 i8 f4")),
    ],
)
def test_a_frame_of_numbers_is_read_as_column_by_column(rng, monkeypatch, library, dtypes):
    def column(dtype):
        if dtype.startswith("f"):
            return rng.choice([np.nan, np.inf, -0.0, 0.1, 1 / 3], 30).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 30, dtype)

    def read():
        schema, features = Schema.learn(convert(frame))
        others = frame, frame[:1], frame[["c", "a", "b"]], frame.assign(spare=frame["a"])
        return schema, features, [schema.encode(convert(other)) for other in others]

    frame = pd.DataFrame(dict(zip("abc", map(column, dtypes), strict=True)))
    convert = LIBRARIES[library]
    table, at_once = tables.as_table(convert(frame)), read()
    assert table.numbers() is not None
    monkeypatch.setattr(type(table), "numbers", tables.Table.numbers)
    assert_equal(at_once, read())


def raw_csr(indices, starts, kind=sparse.csr_array):
    """Return 3 x 3 with these arrays, and flags that call it canonical whether or not it is."""
    X = kind(np.eye(3))
    X.data = np.arange(1.0, len(indices) + 1)
    X.indices, X.indptr = np.array(indices, np.int32), np.array(starts, np.int32)
    X.has_canonical_format = True
    return X


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_only_canonical_sparse_rows_go_uncopied(rng, kind):
    for _ in range(300):
        rows = [rng.integers(3, size=rng.integers(3)).tolist() for _ in range(3)]
        indices = [index for row in rows for index in row]
        X = raw_csr(indices, np.cumsum([0, *map(len, rows)]), kind)
        assert arrays._is_sound(X) == all(row == sorted(set(row)) for row in rows)
        found, expected = arrays.as_csr(X), sparse.csr_array(X.toarray())
        for name in ("data", "indices", "indptr"):
            assert_array_equal(getattr(found, name), getattr(expected, name))
        assert X.indices.tolist() == indices


@pytest.mark.parametrize(
    ("indices", "starts"),
    [
        ([0, 1, 3], [0, 1, 2, 3]),
        ([-1, 1, 2], [0, 1, 2, 3]),
        ([0, 1, 2], [0, 2, 1, 3]),
        ([0, 1, 2], [1, 1, 2, 3]),
        ([0, 1, 2], [0, 1, 2, 4]),
        ([0, 1, 2], [0, 1, 3]),
    ],
)
def test_broken_sparse_rows_are_refused(indices, starts):
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        arrays.as_csr(raw_csr(indices, starts))
