"""Submit work to Dask so that shared data is sent once and survives the loss of a worker."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from torchml._core.jobs import Parcel, run

_MERGED_AT_ONCE = 8


def map_lazily(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Do as `map` does, with delayed results. The items may be delayed too."""
    from dask import delayed

    parcel = delayed(Parcel)(Parcel.of(function).packed)
    return [delayed(run)(parcel, *items) for items in zip(*columns, strict=True)]


def merge_lazily(merge: Callable[[Any, Any], Any], results: list[Any]) -> Any:
    """Merge delayed results in a tree, in an order that does not depend on who finishes first."""
    from dask import delayed

    while len(results) > 1:
        starts = range(0, len(results), _MERGED_AT_ONCE)
        groups = [results[start : start + _MERGED_AT_ONCE] for start in starts]
        results = [delayed(partial(reduce, merge))(group) for group in groups]
    return results[0]


def compute(results: Any) -> Any:
    """Compute whatever is delayed in nested lists, on the user's scheduler."""
    import dask

    return dask.compute(results)[0]


def persist(results: Any) -> Any:
    """Compute delayed results, keep them on the workers, and return them still delayed."""
    import dask

    return dask.persist(results)[0]
