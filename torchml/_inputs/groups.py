"""The group of each row, from labels of any kind."""

import datetime as dt
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch

from torchml._inputs.arrays import refuse_dask
from torchml._inputs.cells import Label, to_label
from torchml._inputs.tables import as_table

# None is the group of the rows whose label is missing.
Group = Label | None


def read_groups(groups: Any, n_rows: int) -> tuple[list[Group], np.ndarray]:
    """Return the distinct labels as plain values, and each row's position among them."""
    cells = _cells(groups)
    if len(cells) != n_rows:
        raise ValueError(f"groups has {len(cells)} labels, but X has {n_rows} rows.")
    position_of: dict[Group, int] = {}
    try:
        known = {
            cell: position_of.setdefault(_label(cell), len(position_of))
            for cell in dict.fromkeys(cells)
        }
    except TypeError as error:
        raise TypeError(f"groups must hold one label for each row: {error}.") from error
    return list(position_of), np.fromiter(map(known.__getitem__, cells), np.int64, n_rows)


def index_groups(labels: Sequence[Group]) -> dict[Group, int]:
    """Return the position of each label, also under the text that a CSV file makes of it."""
    as_text: dict[Group, int] = {str(v): i for i, v in enumerate(labels) if v is not None}
    return as_text | {label: position for position, label in enumerate(labels)}


def find_groups(groups: Any, n_rows: int, index: dict[Group, int]) -> np.ndarray:
    """Return each row's position in the `index`, or -1 if its label is not there."""
    labels, codes = read_groups(groups, n_rows)
    found = [index.get(v, -1 if v is None else index.get(str(v), -1)) for v in labels]
    return np.array(found, np.int64).take(codes)


def _cells(groups: Any) -> list[Any]:
    """Return one value for each row: a tuple where the labels have several columns."""
    refuse_dask(groups, "groups")
    cells: Any
    if isinstance(groups, list | tuple | range):
        cells = groups
    elif isinstance(groups, np.ndarray) and groups.dtype.kind in "mM":
        cells = groups.astype(f"{groups.dtype.kind}8[us]").tolist()
    elif hasattr(groups, "tolist") and not hasattr(groups, "to_pylist"):
        cells = groups.tolist()
    elif (table := as_table(groups)) is not None:
        cells = nw.from_native(table.data).rows()
    else:
        cells = groups.to_pylist() if hasattr(groups, "to_pylist") else groups
        cells = cells.to_list() if hasattr(cells, "to_list") else cells
    if not isinstance(cells, list | tuple | range):
        raise TypeError(f"groups must hold one label for each row, got {groups!r}.")
    if {list, torch.Tensor}.isdisjoint(map(type, cells)):
        return list(cells)
    return [tuple(cell) if isinstance(cell, list) else cell for cell in map(_untensor, cells)]


def _untensor(cell: Any) -> Any:
    """Tensors are hashed by identity, not by value."""
    return cell.tolist() if isinstance(cell, torch.Tensor) else cell


def _label(cell: Any) -> Group:
    if isinstance(cell, tuple):
        return _label(cell[0]) if len(cell) == 1 else repr(tuple(map(_label, cell)))
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, dt.timedelta):
        return f"{cell.total_seconds()} s"
    return to_label(cell)
