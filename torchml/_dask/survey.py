"""Learn from partitions the schema that the whole table would give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torchml._dask.outlines import Outline, outline
from torchml._dask.partitions import Partitions, is_frame, split_table
from torchml._dask.tasks import compute, map_lazily, merge_lazily
from torchml._inputs import Schema
from torchml._inputs.columns import EMPTY, NUMBER, Column, describe
from torchml._inputs.orders import Order, common_order
from torchml._inputs.schema import CELL_ERRORS, check_not_empty, naming_column, read_names
from torchml._inputs.series import Cells, read_cells
from torchml._inputs.tables import Table, as_table
from torchml._inputs.zones import common_zone, find_zone

# Marks a column whose type can be decided only from its distinct values in all partitions.
_UNSETTLED = Column("category")


class Survey(NamedTuple):
    outline: Outline
    names: tuple[str | int, ...]
    columns: list[Column]


class _Found(NamedTuple):
    """The distinct cells of a column in some partitions, and the orders that they declare."""

    cells: Cells
    orders: set[Order]


def read_partitions(X: Any, y: Any, sample_weight: Any) -> tuple[Schema, Partitions]:
    """Return the schema of Dask training data, and its partitions."""
    blocks = split_table(X)
    if not is_frame(X):
        check_not_empty(X.shape)
        return Schema(int(X.shape[1])), Partitions.align(X, y, sample_weight)
    surveys = compute(map_lazily(_survey, blocks))
    partitions = Partitions.align(X, y, sample_weight, [survey.outline for survey in surveys])
    return _agree([survey for survey in surveys if survey.outline.n_rows], partitions), partitions


def _agree(surveys: list[Survey], partitions: Partitions) -> Schema:
    n_rows = partitions.spans[-1].stop
    names = surveys[0].names
    check_not_empty((n_rows, len(names)))
    if any(survey.names != names for survey in surveys):
        raise ValueError("The partitions of X must have the same columns, in the same order.")
    by_column = zip(*(survey.columns for survey in surveys), strict=True)
    columns = [_common(parts, name) for parts, name in zip(by_column, names, strict=True)]
    if unsettled := [i for i, column in enumerate(columns) if column == _UNSETTLED]:
        found = map_lazily(partial(_distinct_cells, unsettled), partitions.X)
        for i, (cells, orders) in zip(unsettled, compute(merge_lazily(_unite, found)), strict=True):
            try:
                columns[i] = describe(replace(cells, order=common_order(orders)), n_rows)
            except CELL_ERRORS as error:
                raise naming_column(error, names[i]) from error
    return Schema(len(names), names, tuple(columns))


def _table(block: Any) -> Table:
    table = as_table(block)
    if table is None:
        raise TypeError(f"The partitions of X must be data frames, got {type(block).__name__}.")
    return table


def _survey(block: Any) -> Survey:
    table = _table(block)
    positions = range(table.n_columns if table.n_rows else 0)
    return Survey(outline(block), read_names(table), [_describe_part(table, i) for i in positions])


def _describe_part(table: Table, position: int) -> Column:
    try:
        contents = table.column(position)
        column = describe(contents, table.n_rows)
    except CELL_ERRORS:
        return _UNSETTLED  # What looks wrong in one partition may be right in the whole.
    # Whether numerals are numbers or codes depends on all of them, and on how often they repeat.
    is_text = isinstance(contents, Cells) and str in map(type, contents.values)
    return _UNSETTLED if column.categories or (is_text and column == NUMBER) else column


def _common(parts: Sequence[Column], name: str | int) -> Column:
    present = set(parts) - {EMPTY}
    kinds = {column.kind for column in present}
    if len(kinds) != 1:
        return _UNSETTLED if kinds else EMPTY
    try:
        zone = common_zone([None if c.zone is None else find_zone(c.zone) for c in present])
    except ValueError as error:
        raise naming_column(error, name) from error
    return Column(kinds.pop(), origin=min(column.origin for column in present), zone=zone)


def _distinct_cells(positions: list[int], block: Any) -> list[_Found]:
    table, found = _table(block), []
    for position in positions:
        try:
            cells = read_cells(table.series(position))
        except CELL_ERRORS as error:
            raise naming_column(error, read_names(table)[position]) from error
        counted = Cells(cells.values, None, cells.categorical, counts=cells.count_rows())
        found.append(_Found(counted, {cells.order}))
    return found


def _unite(first: list[_Found], second: list[_Found]) -> list[_Found]:
    united = []
    for (a, orders), (b, others) in zip(first, second, strict=True):
        rows: Counter[Any] = Counter()
        for value, count in zip(a.values + b.values, a.count_rows() + b.count_rows(), strict=True):
            rows[value] += count
        cells = Cells(list(rows), None, a.categorical or b.categorical, counts=list(rows.values()))
        united.append(_Found(cells, orders | others))
    return united
