"""The declared order of categories that come in parts: Arrow's chunks or Dask's partitions."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

Order = tuple[Any, ...]


def common_order(orders: Iterable[Order]) -> Order:
    """Return the one order of all categories that agrees with the order of each part."""
    distinct = set(orders)
    if len(distinct) == 1:
        return distinct.pop()
    steps = {step for order in distinct for step in pairwise(order)}
    sorter = TopologicalSorter[Any]({label: () for order in distinct for label in order})
    for lower, higher in steps:
        sorter.add(higher, lower)
    try:
        merged = tuple(sorter.static_order())
        if steps.issuperset(pairwise(merged)):
            return merged
    except CycleError:
        pass
    raise ValueError(
        "its parts declare ordered categories that give no single order. Give the whole column "
        "one dtype that lists them all"
    )
