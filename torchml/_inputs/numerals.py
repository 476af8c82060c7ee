"""Whether the distinct cells of a column, which may be text, are numbers or codes.

Digits alone are codes, as postal codes are: someone made them text on purpose. A decimal point,
a sign or an exponent makes a quantity.
"""

from typing import Any

import numpy as np

from torchml._inputs.arrays import is_missing
from torchml._inputs.cells import is_absent, is_number, is_quantity
from torchml._inputs.series import Cells

# One quantity, such as -1, is a stray beside more codes than this, or more rows of them for each
# row of its own.
_FEW_CODES = 20


def are_numbers(cells: Cells, n_rows: int) -> bool:
    """Whether the cells are all numbers or absent, and are not codes."""
    quantities: list[int] = []
    codes: list[int] = []
    has_marker = False
    for position, cell in enumerate(cells.values):
        if is_absent(cell):
            has_marker |= not is_missing(cell) and bool(cell.strip())
        elif isinstance(cell, str) and is_quantity(cell):
            (codes if cell.strip().isdigit() else quantities).append(position)
        elif not is_number(cell):
            return False
        elif not isinstance(cell, bool | np.bool_):
            quantities.append(position)
    if quantities and not _is_stray(quantities, codes, cells):
        return True
    numerals = [cells.values[position].strip() for position in codes]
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


def _is_stray(quantities: list[int], codes: list[int], cells: Cells) -> bool:
    """Whether the quantities are one value that the codes far outnumber. Both are positions."""
    if len(quantities) > 1:
        return False
    if len(codes) > _FEW_CODES:
        return True
    counts = cells.count_rows()
    return sum(counts[position] for position in codes) > _FEW_CODES * counts[quantities[0]]


def _repeat(numerals: list[str], n_rows: int) -> bool:
    """Whether there are two rows for each numeral. With fewer, categories can teach nothing."""
    return 2 * len(set(numerals)) <= n_rows
