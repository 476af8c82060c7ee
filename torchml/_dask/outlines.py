"""The length of each partition, and enough of its index to tell if the rows were reordered."""

from itertools import accumulate, combinations
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from torchml._inputs.alignment import pandas_index, reordered


class Outline(NamedTuple):
    n_rows: int
    # The sum of the hashes of the index's labels, and that sum weighted by their positions.
    # Only the second depends on their order. Both wrap round at 64 bits.
    sums: tuple[int, int] | None = None


def outline(block: Any) -> Outline:
    if (index := pandas_index(block)) is None:
        return Outline(block.shape[0])
    hashes = nw.dependencies.get_pandas().util.hash_pandas_object(index).to_numpy()
    positions = np.arange(len(hashes), dtype=np.uint64)
    return Outline(len(hashes), (int(hashes.sum()), int(hashes @ positions)))


def refuse_reordered(arguments: dict[str, list[Outline]]) -> None:
    """Refuse two arguments whose indexes have the same labels in different orders."""
    wholes = [(name, sums) for name, parts in arguments.items() if (sums := _whole(parts))]
    for (first, a), (second, b) in combinations(wholes, 2):
        if a[0] == b[0] and a[1] != b[1]:
            raise reordered(first, second)


def _whole(parts: list[Outline]) -> tuple[int, int] | None:
    total = weighted = 0
    for (_, sums), start in zip(parts, accumulate([0, *(p.n_rows for p in parts)]), strict=False):
        if sums is None:
            return None
        total += sums[0]
        weighted += sums[1] + start * sums[0]
    return (total % 2**64, weighted % 2**64) if parts else None
