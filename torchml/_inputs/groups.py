"""The group of each row, from labels of any kind."""

import datetime as dt
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchml._inputs.arrays import refuse_dask
from torchml._inputs.cells import Label, to_label
from torchml._inputs.labels import LabelIndex, distinct_labels, is_plain, tidy
from torchml._inputs.series import as_series, distinct_cells, read_cells
from torchml._inputs.tables import as_table

# None is the group of the rows whose label is missing.
Group = Label | None


def read_groups(groups: Any, n_rows: int, name: str = "groups") -> tuple[list[Group], np.ndarray]:
    """Return the distinct labels in order of first appearance, and each row's index into them."""
    cells, codes = _distinct(groups, n_rows, name)
    types = set(map(type, cells))
    if types == {int} or (types == {str} and is_plain(cells)):
        return cells, codes
    spellings = [_label(cell, name, tidy) for cell in cells]
    labels = distinct_labels(spellings)
    index = LabelIndex(zip(labels, range(len(labels)), strict=True))
    return labels, np.array([index[label] for label in spellings], np.int64).take(codes)


def index_groups(labels: Sequence[Group]) -> dict[Group, int]:
    """Map each label to its position. Its text form, as read from a CSV file, is a key too."""
    index = LabelIndex((str(v), i) for i, v in enumerate(labels) if v is not None)
    index.update((label, position) for position, label in enumerate(labels))
    return index


def find_groups(groups: Any, n_rows: int, index: dict[Group, int]) -> np.ndarray:
    """Return each row's position in what `index_groups` gave, or -1 if its label is not there."""

    def find(cell: Any) -> int:
        if (label := _label(cell, "groups", str)) in index or label is None:
            return index[label]
        return index[str(_label(cell, "groups", tidy))]

    cells, codes = _distinct(groups, n_rows, "groups")
    return np.array(list(map(find, cells)), np.int64).take(codes)


def _distinct(groups: Any, n_rows: int, name: str) -> tuple[list[Any], np.ndarray]:
    """Return the distinct cells in order of first appearance, and each row's index into them."""
    refuse_dask(groups, name)
    if not isinstance(groups, list) and (table := as_table(groups, name)) is not None:
        columns = [read_cells(table.series(i)).by_row() for i in range(table.n_columns)]
        groups = list(zip(*columns, strict=True))
    elif isinstance(groups, np.ndarray) and groups.dtype.kind in "mM":
        groups = groups.astype(f"{groups.dtype.kind}8[us]").tolist()
    if isinstance(groups, np.ndarray | torch.Tensor) and groups.ndim > 1:
        groups = groups.tolist()
    try:
        if isinstance(groups, list | tuple):
            cells = distinct_cells(_hashable(groups))
        elif (series := as_series(groups)) is not None:
            cells = read_cells(series)
        else:
            raise TypeError(f"got {groups!r}")
    except TypeError as error:
        raise TypeError(f"{name} must hold one label for each row: {error}.") from error
    codes = np.arange(len(cells.values)) if cells.codes is None else cells.codes
    if len(codes) != n_rows:
        raise ValueError(f"{name} has {len(codes)} labels, but X has {n_rows} rows.")
    # The code -1 stands for the None at the end.
    values, first_rows = [*cells.values, None], np.full(len(cells.values) + 1, n_rows)
    np.minimum.at(first_rows, codes, np.arange(n_rows))
    order = np.argsort(first_rows, kind="stable")
    present = order[: np.count_nonzero(first_rows < n_rows)].tolist()
    return list(map(values.__getitem__, present)), np.argsort(order, kind="stable").take(codes)


def _hashable(cells: Sequence[Any]) -> Sequence[Any]:
    """Convert lists and tensors to plain values and tuples, so that they are hashed by value."""
    if {list, torch.Tensor}.isdisjoint(map(type, cells)):
        return cells
    plain = (cell.tolist() if isinstance(cell, torch.Tensor) else cell for cell in cells)
    return [tuple(cell) if isinstance(cell, list) else cell for cell in plain]


def _label(cell: Any, name: str, spell: Callable[[str], str]) -> Group:
    """Convert a cell to one plain label, applying `spell` to any text in it."""
    if isinstance(cell, tuple):
        parts = tuple(_label(part, name, spell) for part in cell)
        return parts[0] if len(parts) == 1 else repr(parts)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, dt.timedelta):
        return f"{cell.total_seconds()} s"
    try:
        label = to_label(cell)
    except TypeError as error:
        raise TypeError(f"{name} must hold one label for each row: {error}.") from error
    return spell(label) if isinstance(label, str) else label
