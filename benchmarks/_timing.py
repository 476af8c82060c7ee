"""Timing that is fair to both sides."""

from collections.abc import Callable
from time import perf_counter


def best_time(function: Callable[[], object], budget: float = 1.0) -> float:
    """Return the least seconds that a call takes, repeating it for about `budget` seconds."""
    deadline, best = perf_counter() + budget, float("inf")
    while True:
        start = perf_counter()
        function()
        stop = perf_counter()
        best = min(best, stop - start)
        if stop > deadline:
            return best
