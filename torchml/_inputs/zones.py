"""Time zones, named by text that can be saved: an IANA key or an offset such as "+02:00"."""

import datetime as dt
import re
from collections.abc import Collection
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

DAY = 86_400

_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)(?::(\d\d))?")
# The span in which Python can look an offset up, less a year at each end.
_FIRST_SECOND, _LAST_SECOND = -62_104_060_800, 253_370_764_800


def zone_name(zone: dt.tzinfo) -> str:
    """Name the zone object of any library."""
    if (offset := zone.utcoffset(None)) is not None:
        return format_offset(int(offset.total_seconds()))
    # zoneinfo and pytz print their key; dateutil prints the path of its file.
    name = str(zone).rpartition("zoneinfo/")[2].removeprefix("tzfile('").removesuffix("')")
    try:
        find_zone(name)
    except ValueError:
        return format_offset(0)  # such as the machine's own zone, which has no portable name
    return name


def common_zone(zones: Collection[dt.tzinfo | None]) -> str | None:
    """Name the one zone of a column: UTC if it has several, None if it is naive."""
    names = {None if zone is None else zone_name(zone) for zone in zones}
    if len(names) <= 1:
        return next(iter(names), None)
    if None in names:
        raise ValueError("naive times are mixed with times that have a time zone")
    return format_offset(0)


@lru_cache
def find_zone(name: str) -> dt.tzinfo:
    """Return the zone of this name."""
    if name == "UTC":
        return dt.UTC
    if match := _OFFSET.fullmatch(name):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:])
        offset = dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)
        return dt.timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError) as error:
        raise ValueError(
            f"the time zone {name!r} is unknown here (try `pip install tzdata`)"
        ) from error


def format_offset(seconds: int) -> str:
    """Write an offset from UTC as ISO 8601 does."""
    minutes, rest = divmod(abs(seconds), 60)
    text = f"{'-' if seconds < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{rest:02}" if rest else text


def utc_offsets(seconds: np.ndarray, name: str | None) -> np.ndarray | int:
    """Return how many seconds the zone's clocks are ahead of UTC at these instants."""
    if name is None:
        return 0
    zone = find_zone(name)
    if (fixed := zone.utcoffset(None)) is not None:
        return int(fixed.total_seconds())
    if len(seconds) <= 32:
        return _look_up(seconds, zone)
    # Clocks change on few days: only on those does each instant need its own look-up.
    days, day_of_row = np.unique(seconds // DAY, return_inverse=True)
    at_start, at_end = _look_up(days * DAY, zone), _look_up((days + 1) * DAY, zone)
    offsets = at_start[day_of_row]
    changing = (at_start != at_end)[day_of_row]
    offsets[changing] = _look_up(seconds[changing], zone)
    return offsets


def _look_up(seconds: np.ndarray, zone: dt.tzinfo) -> np.ndarray:
    epoch = dt.datetime(1970, 1, 1, tzinfo=zone)
    instants = [
        epoch + dt.timedelta(0, min(max(second, _FIRST_SECOND), _LAST_SECOND))
        for second in seconds.tolist()
    ]
    return np.array([(zone.fromutc(t) - t).total_seconds() for t in instants], np.int64)
