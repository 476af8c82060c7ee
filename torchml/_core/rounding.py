"""The exact error of a floating-point sum."""

from typing import Any


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a + b and its rounding error (Knuth), for arrays of any library."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
