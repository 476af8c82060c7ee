"""Whether the distinct cells of a column, which may be text, are numbers or codes.

Digits alone are codes, as postal codes are: someone made them text on purpose. A decimal point,
a sign or an exponent makes a quantity.
"""

from typing import Any

import numpy as np

from torchml._inputs.arrays import is_missing
from torchml._inputs.cells import is_absent, is_number, is_quantity

# Among more codes than this, one cell such as -1 is a stray and not a sign of quantities.
_FEW_CODES = 20


def are_numbers(cells: list[Any], n_rows: int) -> bool:
    """Whether the cells are all numbers or absent, and are not codes."""
    n_quantities, numerals, has_marker = 0, [], False
    for cell in cells:
        if is_absent(cell):
            has_marker |= not is_missing(cell) and bool(cell.strip())
        elif is_number(cell):
            n_quantities += not isinstance(cell, bool | np.bool_)
        elif not isinstance(cell, str) or not is_quantity(cell):
            return False
        elif (text := cell.strip()).isdigit():
            numerals.append(text)
        else:
            n_quantities += 1
    if n_quantities > (len(numerals) > _FEW_CODES):
        return True
    # A reader leaves integers as text when it meets a "?" among them.
    return has_marker and len(set(map(len, numerals))) > 1 and not _repeat(numerals, n_rows)


def are_codes(cells: list[Any], n_rows: int) -> bool:
    """Whether the whole numerals among the cells are labels, whatever stands beside them."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    numerals = list(filter(str.isdigit, texts))
    if not all(map(is_quantity, numerals)):  # leading zeros
        return True
    are_most = 2 * len(numerals) > len(cells)
    return are_most and len(set(map(len, numerals))) == 1 and _repeat(numerals, n_rows)


def _repeat(numerals: list[str], n_rows: int) -> bool:
    """Whether there are two rows for each numeral. With fewer, categories can teach nothing."""
    return 2 * len(set(numerals)) <= n_rows
