"""Cells as people type them."""

import datetime as dt
import time
import unicodedata

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from dateutil import tz
from frames import LIBRARIES
from numpy.testing import assert_array_equal

from torchml._core import UNSEEN
from torchml._dask.survey import read_partitions
from torchml._inputs import Schema
from torchml._inputs.groups import find_groups, index_groups, read_groups

DECOMPOSED = unicodedata.normalize("NFD", "Malmö")
SEEN = ["Malmö", f" {DECOMPOSED}", "New York\t", "New\xa0York", "US", "us", "Straße"]
TIDY = ["Malmö", "New York", "US", "us", "Straße"]
TYPED = {
    **dict.fromkeys([DECOMPOSED, "MALMÖ ", "\xa0malmö"], "Malmö"),
    **dict.fromkeys(["new york", "\uff2eew York"], "New York"),
    " US": "US",
    "us ": "us",
    "STRASSE": "Straße",
    **dict.fromkeys(["Us", "Malmo", "NewYork"]),
}


def column(values, dtype=None):
    return pd.DataFrame({"a": pd.Series(values, dtype=dtype)})


def kind(values):
    return Schema.learn(column(values))[0].features[0].kind


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_spellings_of_a_category(convert, dtype):
    schema, features = Schema.learn(convert(column(SEEN, dtype)))
    categories = schema.features[0].categories
    assert categories == tuple(sorted(TIDY))
    assert features[:, 0].tolist() == [0, 0, 1, 1, 3, 4, 2]
    expected = [categories.index(label) if label else UNSEEN for label in TYPED.values()]
    for rows in (slice(None), slice(3)):
        found = schema.encode(convert(column(list(TYPED), dtype)[rows]))
        assert found[:, 0].tolist() == expected[rows]


def test_spellings_of_a_group():
    labels, codes = read_groups(SEEN, len(SEEN))
    assert (labels, codes.tolist()) == (TIDY, [0, 0, 1, 1, 2, 3, 4])
    found = find_groups(list(TYPED), len(TYPED), index_groups(labels))
    assert found.tolist() == [TIDY.index(label) if label else -1 for label in TYPED.values()]
    labels, codes = read_groups([("a ", 1), ("a", 1), ("b", 1)], 3)
    assert codes.tolist() == [0, 0, 1]
    assert find_groups([(" B", 1), ("a", 2)], 2, index_groups(labels)).tolist() == [1, -1]


def test_spellings_that_a_saved_model_keeps_apart_keep_their_codes():
    saved = [" Post", "Courier", "Courier ", DECOMPOSED, "Malmö"]
    asked, expected = [*saved, "Post", " Courier", "malmö"], [0, 1, 2, 3, 4, 0, 1, 4]
    columns = [("category", tuple(saved), 0, None)]
    schema = Schema.restore({"n_columns": 1, "names": ("a",), "columns": columns})
    assert schema.encode(column(asked))[:, 0].tolist() == expected
    assert find_groups(asked, len(asked), index_groups(saved)).tolist() == expected


@pytest.mark.parametrize(
    "convert", [list, tuple, np.array, pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array]
)
@pytest.mark.parametrize("labels", [[30, -1, 2**62], ["z", "a", "m"], ["z", None, "m"]])
def test_groups_are_numbered_by_their_first_rows(convert, labels):
    codes = [0, 1, 0, 2, 1]
    found = read_groups(convert([labels[code] for code in codes]), 5)
    assert (found[0], found[1].tolist()) == (labels, codes)


def test_messages_about_labels_use_their_name():
    for labels in (torch.arange(3), "a", [{}] * 2, [1j] * 2):
        with pytest.raises((TypeError, ValueError), match=r"^clusters (has 3|must hold)"):
            read_groups(labels, 2, name="clusters")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (["27.71", "3", " 0.5"], [27.71, 3, 0.5]),
        (["12.00", "15.00"], [12, 15]),
        (["-4", "7", "N/A"], [-4, 7, np.nan]),
        (["\uff11\uff0e\uff15", "2\xa0"], [1.5, 2]),
        (["1e-3", "2"], [0.001, 2]),
        (["16500", "?", "950", "7295"], [16500, np.nan, 950, 7295]),
    ],
)
def test_quantities_held_as_text_are_numbers(text, numbers):
    assert_array_equal(Schema.learn(column(text))[1][:, 0], numbers)


@pytest.mark.parametrize("stray", ["N/A", "?", "", " 75001", 75001, "-1", "75001.0", "unknown"])
def test_one_stray_cell_leaves_postal_codes_categories(stray):
    assert kind([stray, *map(str, range(75001, 75040))] * 3) == "category"


@pytest.mark.parametrize("stray", ["N/A", " 7", 7, "-1"])
def test_one_stray_cell_leaves_ids_categories(stray):
    assert kind([stray, *map(str, range(200))] * 3) == "category"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        *((["12345", "54321"] * 40 + [stray], "category") for stray in ("-1", "12345.0", 12345)),
        (["1", "2", "3"] * 40 + ["-1"], "category"),
        (["0", "1.5"] * 40, "number"),
        (["0"] * 60 + ["1.5"] * 20, "number"),
        (["1", "2", "3"] * 40 + ["1.5", "2.5"], "number"),
    ],
)
def test_a_stray_is_judged_by_its_rows_also_in_partitions(values, expected):
    assert kind(values) == expected
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        for n_partitions in (1, 7):
            X = dd.from_pandas(column(values, object), n_partitions)
            schema, _ = read_partitions(X, np.zeros(len(values)), None)
            assert schema == Schema.learn(column(values))[0]


@pytest.mark.parametrize("stray", ["N/A", " 7", "7"])
def test_one_stray_cell_leaves_numbers_numbers(stray):
    assert kind([stray, *range(200)] * 3) == "number"


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        *(
            (text, "2024-09-06")
            for text in (
                *("2024/09/06", "2024/9/6", "2024.09.06", "2024-9-6", "6 Sep 2024", "06-SEP-2024"),
                *("06Sep2024", "Sept. 6, 2024", "Friday, 6th September 2024", "2024-Sep-06"),
                "6\xa0Sep\xa02024",
            )
        ),
        ("Mon Sep 16 10:00:00 2024", "2024-09-16T10:00"),
        ("Fri Sep  6 10:00:00 UTC 2024", "2024-09-06T10:00Z"),
        ("Mon Sep 16 10:00:00 -0500 2024", "2024-09-16T10:00-05:00"),
        ("Mon Sep 16 10:00:00 2024 +0200", "2024-09-16T10:00+02:00"),
        ("16/Sep/2024:10:00:00 +0000", "2024-09-16T10:00+00:00"),
        ("Sep 2024", "2024-09-01"),
        ("Sep 6, 2024 at 5:30\u202fPM", "2024-09-06T17:30"),
        ("2024/09/06 07:30:15.25", "2024-09-06T07:30:15.25"),
        ("2024-09-06 07:30:00 UTC", "2024-09-06T07:30Z"),
        ("Fri, 06 Sep 2024 07:30:00 -0500", "2024-09-06T07:30-05:00"),
    ],
)
def test_dates_that_mean_one_thing(text, iso):
    schema, features = Schema.learn(column([iso]))
    assert Schema.learn(column([text]))[0] == schema
    assert_array_equal(schema.encode(column([text])), features)


@pytest.mark.parametrize("zone", ["Europe/Paris", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("write", [pd.Index, lambda t: t.astype(str)])
def test_an_offset_alone_does_not_say_when_clocks_change(zone, write):
    winter = pd.date_range("2024-01-01", periods=30, freq="h", tz=zone)
    summer = winter + pd.Timedelta(days=180)
    schema, features = Schema.learn(column(winter.astype(str)))
    schema = Schema.restore(schema.export())
    for same in (winter.tz_convert("UTC"), winter.tz_convert("Asia/Tokyo").astype(str)):
        assert_array_equal(schema.encode(column(same)), features)
    for times in (summer, summer[:1], winter.append(summer)):
        with pytest.raises(ValueError, match=r"column 'a'.*clocks changed"):
            schema.encode(column(times.astype(str)))
    named = Schema.learn(column(winter))[0]
    assert_array_equal(named.encode(column(write(summer)))[:, 1], summer.hour)


def test_a_saved_offset_that_holds_all_year_takes_any_other():
    columns = [("timestamp", (), 0, "+01:00")]
    schema = Schema.restore({"n_columns": 1, "names": ("a",), "columns": columns})
    assert schema.encode(column(["2024-07-01T08:00+02:00"]))[0, 1] == 7


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the machine's zone cannot be set")
def test_the_zone_of_the_machine_is_named_or_refused(monkeypatch):
    def mornings():
        return column([dt.datetime(2024, m, 1, 8, tzinfo=tz.tzlocal()) for m in (1, 7)], object)

    try:
        monkeypatch.setenv("TZ", "America/New_York")
        time.tzset()
        schema, features = Schema.learn(mornings())
        assert (schema.columns[0].zone, features[:, 1].tolist()) == ("America/New_York", [8, 8])
        monkeypatch.setenv("TZ", "AAA5BBB,M3.2.0,M11.1.0")
        time.tzset()
        with pytest.raises(ValueError, match=r"column 'a'.*named zone"):
            Schema.learn(mornings())
        assert_array_equal(schema.encode(mornings()), features)
    finally:
        monkeypatch.undo()
        time.tzset()
