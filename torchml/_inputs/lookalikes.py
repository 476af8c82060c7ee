"""Reject text columns that hold quantities or times, and would be misread as categories.

Parsing them would mean guessing whether 1,234 is over a thousand, or 01/02/2024 is in January. A
cell is classified by its shape, which is its text with every number replaced by 0.
"""

import re
from collections import Counter, defaultdict
from itertools import filterfalse
from typing import Any

from torchml._inputs.cells import is_absent, is_number, is_quantity, to_number
from torchml._inputs.currencies import CURRENCY
from torchml._inputs.dates import LOOKS_LIKE_TIME
from torchml._inputs.labels import essence
from torchml._inputs.numerals import are_codes
from torchml._inputs.times import is_time

_NUMBER = re.compile(
    r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*[,.'\u2019 ]\d{3})+(?:[.,]\d+)?|\d*[.,]?\d+)(?:[eE][-+]?\d+)?"
)
_SYMBOLS = r"(?:[-+\u2212\u2013(' ~]|[A-Z]{0,2}[$¢£¤¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|kr|zł)*"
_AMOUNT = re.compile(rf"{_SYMBOLS}0(?:[-%‰) ]|(?!\+){_SYMBOLS})*+")
_UNIT = r" ?(?:[°/]?[^\W\d]++(?:[ /][^\W\d]++)?\.?|[°'\"])"
# _MEASURE matches numbers followed by units, as in 2 days 07:41:50. _LABELLED matches a word
# followed by a decimal number.
_MEASURE = re.compile(rf"{_SYMBOLS}(?:0(?:{_UNIT},? ?\+?|:))+0?")
_LABELLED = re.compile(r"[^\W\d]+\.? -?\d+[.,]\d+")
_PRICED = re.compile(rf"(?:{CURRENCY})(?:\.? |\.)-?(?!0\d){_NUMBER.pattern}")
# Bounds such as <18 and >65 are treated like values with units: a few of them are categories.
_BOUND = re.compile(r"[<>≤≥≈][<>= ]*(?=[^<>≤≥≈]+$)")
_CODE = re.compile(r"[A-Z]{1,2}|(?=.*\d)(?=.*[A-Z])[A-Z\d][A-Z\d./_-]*")
# Digits are a code if they have leading zeros or come in three or more groups, like ID numbers.
_NUMERIC_CODE = re.compile(r"0\d.*|\d{3}([ .])\d{3}(?:\1\d{3})+")
# Up to this many distinct values with a unit, such as pack sizes, are accepted as categories.
MOST_SIZES = 20
_MOST_UNITS = 6
_QUANTITIES = ("number", "amount", "measure")


def refuse_lookalikes(cells: list[Any], n_rows: int) -> None:
    """Raise if a column's distinct cells are mostly quantities or times that cannot be parsed.

    The cause is either their format or a few words among them.
    """
    found: dict[str, list[Any]] = defaultdict(list)
    for cell in filterfalse(is_absent, cells):
        found[_kind(cell)].append(cell)
        if len(found["word"]) > max(3, len(cells) // 50):
            return
    n_present = sum(map(len, found.values()))
    numbers, amounts, measures = found["number"], found["amount"], found["measure"]
    (amounts if _are_measured(measures) else found["word"]).extend(measures)
    times, words = found["unclear time"] + found["time"], found["word"]
    if 2 * len(times) > n_present:
        odd = (found["unclear time"] + numbers + amounts + words + times)[0]
        fault = (
            f"look like dates or times, but {odd!r} is not one that can be read in only one way, "
            "as ISO 8601 can (2024-12-31 23:59). Correct it, or parse the column with its format, "
            "as with pandas.to_datetime"
        )
    elif amounts and 3 * (len(numbers) + len(amounts)) > 2 * n_present:
        fault = (
            f"look like quantities, but {amounts[0]!r} is not a plain number (-1234.5). Remove any "
            "currency, percent sign or unit and convert the column to numbers or durations; "
            "pandas.read_csv takes decimal= and thousands="
        )
    elif (strays := _strays(numbers, words + times)) and not are_codes(cells, n_rows):
        fault = f"are numbers, except for {strays[0]!r}. Correct it, or make it a missing value"
    else:
        return
    raise ValueError(f"the values {fault}. If these are labels, give them a categorical dtype")


def _kind(cell: Any) -> str:
    if not isinstance(cell, str):
        if is_number(cell):
            return "word" if isinstance(cell, bool) else "number"
        return "time" if hasattr(cell, "isoformat") else "word"
    if is_quantity(cell):
        return "number"
    text = essence(cell)
    if (is_clear := is_time(text)) or LOOKS_LIKE_TIME.fullmatch(text):
        return "time" if is_clear else "unclear time"
    if bound := _BOUND.match(text):
        return "measure" if _kind(text[bound.end() :]) in _QUANTITIES else "word"
    shape = _NUMBER.sub("0", text)
    if _AMOUNT.fullmatch(shape):
        return "word" if _NUMERIC_CODE.fullmatch(text) else "amount"
    is_measure = _MEASURE.fullmatch(shape) or _LABELLED.fullmatch(text) or _PRICED.fullmatch(text)
    return "measure" if is_measure else "word"


def _are_measured(cells: list[str]) -> bool:
    """Whether the cells are measurements, meaning that many of them share a few units.

    If all cells are alphanumeric they must share a single unit, so that seats such as 12A and 12B
    remain categories.
    """
    shapes = Counter(_NUMBER.sub("0", essence(cell)) for cell in cells)
    n_units = 1 if all(cell.strip().isalnum() for cell in cells) else _MOST_UNITS
    n_shared = sum(count for _, count in shapes.most_common(n_units))
    return n_shared > max(MOST_SIZES, 0.8 * len(cells))


def _strays(numbers: list[Any], others: list[Any]) -> list[Any]:
    """Return the non-numeric cells of a mostly numeric column, or none if it may hold codes."""
    words = [cell for cell in others if not _CODE.fullmatch(str(cell).strip())]
    if all(isinstance(n, int) or to_number(n).is_integer() for n in numbers):
        # A short scale, such as 1, 2, 3, "more", is accepted as categories.
        return words if len(numbers) > 5 * len(others) else []
    return (words or others) if len(numbers) > (1 if words else 20) * len(others) else []
