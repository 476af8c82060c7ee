import datetime as dt
import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from frames import LIBRARIES
from numpy.testing import assert_array_equal

from torchml._core import UNSEEN
from torchml._inputs import Schema

NAN = np.nan
every_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
few_and_many_rows = pytest.mark.parametrize("repeats", [1, 20])


def column(values, dtype=None):
    return pd.DataFrame({"a": pd.Series(values, dtype=dtype)})


def repeated(frame, repeats):
    return pd.concat([frame] * repeats, ignore_index=True)


@pytest.fixture
def everything():
    return pd.DataFrame(
        {
            "float": [1.5, NAN, -2.0],
            "integer": pd.array([1, None, 3], "Int64"),
            "decimal": [Decimal("1.5"), None, Decimal("2.0")],
            "flag": pd.array([True, None, False], "boolean"),
            "text": ["b", None, "a"],
            "levels": pd.Categorical(["10", None, "02"]),
            "words": pd.Categorical(["x", None, "y"], categories=["y", "unused", "x"]),
            "nothing": [None] * 3,
            "wait": pd.to_timedelta(["1s", None, "-1500ms"]),
            "clock": [dt.time(0, 1), None, dt.time(1)],
            "date": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
            "when": pd.to_datetime(["2024-03-01 05:00", None, "2024-03-01 06:00"]).tz_localize(
                "Asia/Tokyo"
            ),
        }
    )


@every_library
@few_and_many_rows
def test_every_library_gives_the_same_features(everything, convert, repeats):
    first = [1.5, 1, 1.5, 1, 1, 1, 0, NAN, 1, 60, 86400, 0, 0, 4, 2, 5, 4, 61]
    last = [-2, 3, 2, 0, 0, 0, 1, NAN, -1.5, 3600, 0, 3600, 0, 3, 1, 6, 4, 61]
    expected = np.tile([first, [NAN] * 18, last], (repeats, 1))
    X = convert(repeated(everything, repeats))
    assert_array_equal(Schema.learn(everything)[0].encode(X), expected)
    assert_array_equal(Schema.learn(X)[1], expected)


@every_library
@pytest.mark.parametrize("n_rows", [0, 1, 20])
def test_rows_of_nothing_are_missing_in_any_dtype(everything, convert, n_rows):
    schema, _ = Schema.learn(everything)
    typed = everything.iloc[[1] * n_rows].reset_index(drop=True)
    for X in (typed, *(pd.DataFrame(v, range(n_rows), typed.columns) for v in (None, NAN, ""))):
        assert_array_equal(schema.encode(convert(X)), np.full((n_rows, 18), NAN))


def test_schema_describes_features_and_survives_export(everything):
    schema, features = Schema.learn(everything)
    assert schema.features[5] == ("levels", 5, "category", ("02", "10"))
    assert schema.features[-1] == ("when (day of year)", 11, "day_of_year", ())
    assert schema.category_counts.tolist() == [0, 0, 0, 2, 2, 2, 2] + [0] * 11
    assert Schema.restore(schema.export()) == schema
    assert_array_equal(schema.encode(everything.to_numpy()), features)


@every_library
@pytest.mark.parametrize("extra", [0.0, "text"])
def test_columns_are_matched_by_name(convert, extra):
    frame = pd.DataFrame({"age": [1.0, 2.0], "km": [4.0, 3.0]})
    schema, features = Schema.learn(frame)
    assert_array_equal(schema.encode(convert(frame.assign(extra=extra).iloc[:, ::-1])), features)
    for wrong in (frame[["age"]], frame.rename(columns={"km": "miles"})):
        with pytest.raises(ValueError, match="'km'"):
            schema.encode(convert(wrong))


def test_integer_names_are_names_too():
    frame = pd.DataFrame([[1, 2]])
    schema, _ = Schema.learn(frame)
    assert_array_equal(schema.encode(frame[[1, 0]]), [[1, 2]])
    assert_array_equal(schema.encode(pl.DataFrame({"1": [2], "0": [1]})), [[1, 2]])


def test_duplicate_names_are_refused_where_they_matter():
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "b", "b"])
    assert_array_equal(Schema.learn(frame[["a"]])[0].encode(frame), [[1]])
    for X in (frame, pa.table([[1], [2]], names=["b", "b"])):
        with pytest.raises(ValueError, match=r"(?s)duplicate.*'b'"):
            Schema.learn(X)
    with pytest.raises(ValueError, match=r"duplicate.*'b'"):
        Schema.learn(pd.DataFrame({"b": [1]}))[0].encode(frame)


def test_without_names_on_both_sides_columns_go_by_position():
    frame = pd.DataFrame({"b": [1.0], "a": [True]})
    assert_array_equal(Schema(2).encode(frame), [[1, 1]])
    assert_array_equal(Schema.learn(frame)[0].encode([[5, 1], [6, 0]]), [[5, 0], [6, UNSEEN]])
    with pytest.raises(ValueError, match="X has 2 features"):
        Schema(3).encode(frame)


@few_and_many_rows
@pytest.mark.parametrize(
    ("fitted", "given", "expected"),
    [
        (column(list("abc"), "category"), column(pd.Categorical(["c", "b"], list("cba"))), [2, 1]),
        (column(list("abc")), column(["z", None, "", "a"]), [UNSEEN, NAN, NAN, 0]),
        (column([3, 7], "category"), column([7.0, NAN, 3.0, 3.5]), [1, NAN, 0, UNSEEN]),
        (column([3, 7], "category"), column(["7", "x"]), [1, UNSEEN]),
        (column([2**60, 2**60 + 1], "category"), column([2**60 + 1, None], "Int64"), [1, NAN]),
        (column([False, True]), column([1, 0]), [1, 0]),
        (column([False, True]), column(["True", "false"]), [1, 0]),
        (column([0, 1]), column([True, False]), [1, 0]),
        (column(["02139", "10001", "K1A"]), column([10001, 2139, 5]), [1, 0, UNSEEN]),
        (column(["1", "2"]), column(["01", "2"]), [UNSEEN, 1]),
        (column([7, "7", "x"]), column([7, "7", "x"]), [0, 0, 1]),
        (column([1.5, 2]), column(["2.5", "NA"]), [2.5, NAN]),
        (column([" 1.5", " 2"]), column([3]), [3]),
        (column([1.5, "n/a", 2]), column([3]), [3]),
        (column([NAN, NAN]), column(["a", "b"]), [NAN, NAN]),
        (column([b"a", b"b"]), column(["b"]), [1]),
        (column(pd.cut([1, 5], [0, 2, 6])), column(pd.cut([5], [0, 2, 6])), [1]),
    ],
)
def test_values_are_matched_across_dtypes(fitted, given, expected, repeats):
    schema, _ = Schema.learn(fitted)
    assert_array_equal(schema.encode(repeated(given, repeats))[:, 0], expected * repeats)


@few_and_many_rows
@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (column([1.0]), column(["many"])),
        (column([1.0]), column([1j])),
        (column([1.0]), column(pd.to_datetime(["2024-01-01"]))),
        (column(["a", "b"]), column([0, 1])),
        (column(["a"]), column([["a"]])),
        (column(["2024-01-01"]), column([20240101])),
        (column(["2024-01-01"]), column(["01/02/2024"])),
        (column(["2024-01-01"]), column(pd.to_timedelta(["1s"]))),
    ],
)
def test_values_of_another_kind_are_refused_naming_the_column(fitted, given, repeats):
    schema, _ = Schema.learn(fitted)
    with pytest.raises((TypeError, ValueError), match="column 'a'"):
        schema.encode(repeated(given, repeats))


@pytest.mark.parametrize(
    "X", [column([{}]), column([1j]), pl.DataFrame({"a": [[1]]}), pa.table({"a": [{"b": 1}]})]
)
def test_nested_and_complex_columns_are_refused_by_name(X):
    with pytest.raises(TypeError, match="column 'a'"):
        Schema.learn(X)


def test_readers_that_differ_on_missing_markers_agree():
    text = "n,day,word\n1.5,2024-01-01,a\nNA,NA,\n3,2024-01-03,b\n"
    in_pandas, in_polars = (Schema.learn(m.read_csv(io.StringIO(text))) for m in (pd, pl))
    assert in_pandas[0] == in_polars[0]
    assert_array_equal(in_pandas[1], in_polars[1])


@pytest.mark.parametrize(
    "X",
    [
        pa.table({"a": pa.array(["b", None, "a"], pa.string_view())}),
        pa.table(
            {
                "a": pa.chunked_array(
                    [pa.array(v, pa.string()).dictionary_encode() for v in (["b", None], ["a"])]
                )
            }
        ),
        pa.table({"a": pa.array([1, None, 0], pa.float16())}),
        pa.table({"a": pa.array([1000, None, 0], pa.time32("ms"))}),
        pl.DataFrame({"a": ["b", None, "a"]}, {"a": pl.Enum(["a", "b", "c"])}),
        pl.DataFrame({"a": [1, None, 0]}, {"a": pl.Int128}),
        pa.table({"a": pa.array([10, None, 2]).dictionary_encode()}),
        column([10, None, 2], "category"),
        column([1, None, 0], "Sparse[float]"),
        column(["b", None, "a"], "string[python]"),
    ],
)
def test_rarer_dtypes(X):
    schema, features = Schema.learn(X)
    assert_array_equal(features[:, 0], [1, NAN, 0])
    assert_array_equal(schema.encode(X), features)


def test_pandas_works_without_the_other_libraries():
    program = """
import sys
sys.modules["pyarrow"] = sys.modules["polars"] = None
import pandas as pd
from torchml._inputs import Schema
frame = pd.DataFrame({"a": ["y", "x"], "t": pd.date_range("2024", periods=2, tz="UTC")})
print(Schema.learn(frame)[1][:, :2].tolist())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "[[1.0, 0.0], [0.0, 86400.0]]", result.stderr
