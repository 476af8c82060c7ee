"""Text that is meant as numbers or times, and would be misread as categories.

Whether 1,234 is a thousand and 01/02/2024 is in January would be a guess, so these are refused.
"""

import re
from collections import defaultdict
from typing import Any

from torchml._inputs.cells import is_absent, is_number, is_quantity
from torchml._inputs.times import is_iso_time

_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¤¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč)"
_SIGN = r"[-+\u2212\u2013]"
_DIGITS = (
    r"(?:[1-9]\d{0,2}(?:,\d\d)*(?:[,'\u2019\s]\d{3})+(?:[.,]\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
    r"|(?:0|[1-9]\d*)(?:[.,]\d+)?|[.,]\d+)(?:[eE][-+]?\d+)?"
)
_AMOUNT = re.compile(
    rf"'?\(?{_SIGN}?\s?(?:{_CURRENCY}\s?)?\(?{_SIGN}?{_DIGITS}-?\)?(?:\s?(?:%|‰|{_CURRENCY}))?\)?"
)
_MEASURE = re.compile(rf"{_SIGN}?{_DIGITS}\s?(?:[a-zµ°][A-Za-z/²³]{{0,5}})")
# Fewer values with a unit, such as pack sizes, make good categories.
MOST_SIZES = 20
# Long digits in groups, as on cards and in registers.
_SPACED_CODE = re.compile(r"\d{3}([ .])\d{3}(?:\1\d{3})+")

_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"[12]\d{3}"
_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?"
_ZONE = r"(?: ?[a-z]{1,5})?(?: ?[-+][\d:]+)?"
_DATE = "|".join(
    [
        rf"(?:{_DAY}[-/]{_MONTH}|{_MONTH}[-/]{_DAY})[-/](?:{_YEAR}|\d\d)",
        rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}|(?=\d\d\.\d\d\.){_DAY}\.{_MONTH}\.\d\d",
        rf"{_YEAR}[-/.年]{_MONTH}[-/.月]{_DAY}日?|{_MONTH}/{_YEAR}",
        rf"{_DAY}(?:st|nd|rd|th|\.)?[- /]?{_NAME}[- /,]*(?:{_YEAR}|\d\d)",
        rf"{_NAME}[- ](?:{_DAY}(?:st|nd|rd|th)?,?[- ](?:{_YEAR}|\d\d)|{_YEAR})",
    ]
)
_TIME = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DATE})(?:(?:,? |T| at ){_CLOCK}{_ZONE})?|{_CLOCK}",
    re.IGNORECASE,
)
_CODE = re.compile(r"[A-Z]{1,2}|(?=.*\d)(?=.*[A-Z])[A-Z\d][A-Z\d./_-]*")
_KEEP = "If these are labels, give the column a categorical dtype"


def refuse_lookalikes(cells: list[Any]) -> None:
    """Refuse distinct cells that are numbers or times but for their form or a few stray words."""
    found: dict[str, list[Any]] = defaultdict(list)
    for cell in cells:
        if not is_absent(cell):
            found[_kind(cell)].append(cell)
            if len(found["word"]) > max(3, len(cells) // 50):
                return
    numbers, amounts, words = found["number"], found["amount"], found["word"]
    iso_times, times = found["ISO time"], found["time"]
    measures = found["measure"]
    units = {re.sub(r"^[^a-zµ°]*", "", text.strip()) for text in measures}
    (amounts if len(measures) > MOST_SIZES and len(units) == 1 else words).extend(measures)
    n_numbers, n_times = len(numbers) + len(amounts), len(iso_times) + len(times)
    if n_times > n_numbers + len(words):
        odd = times + numbers + amounts + words
        if odd:
            raise ValueError(
                f"the values look like dates or times, but {odd[0]!r} is not one in ISO 8601 form "
                "(2024-12-31 23:59). Correct it, or parse the column with its format, as with "
                f"pandas.to_datetime. {_KEEP}"
            )
    elif _are_formatted(amounts, n_numbers, len(words) + n_times):
        raise ValueError(
            f"the values look like numbers, but {amounts[0]!r} is not a plain one (-1234.5). "
            "Remove any currency, percent sign or unit and convert the column to numbers; "
            f"pandas.read_csv takes decimal= and thousands=. {_KEEP}"
        )
    elif strays := _strays(numbers, words + times + iso_times):
        raise ValueError(
            f"the values are numbers, except for {strays[0]!r}. Correct it, or make it a missing "
            f"value. {_KEEP}"
        )


def _kind(cell: Any) -> str:
    if not isinstance(cell, str):
        if is_number(cell):
            return "word" if isinstance(cell, bool) else "number"
        return "ISO time" if hasattr(cell, "isoformat") else "word"
    text = cell.strip()
    if is_quantity(text):
        return "number"
    if _AMOUNT.fullmatch(text):
        return "amount"
    if _MEASURE.fullmatch(text):
        return "measure"
    return "ISO time" if is_iso_time(text) else "time" if _TIME.fullmatch(text) else "word"


def _are_formatted(amounts: list[str], n_numbers: int, n_others: int) -> bool:
    if not amounts or n_numbers <= 2 * n_others:
        return False
    return len(amounts) < n_numbers or not all(map(_SPACED_CODE.fullmatch, amounts))


def _strays(numbers: list[Any], others: list[Any]) -> list[Any]:
    """Return the cells that spoil a numeric column; none if it could well hold codes."""
    if any(str(cell).strip().isdigit() for cell in others):  # numerals with leading zeros
        return []
    words = [cell for cell in others if not _CODE.fullmatch(str(cell).strip())]
    if all(isinstance(n, int) or float(n).is_integer() for n in numbers):
        # A short scale, such as 1, 2, 3, "more", is as good a set of categories as any.
        return words if len(numbers) > 5 * len(others) else []
    return (words or others) if len(numbers) > (1 if words else 20) * len(others) else []
