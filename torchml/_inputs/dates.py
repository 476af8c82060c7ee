"""Recognise and parse dates that are written in formats other than ISO 8601."""

import datetime as dt
import re

from dateutil import parser

_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"[12]\d{3}"
_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_NTH = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?"


def _named(month: str, year: str) -> str:
    return rf"{_NTH}[- /]?{month}[- /,]*{year}|{month}[- ]{_NTH},?[- ]{year}|{month}[- ]{_YEAR}"


def _dated(date: str, zone: str) -> str:
    """Return a pattern for a date with an optional time of day.

    The time follows the date, or comes before the year as in C's `ctime`.
    """
    usual = rf"(?:{date})(?:(?:,? |T| at |(?<=\d{{4}}):){_CLOCK}{zone})?"
    year_last = rf"{_NAME}  ?{_DAY} {_CLOCK}(?:{zone} {_YEAR}| {_YEAR}{zone})"
    return rf"(?:[a-z]{{3,9}}\.?,? )?(?:{usual}|{year_last})"


# A date is unambiguous if its year has four digits and its month either follows the year or is a
# name. The only zone names allowed are Z, UTC and GMT: a name such as CST can stand for several
# offsets, and conventions disagree on the sign of GMT+2.
_CLEAR = re.compile(
    _dated(
        rf"{_YEAR}([-/.]){_MONTH}\1{_DAY}|{_YEAR}[- /]{_NAME}[- /]{_DAY}|{_named(_NAME, _YEAR)}",
        r"(?: ?(?:(?-i:Z|UTC|GMT)|[-+]\d\d(?::?\d\d)?))?",
    ),
    re.IGNORECASE,
)
_ANY_DATE = [
    rf"(?:{_DAY}[-/]{_MONTH}|{_MONTH}[-/]{_DAY})[-/](?:{_YEAR}|\d\d)",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}|(?=\d\d\.\d\d\.){_DAY}\.{_MONTH}\.\d\d",
    rf"{_YEAR}[-/.年]{_MONTH}[-/.月]{_DAY}日?|{_MONTH}/{_YEAR}",
    _named(r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?", r"(?:[12]\d)?\d\d"),
]
_ANY_ZONE = r"(?: ?[a-z]{1,5})?(?: ?[-+][\d:]+)?(?: \([a-z ]+\))?"
# Logs put their times in brackets, or leave out the year.
LOOKS_LIKE_TIME = re.compile(
    rf"\[?(?:{_dated('|'.join(_ANY_DATE), _ANY_ZONE)}|(?:{_NAME}  ?{_DAY} )?{_CLOCK})\]?",
    re.IGNORECASE,
)
# Web server logs join the time to the year with a colon, which dateutil cannot parse.
_JOINING_COLON = re.compile(r"^([^:]*):(?=\d\d?:\d\d)(?<=\d{4}:)")


def read_clear_date(text: str) -> dt.datetime | None:
    """Parse an unambiguous date, or return None. An impossible date raises a ValueError."""
    if not _CLEAR.fullmatch(text):
        return None
    text = _JOINING_COLON.sub(r"\1 ", text)
    # The default supplies the day of a bare month, which would otherwise be today's.
    return parser.parse(text, default=dt.datetime(2000, 1, 1), tzinfos=_zone)


def _zone(_name: str | None, offset: int | None) -> dt.tzinfo | None:
    """Return a fixed offset, since dateutil would read UTC as local time on a machine in London."""
    return None if offset is None else dt.timezone(dt.timedelta(seconds=offset))
