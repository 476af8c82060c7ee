"""Read single cells of a table as numbers, labels or missing values, whatever their type."""

import datetime as dt
import math
import re
from collections.abc import Hashable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from torchml._inputs.arrays import is_missing
from torchml._inputs.labels import essence

Label: TypeAlias = bool | int | float | str

NUMBER_TYPES = (float, int, Decimal, np.bool_, Real)

# What people and programs write in an otherwise numeric or dated column for "no value".
_MISSING_MARKERS = {"", "-", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"}
_NUMERAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.I | re.A)
_TRUTHS = {"true": True, "false": False}


def is_absent(value: Any) -> bool:
    """Whether a cell is missing, or is text that stands for a missing number or time."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_MARKERS
    return is_missing(value)


def is_number(value: Any) -> bool:
    """Whether a cell is a number. NumPy counts its durations among the integers."""
    return isinstance(value, NUMBER_TYPES) and not isinstance(value, np.timedelta64)


def is_quantity(text: str) -> bool:
    """Whether text spells a number, and not a code with leading zeros."""
    return bool(_NUMERAL.fullmatch(text := _narrowed(text))) and not re.match(r"0\d", text)


def to_number(value: Any) -> float:
    """Return a cell as a float, NaN if it is absent."""
    if is_number(value):
        return float(value)
    if is_absent(value):
        return math.nan
    if isinstance(value, str) and (number := spelled_number(value)) is not None:
        return float(number)
    raise ValueError(f"expected numbers, as seen by fit, but found {value!r}")


def spelled_number(text: str) -> Label | None:
    """Return the number or truth value that text spells, if any."""
    if _NUMERAL.fullmatch(text := _narrowed(text)):
        return to_label(
            Decimal(text) if len(text) < 40 and "e" not in text.lower() else float(text)
        )
    return _TRUTHS.get(text.lower())


def to_label(value: Any) -> Label | None:
    """Return a category as a plain value, the same for every library; None if it is missing."""
    if isinstance(value, str):
        return str.__str__(value) if value.strip() else None
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if is_number(value):
        whole = isinstance(value, Integral) or (math.isfinite(value) and value == int(value))
        return int(value) if whole else float(value)
    if isinstance(value, bytes):
        return to_label(value.decode(errors="backslashreplace"))
    if isinstance(value, dt.datetime):
        value = value.astimezone(dt.UTC) if value.tzinfo else value
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, complex | np.complexfloating) or not isinstance(value, Hashable):
        raise TypeError(f"a cell of type {type(value).__name__} is not supported")
    return str(value)


def _narrowed(text: str) -> str:
    """Strip text and convert full-width digits to ASCII, without turning 10³ into 103."""
    if text.isascii() or any(char.isnumeric() and not char.isdecimal() for char in text):
        return text.strip()
    return essence(text)
