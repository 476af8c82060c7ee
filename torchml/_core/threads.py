"""Threads that stop when the caller does."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")


def even_slices(length: int, most: int, n_threads: int) -> list[slice]:
    """Split a length into even slices of at most `most`, the same number for each thread."""
    count = min(-(-length // (most * n_threads)) * n_threads, length)
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


class Cancellation:
    """A context manager whose `poll` raises once its block has ended, by Ctrl-C or otherwise."""

    cancelled = False

    def poll(self) -> None:
        if self.cancelled:
            raise CancelledError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled = True


def thread_results(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Yield the results in order. If the caller stops, jobs not yet begun are cancelled."""
    if n_threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def thread_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_threads: int,
    cancellation: Cancellation | None = None,
) -> list[Result]:
    """Apply a job to each item. Those not yet begun are dropped if the caller is stopped.

    Jobs that are not short should poll a `cancellation`, which then stops them too.
    """
    items = list(items)
    if n_threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool, cancellation or Cancellation():
        return list(pool.map(function, items))


def map_blocks(
    function: Callable[[slice], np.ndarray], n_rows: int, most: int, n_threads: int
) -> np.ndarray:
    """Join the results of a function over blocks of at most `most` rows."""
    if n_rows <= most // 8:
        return function(slice(None))
    return np.concatenate(thread_map(function, even_slices(n_rows, most, n_threads), n_threads))
