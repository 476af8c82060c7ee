import datetime as dt
import itertools
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from frames import LIBRARIES
from numpy.testing import assert_array_equal

from torchml._inputs import Schema

PARIS = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")


def column(values):
    return pd.DataFrame({"t": values})


@pytest.mark.parametrize(
    "zone",
    [None, "UTC", "Europe/Paris", "Australia/Lord_Howe", "dateutil/America/New_York", "-03:30"],
)
def test_calendar_features_agree_with_pandas(rng, zone):
    instants = pd.to_datetime(rng.integers(0, 2 * 10**9, 4000), unit="s", utc=True)
    t = instants.tz_convert(zone)
    schema, features = Schema.learn(column(t))
    day_in_leap_year = [
        dt.date(2000, m, d).timetuple().tm_yday for m, d in zip(t.month, t.day, strict=True)
    ]
    elapsed = (t - t.min()).total_seconds()
    assert_array_equal(features, np.c_[elapsed, t.hour, t.day_of_week, day_in_leap_year])
    assert_array_equal(schema.encode(column(t[:3])), features[:3])


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_the_same_instants_in_any_unit_and_zone(convert):
    for fitted, given in itertools.product(["s", "ms", "us", "ns"], repeat=2):
        schema, features = Schema.learn(convert(column(PARIS.as_unit(fitted))))
        assert_array_equal(features[:, 1], PARIS.hour)
        tokyo = PARIS.tz_convert("Asia/Tokyo").as_unit(given)
        assert_array_equal(schema.encode(convert(column(tokyo))), features)


def test_text_with_several_offsets_is_read_in_utc():
    text = column([t.isoformat() for t in PARIS])
    assert_array_equal(Schema.learn(text)[1], Schema.learn(column(PARIS.tz_convert("UTC")))[1])
    schema, features = Schema.learn(column(PARIS))
    assert_array_equal(schema.encode(text), features)


def test_a_repeated_hour_is_two_instants():
    zone = ZoneInfo("Europe/Paris")
    twice = [dt.datetime(2024, 10, 27, 2, 30, tzinfo=zone, fold=fold) for fold in (0, 1)]
    features = Schema.learn(column(pd.Series(twice, dtype=object)))[1]
    assert features[:, :2].tolist() == [[0, 2], [3600, 2]]


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-01",
        "2024-03",
        "2024-W09-5",
        "20240301T0000",
        " 2024-03-01 00:00:00.000",
        dt.date(2024, 3, 1),
        pd.Period("2024-03"),
    ],
)
def test_forms_of_one_date(value):
    expected = Schema.learn(column(pd.to_datetime(["2024-03-01"])))
    assert Schema.learn(column([value]))[0] == expected[0]
    assert_array_equal(expected[0].encode(column([value])), expected[1])


@pytest.mark.parametrize("values", [["20240301"], ["2024-03-01", "soon"], ["1234-56-78"]])
def test_text_that_is_not_all_iso_is_a_category(values):
    assert Schema.learn(column(values))[0].features[0].kind == "category"


@pytest.mark.parametrize("convert", [*LIBRARIES.values(), lambda frame: frame.astype(str)])
def test_nanoseconds_stay_apart(convert):
    X = convert(column(pd.date_range("2024-03-01", periods=3, freq="ns")))
    schema, features = Schema.learn(X)
    assert features[:, 0].tolist() == [0, 1e-9, 2e-9]
    assert_array_equal(schema.encode(X), features)


def test_dates_beyond_the_range_of_nanoseconds():
    dates = [dt.date(1, 1, 1), dt.date(9999, 12, 31)]
    expected = [[0, 0, 0, 1], [(dates[1] - dates[0]).total_seconds(), 0, 4, 366]]
    arrow = pa.table({"t": pa.array(dates, pa.date64())})
    for X in (
        column(dates),
        column(list(map(str, dates))),
        column(np.array(dates, "M8[s]")),
        arrow,
    ):
        assert_array_equal(Schema.learn(X)[1], expected)


def test_naive_and_zoned_times_do_not_mix():
    naive, zoned = column(PARIS.tz_localize(None)), column(PARIS)
    for fitted, given in [(naive, zoned), (zoned, naive), (zoned, naive[:1].astype(str))]:
        with pytest.raises(ValueError, match=r"column 't'.*naive"):
            Schema.learn(fitted)[0].encode(given)
    with pytest.raises(ValueError, match=r"column 't'.*naive"):
        Schema.learn(column(["2024-03-01T10:00", "2024-03-01T10:00Z"]))


@pytest.mark.parametrize(
    ("values", "feature", "threshold", "text"),
    [
        (PARIS, 0, 1800, "2024-03-30 00:30:00+01:00"),
        (PARIS, 0, 2 * 86400 + 0.1, "2024-04-01 01:00:00.1+02:00"),
        (PARIS, 0, np.inf, "inf"),
        (PARIS, 1, 8.5, "8"),
        (PARIS, 2, 4.5, "Friday"),
        (PARIS, 3, 61.5, "Mar 1"),
        (["2024-03-01"], 0, 86400, "2024-03-02"),
        (["08:00"], 0, 30600, "08:30:00"),
        ([dt.timedelta(1)], 0, -2 * 86400 - 1.5, "-2 days 00:00:01.5"),
        ([1.0], 0, 1_700_000_000.5, "1700000000.5"),
        ([1.0], 0, 1 / 3, "0.333333"),
    ],
)
def test_thresholds_read_in_the_terms_of_their_column(values, feature, threshold, text):
    assert Schema.learn(column(values))[0].format_threshold(feature, threshold) == text
