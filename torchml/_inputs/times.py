"""Timestamps, durations and times of day, as whole seconds and nanoseconds.

Unlike a count of nanoseconds, that pair holds any date in any unit exactly.
"""

import datetime as dt
import re
from typing import Any, NamedTuple

import numpy as np

from torchml._inputs.cells import is_absent
from torchml._inputs.dates import read_clear_date
from torchml._inputs.labels import essence
from torchml._inputs.zones import DAY, bare_zone

_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# Narrower than `fromisoformat`, which would take any code of eight digits for a date.
_ISO_TIMESTAMP = re.compile(
    r"(?:\d{4}-\d\d-\d\d|\d{4}-W\d\d-\d|\d{8}(?=T))"
    r"(?:[T ]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d{1,6}(\d*))?)?)?(?:Z|[+-]\d\d(?::?\d\d){0,2})?)?",
    re.ASCII,
)
_ISO_MONTH = re.compile(r"[12]\d{3}-\d\d", re.ASCII)
_ISO_TIME = re.compile(r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?", re.ASCII)
_DATE, _CLOCK = r"[1-9]\d{3}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
# These match many cells joined by "|". The first is for naive times, and the second for UTC.
_USUAL_TEXT = [
    re.compile(rf"(?:{_DATE}{clock}\|)++", re.ASCII) for clock in (f"(?:{_CLOCK})?", f"{_CLOCK}Z")
]
_FEW_CELLS = 20

# Kind, seconds, nanoseconds and zone of one cell.
_Time = tuple[str, int, int, dt.tzinfo | None]
_ABSENT: _Time = ("", 0, 0, None)


class Times(NamedTuple):
    """Timestamps since 1970 (in UTC if zoned), durations, or times since midnight."""

    kind: str
    seconds: np.ndarray
    nanoseconds: np.ndarray
    missing: np.ndarray
    # The time zones that occur in the column. None stands for naive times.
    zones: tuple[dt.tzinfo | None, ...]


class NotTimeError(ValueError):
    """The cells are not all times of one kind."""


def times_from_array(array: np.ndarray, zone: dt.tzinfo | None = None) -> Times:
    """Read datetime64 or timedelta64 values of any unit."""
    unit, multiple = np.datetime_data(array.dtype)
    if unit not in _TICKS_PER_SECOND or multiple != 1:
        unit = "ns" if unit.endswith("s") else "s"
    array = array.astype(f"{array.dtype.kind}8[{unit}]", copy=False)
    missing = np.isnat(array)
    ticks = _TICKS_PER_SECOND[unit]
    seconds, rest = np.divmod(np.where(missing, 0, array.view(np.int64)), ticks)
    kind = "timestamp" if array.dtype.kind == "M" else "duration"
    return Times(kind, seconds, rest * (10**9 // ticks), missing, (zone,))


def times_from_cells(cells: list[Any]) -> Times:
    """Read Python objects or unambiguous text. The kind is empty if all are absent."""
    if len(cells) > _FEW_CELLS and (all_at_once := _read_usual_text(cells)):
        return all_at_once
    times = [_read_text(cell) if isinstance(cell, str) else _read_object(cell) for cell in cells]
    kinds, seconds, nanoseconds, zones = zip(*times, strict=True) if times else [()] * 4
    present = sorted(set(kinds) - {""})
    if len(present) > 1:
        raise NotTimeError(f"found a mix of {present[0]}s and {present[1]}s")
    return Times(
        present[0] if present else "",
        np.array(seconds, np.int64),
        np.array(nanoseconds, np.int64),
        np.array([not kind for kind in kinds], bool),
        # Deduplicate the zones by identity, since some libraries' zones cannot be hashed.
        tuple({id(z): z for z, kind in zip(zones, kinds, strict=True) if kind}.values()),
    )


def _read_usual_text(cells: list[Any]) -> Times | None:
    """Let NumPy read the cells all at once, if they have the commonest form."""
    if set(map(type, cells)) != {str}:
        return None
    in_utc, text = cells[0].endswith("Z"), "|".join(cells) + "|"
    if not _USUAL_TEXT[in_utc].fullmatch(text) or text.count("|") != len(cells):
        return None
    try:
        array = np.array(text.replace("Z", "").split("|")[:-1], "M8[us]")
    except ValueError:  # such as February 30; parsing cell by cell will report the bad value
        return None
    return times_from_array(array, dt.UTC if in_utc else None)


def is_time(text: str) -> bool:
    """Whether text is a valid date or time of day that can be read in only one way."""
    try:
        return bool(_read_text(text)[0])
    except NotTimeError:
        return False


def _read_text(text: str) -> _Time:
    try:
        if match := _ISO_TIMESTAMP.fullmatch(text):
            beyond_microseconds = int(match[1][:3].ljust(3, "0")) if match[1] else 0
            return _read_written(dt.datetime.fromisoformat(text), text, beyond_microseconds)
        if _ISO_MONTH.fullmatch(text):
            return _read_text(f"{text}-01")
        if _ISO_TIME.fullmatch(text):
            return _read_object(dt.time.fromisoformat(text))
        if moment := read_clear_date(text):
            return _read_written(moment, text, 0)
    except ValueError as error:
        raise NotTimeError(f"{text!r} is not a valid time") from error
    if is_absent(text):
        return _ABSENT
    if text != essence(text):
        return _read_text(essence(text))
    raise NotTimeError(
        f"expected times, as seen by fit, but {text!r} is not one that can be read in only one "
        "way, as ISO 8601 can"
    )


def _read_written(moment: dt.datetime, text: str, nanoseconds: int) -> _Time:
    time = _read_datetime(moment, nanoseconds)
    offset = moment.utcoffset()
    # Z, UTC or GMT, at the end or just before the year, names the zone. A numeric offset does not:
    # it gives only the zone's offset at that moment.
    is_named = text.rstrip("0123456789 ")[-1:].isalpha()
    return time if offset is None or is_named else (*time[:3], bare_zone(offset))


def _read_datetime(moment: dt.datetime, nanoseconds: int) -> _Time:
    zone = moment.tzinfo
    since = moment - (_EPOCH if zone is None else _UTC_EPOCH)
    return (
        "timestamp",
        since.days * DAY + since.seconds,
        since.microseconds * 1000 + nanoseconds,
        zone,
    )


def _read_object(cell: Any) -> _Time:
    if is_absent(cell):
        return _ABSENT
    if hasattr(cell, "to_timestamp"):  # a pandas period stands for its start
        cell = cell.to_timestamp()
    # pandas and NumPy scalars can have a finer resolution and a wider range than Python's.
    if isinstance(exact := getattr(cell, "asm8", cell), np.datetime64 | np.timedelta64):
        times = times_from_array(np.array([exact]))
        return times.kind, times.seconds[0], times.nanoseconds[0], getattr(cell, "tzinfo", None)
    if isinstance(cell, dt.datetime):
        return _read_datetime(cell, 0)
    if isinstance(cell, dt.date):
        return "timestamp", (cell - _EPOCH.date()).days * DAY, 0, None
    if isinstance(cell, dt.timedelta):
        return "duration", cell.days * DAY + cell.seconds, cell.microseconds * 1000, None
    if isinstance(cell, dt.time):
        if cell.tzinfo is not None:
            raise ValueError("a time of day cannot have a zone without a date")
        seconds = cell.hour * 3600 + cell.minute * 60 + cell.second
        return "time", seconds, cell.microsecond * 1000, None
    raise NotTimeError(f"expected times, as seen by fit, but found {cell!r}")
