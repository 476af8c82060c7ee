"""Hand work to Dask, so that what all tasks share travels once and outlives any worker."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, partial, reduce
from typing import Any

from joblib.parallel import get_active_backend

_MERGED_AT_ONCE = 8


class Parcel:
    """A snapshot of a function and all it refers to, which each worker unpacks once.

    Its arrays arrive aligned and writable, which those in Dask's own messages need not be.
    """

    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Parcel":
        import cloudpickle

        return cls(cloudpickle.dumps(function, protocol=4))

    @cached_property
    def function(self) -> Callable[..., Any]:
        return pickle.loads(self.packed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.packed,)

    def __sizeof__(self) -> int:
        return 2 * len(self.packed)


def run(parcel: Parcel, *arguments: Any) -> Any:
    return parcel.function(*arguments)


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


def dask_backend() -> Any:
    """Return joblib's backend if the user has chosen Dask's, and otherwise None."""
    backend = get_active_backend(prefer="threads")[0]
    return backend if type(backend).__name__ == "DaskDistributedBackend" else None


def map_on_cluster(
    backend: Any, function: Callable[[Any], Any], items: Iterable[Any]
) -> Generator[Any, None, None]:
    """Yield the results in order, from the cluster of joblib's Dask backend.

    `joblib.Parallel` would send the function's data with every job, or scatter it to a worker
    that may be lost, and would leave a cluster of one thread idle.
    """
    import dask

    submit = partial(backend.client.submit, **{**backend.submit_kwargs, "pure": False})
    # The scheduler is meant to hold the data: that is how it survives the workers.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        parcel = submit(Parcel, Parcel.of(function).packed)
    pending = deque(submit(run, parcel, item) for item in items)
    try:
        # Within a worker, as in a grid search, waiting must not take up one of its threads.
        with backend.retrieval_context():
            while pending:
                yield pending.popleft().result()
    finally:
        backend.client.cancel([parcel, *pending])
