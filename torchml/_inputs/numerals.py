"""Whether the distinct cells of a column, which may be text, are numbers or codes.

Text that has only digits is treated as a code, like a postal code, because someone probably made it
text on purpose. Text with a decimal point, a sign or an exponent is a quantity.
"""

from typing import Any

import numpy as np

from torchml._inputs.arrays import is_missing
from torchml._inputs.cells import is_absent, is_number, is_quantity
from torchml._inputs.series import Cells

# A single quantity, such as -1, does not make a column of codes numeric if there are more than this
# many distinct codes, or if the codes fill more than this many times as many rows.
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
    # A CSV reader leaves integers as text when it finds a marker such as "?" among them.
    return has_marker and len(set(map(len, numerals))) > 1 and not _repeat(numerals, n_rows)


def are_codes(cells: list[Any], n_rows: int) -> bool:
    """Whether the cells that have only digits are labels, whatever the other cells hold."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    numerals = list(filter(str.isdigit, texts))
    if not all(map(is_quantity, numerals)):  # leading zeros
        return True
    are_most = 2 * len(numerals) > len(cells)
    return are_most and len(set(map(len, numerals))) == 1 and _repeat(numerals, n_rows)


def _is_stray(quantities: list[int], codes: list[int], cells: Cells) -> bool:
    """Whether there is only one distinct quantity, and the codes far outnumber it.

    `quantities` and `codes` are positions in `cells.values`.
    """
    if len(quantities) > 1:
        return False
    if len(codes) > _FEW_CODES:
        return True
    counts = cells.count_rows()
    return sum(counts[position] for position in codes) > _FEW_CODES * counts[quantities[0]]


def _repeat(numerals: list[str], n_rows: int) -> bool:
    """Whether the numerals average two or more rows each, as they must to be useful categories."""
    return 2 * len(set(numerals)) <= n_rows
