"""Check that arguments whose rows are paired by position are in the same order."""

from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch

from torchml._inputs.queries import refuse_unordered

_POSITIONAL = (np.ndarray, type(None), torch.Tensor, list)


def check_aligned(X: Any, **others: Any) -> None:
    """Reject lazy frames with no fixed row order, and pandas indexes that differ only in order.

    Nothing is computed. Dask collections are checked when they are split into partitions.
    """
    indexes = []
    for name, values in (("X", X), *others.items()):
        if not isinstance(values, _POSITIONAL):
            refuse_unordered(values, name)
            for part in values.values() if type(values) is dict else [values]:
                if (index := pandas_index(part)) is not None:
                    indexes.append((name, index))
    for (first, a), (second, b) in combinations(indexes, 2):
        if len(a) == len(b) and not a.equals(b) and _have_same_labels(a, b):
            raise reordered(first, second)


def pandas_index(values: Any) -> Any:
    """Return the index of a pandas frame or series, and None for anything else."""
    pandas = nw.dependencies.get_pandas()
    return values.index if pandas and isinstance(values, pandas.DataFrame | pandas.Series) else None


def reordered(first: str, second: str) -> ValueError:
    """Return the error for two arguments that have the same labels in different orders."""
    pair = f"Columns of {first}" if first == second else f"{first} and {second}"
    return ValueError(
        f"{pair} have the same index labels in another order, so it is unclear which rows belong "
        "together. To pair them by label, put one in the other's order, as with y.loc[X.index]. "
        "To pair them by position, drop an index, as with y.values."
    )


def _have_same_labels(a: Any, b: Any) -> bool:
    return a.nlevels == b.nlevels and bool(a.isin(b).all() and b.isin(a).all())
