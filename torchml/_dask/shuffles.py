"""Steps of a Dask graph after which two computations may give the rows in different orders."""

import re
from collections.abc import Iterator
from typing import Any

from torchml._dask.tasks import compute, map_lazily

# These shuffles collect rows in order of arrival. A persisted result keeps the shuffle's name but
# not its collecting step, so both patterns must match.
_GATHERING = re.compile(r"zpartd|shuffle-barrier")
_BY_ARRIVAL = re.compile(r"diskshuffle|p2pshuffle|hashjoinp2p")
# The row order of these shuffles depends on the partitioning, which for Parquet depends on the
# columns that Dask needs to read.
_PARQUET = re.compile(r"read_?parquet")
_BY_PARTITION = re.compile(r"taskshuffle|simpleshuffle|broadcastjoin")


def find_shuffles(collection: Any, blocks: list[Any]) -> frozenset[str]:
    """Return the names of the steps behind these blocks that can reorder rows.

    Within one graph, Dask runs each named step only once.
    """
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks[0].dask}
    found: set[str] = set()
    if any(map(_GATHERING.search, names)):
        found.update(filter(_BY_ARRIVAL.search, names))
    if any(map(_PARQUET.search, names)):
        found.update(filter(_BY_PARTITION.search, names))
        steps = collection.expr.walk() if _has_expression(collection) else ()
        found.update(step._name for step in steps if _follows_partitions(step))
    return frozenset(found)


def require_repeatable(collection: Any, shuffles: frozenset[str], name: str) -> None:
    """Refuse shuffled rows, unless a later sort by distinct keys has settled their order."""
    if not shuffles:
        return
    keys = []
    for sorted_by in _sort_keys(collection.expr) if _has_expression(collection) else ():
        blocks = sorted_by.to_delayed(optimize_graph=False)
        shuffles -= find_shuffles(sorted_by, blocks)
        keys += blocks
    if shuffles or any(compute(map_lazily(_has_ties, keys))):
        raise ValueError(
            f"{name} comes from a Dask shuffle, merge, grouping or sort with ties, which can give "
            "its rows in another order each time, so they cannot be paired with rows computed "
            "apart. Call persist() on the frame, and take all the columns from the result."
        )


def _has_expression(collection: Any) -> bool:
    return hasattr(type(collection), "expr")


def _follows_partitions(step: Any) -> bool:
    """Whether a step is an unsorted grouping, or draws rows from partitions that Dask merges."""
    kinds = {kind.__name__ for kind in type(step).__mro__}
    if kinds.issuperset(("GroupByBase", "ApplyConcatApply")):
        return not step.sort
    is_draw = not kinds.isdisjoint(("Sample", "Split"))
    return is_draw and step.optimize(fuse=False).npartitions != step.npartitions


def _sort_keys(expression: Any) -> Iterator[Any]:
    """Yield the keys of each sort that no other sort follows."""
    from dask.dataframe.dask_expr import new_collection

    match type(expression).__name__:
        case "SortValues":
            yield new_collection(expression)[expression.by]
        case "SetIndex":
            yield new_collection(expression).index
        case _:
            for source in expression.dependencies():
                yield from _sort_keys(source)


def _has_ties(keys: Any) -> bool:
    """Check one partition for equal keys. That is enough, since a sort keeps them together."""
    return bool(keys.duplicated().any())
