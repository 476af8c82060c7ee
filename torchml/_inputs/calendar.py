"""The calendar features of a timestamp, and thresholds on times as text."""

import datetime as dt
import math
from decimal import Decimal
from functools import cache

import numpy as np

from torchml._inputs.zones import DAY, format_offset, utc_offsets

CALENDAR_KINDS = ("hour", "weekday", "day_of_year")

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
DAYS_IN_400_YEARS = 146_097


def calendar_features(seconds: np.ndarray, zone: str | None) -> tuple[np.ndarray, ...]:
    """Return the hour (0 to 23), weekday (Monday is 0) and day of the year (1 to 366)."""
    days, since_midnight = np.divmod(seconds + utc_offsets(seconds, zone), DAY)
    return since_midnight // 3600, (days + 3) % 7, _days_of_year()[days % DAYS_IN_400_YEARS]


@cache
def _days_of_year() -> np.ndarray:
    """Return the day of the year for every day of the 400-year cycle that starts in 1970.

    Non-leap years skip day 60 (February 29), so a date has the same number in every year.
    """
    leap = np.arange(1, 367, dtype=np.int16)
    by_length = {366: leap, 365: leap[leap != 60]}
    new_years = np.arange(401).astype("M8[Y]").astype("M8[D]")
    return np.concatenate([by_length[length] for length in np.diff(new_years).astype(int)])


def format_time(kind: str, threshold: float, origin: int, zone: str | None) -> str:
    """Format a finite threshold so that `feature <= text` describes the split correctly."""
    if kind == "hour":
        return str(math.floor(threshold))
    if kind == "weekday":
        return _WEEKDAYS[min(max(math.floor(threshold), 0), 6)]
    if kind == "day_of_year":
        date = dt.date(2000, 1, 1) + dt.timedelta(min(max(math.floor(threshold), 1), 366) - 1)
        return f"{date:%b} {date.day}"
    nanoseconds = math.floor(Decimal(repr(threshold)).scaleb(9)) + origin * 10**9
    if kind == "timestamp":
        return _format_timestamp(nanoseconds, zone)
    days, rest = divmod(abs(nanoseconds), DAY * 10**9)
    sign = "-" if nanoseconds < 0 else ""
    return f"{sign}{days} day{'s' * (days > 1)} {_clock(rest)}" if days else sign + _clock(rest)


def _format_timestamp(nanoseconds: int, zone: str | None) -> str:
    offset = np.asarray(utc_offsets(np.array([nanoseconds // 10**9]), zone)).item()
    days, rest = divmod(nanoseconds + offset * 10**9, DAY * 10**9)
    date = np.datetime64(days, "D")
    if zone is not None:
        return f"{date} {_clock(rest)}{format_offset(offset)}"
    return f"{date} {_clock(rest)}" if rest else str(date)


def _clock(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    whole = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{whole}.{fraction:09}".rstrip("0") if fraction else whole
