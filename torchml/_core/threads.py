"""Threads that stop when the caller does."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from typing import Any, Self, TypeVar

import joblib

from torchml._inputs import check_integer

Item = TypeVar("Item")
Result = TypeVar("Result")

_count_cores = cache(joblib.cpu_count)


def count_threads(n_jobs: Any, default: int = 1) -> int:
    """Read `n_jobs` as scikit-learn does: -1 is all cores, -2 all but one."""
    count = default if n_jobs is None else check_integer(n_jobs, "n_jobs", -(2**15), 2**15)
    if count == 0:
        raise ValueError("n_jobs must not be 0.")
    return count if count > 0 else max(_count_cores() + 1 + count, 1)


def even_slices(length: int, most: int, n_threads: int) -> list[slice]:
    """Cut a length into equal runs of at most `most`, as many for each thread."""
    count = min(-(-length // (most * n_threads)) * n_threads, length)
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


class Cancellation:
    """Lets work go on inside a `with` block. After that, by Ctrl-C or otherwise, `poll` raises."""

    expired = False

    def poll(self) -> None:
        if self.expired:
            raise CancelledError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.expired = True


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    """Apply a short job to each item. Those not yet begun are dropped if the caller is stopped."""
    items = list(items)
    if n_threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))
