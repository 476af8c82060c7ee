"""A small cache of results, for requests that a service makes over and over."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")

MOST_REMEMBERED = 8


class Memo:
    """Threads may share a memo: at worst, they compute a result twice."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def recall(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        result = self._results.get(key)
        if result is None:
            if len(self._results) >= MOST_REMEMBERED:
                self._results.clear()
            result = self._results[key] = compute()
        return result
