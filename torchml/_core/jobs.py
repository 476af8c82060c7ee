"""Long jobs, on threads or on whichever joblib backend the user has configured."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, partial
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import ThreadingBackend, get_active_backend

from torchml._core.threads import thread_results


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


def count_workers(n_threads: int) -> int:
    """Return how many jobs `map_jobs` runs at once."""
    backend = get_active_backend(prefer="threads")[0]
    return (backend.effective_n_jobs(-1) or 1) if _is_dask(backend) else n_threads


def map_jobs(function: Callable[[Any], Any], items: Iterable[Any], n_threads: int) -> Iterable[Any]:
    """Apply a function to each item, and give the results in order."""
    backend = get_active_backend(prefer="threads")[0]
    if _is_dask(backend):
        return _map_on_cluster(backend, function, items)
    if isinstance(backend, ThreadingBackend):  # joblib would look for results only every 10 ms
        return thread_results(function, items, n_threads)
    results = "generator" if backend.supports_return_generator else "list"
    parallel = Parallel(n_threads, prefer="threads", return_as=results, batch_size=1)
    return parallel(map(delayed(function), items))


def _is_dask(backend: Any) -> bool:
    return type(backend).__name__ == "DaskDistributedBackend"


def _map_on_cluster(
    backend: Any, function: Callable[[Any], Any], items: Iterable[Any]
) -> Generator[Any, None, None]:
    """Yield the results in order, from the cluster of joblib's Dask backend.

    `joblib.Parallel` would send the function's data with every job, or scatter it to a worker
    that may be lost, and would leave a cluster of one thread idle.
    """
    import dask

    submit = partial(backend.client.submit, **{**backend.submit_kwargs, "pure": False})
    # The large graph is intended: data that the scheduler holds survives the loss of a worker.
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
