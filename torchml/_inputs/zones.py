"""Time zones, named by text that can be saved.

A name is an IANA key, an offset that holds all year ("+00:00"), or a bare offset ("UTC+01:00"). A
bare offset was given without a location, so it may be only the winter or summer time of its zone.
"""

import datetime as dt
import os
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from dateutil import tz

DAY = 86_400

_OFFSET = re.compile(r"(?:UTC)?([+-])(\d\d):?(\d\d)(?::(\d\d))?")
# The range of times for which Python can look up an offset, less a year at each end.
_FIRST_SECOND, _LAST_SECOND = -62_104_060_800, 253_370_764_800


def zone_name(zone: dt.tzinfo) -> str:
    """Name the zone object of any library."""
    if (offset := _bare_offset(zone)) is not None:
        return f"UTC{format_offset(offset)}"
    if zone.utcoffset(None) is not None:
        return format_offset(0)
    # zoneinfo and pytz zones print as their key. A dateutil zone prints as the path of its file.
    # For the local zone, that path is a symbolic link to the file that is named after the key.
    name = str(tz.gettz() if isinstance(zone, tz.tzlocal) else zone)
    path = name.removeprefix("tzfile('").removesuffix("')")
    if os.path.isabs(path) and "zoneinfo/" not in path:
        path = os.path.realpath(path)
    key = path.rpartition("zoneinfo/")[2]
    try:
        find_zone(key)
    except ValueError as error:
        raise ValueError(
            f"the time zone {name} has no name that another machine would know. Convert the times "
            'to a named zone, as with tz_convert("Europe/Paris")'
        ) from error
    return key


def common_zone(zones: Collection[dt.tzinfo | None]) -> str | None:
    """Name the one zone of a column: UTC if it has several, None if it is naive."""
    if not are_zoned(zones):
        return None
    names = {zone_name(zone) for zone in zones if zone is not None}
    return names.pop() if len(names) == 1 else format_offset(0)


def are_zoned(zones: Collection[dt.tzinfo | None]) -> bool:
    """Whether times have zones. It is an error if only some have."""
    n_naive = sum(zone is None for zone in zones)
    if 0 < n_naive < len(zones):
        raise ValueError("naive times are mixed with times that have a time zone")
    return n_naive < len(zones)


def refuse_clock_change(fitted: str | None, zones: Iterable[dt.tzinfo | None]) -> None:
    """Reject a bare offset that differs by up to an hour from the bare offset that `fit` saw.

    It could be the same place after a daylight saving change, or a different place.
    """
    if fitted is None or not fitted.startswith("UTC") or not _OFFSET.fullmatch(fitted):
        return
    seen = _bare_offset(find_zone(fitted)) or 0
    for offset in (_bare_offset(zone) for zone in zones if zone is not None):
        if offset is not None and 0 < abs(offset - seen) <= 3600:
            raise ValueError(
                f"fit saw only the offset {format_offset(seen)}, but found {format_offset(offset)}"
                ", which may be another place or the same one after its clocks changed. Fit on "
                "times in a named zone, as pandas.to_datetime(text, utc=True).dt.tz_convert("
                '"Europe/Paris") gives'
            )


@lru_cache
def bare_zone(offset: dt.timedelta) -> dt.tzinfo:
    """Return the zone for a numeric offset. Even +00:00 is bare, as it may be London in winter."""
    return dt.timezone(offset, f"UTC{format_offset(int(offset.total_seconds()))}")


@lru_cache
def find_zone(name: str) -> dt.tzinfo:
    """Return the zone of this name."""
    if name == "UTC":
        return dt.UTC
    if match := _OFFSET.fullmatch(name):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:])
        offset = dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)
        offset = -offset if match[1] == "-" else offset
        return bare_zone(offset) if name.startswith("UTC") else dt.timezone(offset)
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
    # The offset changes on few days, so look it up per day, and per instant only on those days.
    days, day_of_row = np.unique(seconds // DAY, return_inverse=True)
    at_start, at_end = _look_up(days * DAY, zone), _look_up((days + 1) * DAY, zone)
    offsets = at_start[day_of_row]
    changing = (at_start != at_end)[day_of_row]
    offsets[changing] = _look_up(seconds[changing], zone)
    return offsets


def _bare_offset(zone: dt.tzinfo) -> int | None:
    """Return the one offset of a zone in seconds; None if it has several, or is UTC itself."""
    offset = zone.utcoffset(None)
    if offset is None or (not offset and zone.tzname(None) != "UTC+00:00"):
        return None
    return int(offset.total_seconds())


def _look_up(seconds: np.ndarray, zone: dt.tzinfo) -> np.ndarray:
    epoch = dt.datetime(1970, 1, 1, tzinfo=zone)
    instants = [
        epoch + dt.timedelta(0, min(max(second, _FIRST_SECOND), _LAST_SECOND))
        for second in seconds.tolist()
    ]
    return np.array([(zone.fromutc(t) - t).total_seconds() for t in instants], np.int64)
