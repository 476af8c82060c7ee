"""Training rows in the sorted form that the compiled grower works on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchml._core import Features
from torchml._core.threads import even_slices, thread_map
from torchml._core.trees.kernels import criterion

TOP_BIT = np.uint32(1 << 31)
# Adjacent columns share cache lines, so a few are read at once, as far as memory allows.
COLUMNS_AT_ONCE = 4
# With fewer rows than this, an ordinary sort is faster than setting up a counting sort.
FEWEST_TO_COUNT = 2000


@dataclass(frozen=True)
class SortedRows:
    """The training rows of one tree, sorted by the first output. Growing reorders them in place.

    `_criterion/grow/node.pxi` describes the arrays. `lists`, `stored` and `tags` have spare room at
    the end, because partitioning writes past their last entry.
    """

    X: Features
    features: np.ndarray
    rows: np.ndarray
    y: np.ndarray  # (outputs, rows)
    weights: np.ndarray | None
    lists: np.ndarray
    stored: np.ndarray | None = None
    tags: np.ndarray | None = None

    @property
    def total_weight(self) -> float:
        return len(self.rows) if self.weights is None else float(self.weights.sum())

    def make_constant(self, feature: int) -> None:
        """Keep a dense feature out of every split."""
        self.lists[feature] &= ~TOP_BIT
        self.features["has_ties"][feature] = True

    def resample(self, counts: np.ndarray) -> "SortedRows":
        """Return a copy in which row i of X counts `counts[i]` times, without sorting again."""
        counts = counts.take(self.rows)
        is_kept = counts > 0
        kept = np.flatnonzero(is_kept)
        routes = np.full(len(counts), TOP_BIT)
        routes[kept] = np.arange(len(kept), dtype=np.uint32)
        weights = None if self.weights is None else self.weights.take(kept)
        if counts.max() > 1:
            weights = counts.take(kept) * (1.0 if weights is None else weights)
        return self.select(routes, self.rows.take(kept), self.y.take(kept, axis=1), weights)

    def select(
        self, routes: np.ndarray, rows: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> "SortedRows":
        """Return a copy that keeps only `rows`, with these targets and weights.

        `routes` holds the new rank of each row that is kept, and has the top bit set for the rest.
        """
        has_ties = np.zeros(len(self.lists), np.uint8)
        stored = tags = None
        if self.stored is None:
            has_ties[: len(self.features)] = self.features["has_ties"]
        else:
            stored, tags = criterion.select_stored(self.stored, self.tags, routes)
        lists = _empty_lists(len(self.lists), len(rows))
        criterion.select_lists(self.lists, routes, has_ties, lists)
        return SortedRows(self.X, self.features, rows, y, weights, lists, stored, tags)


def tame_weights(weights: np.ndarray | None) -> np.ndarray | None:
    """Rescale weights by a power of two, so that sums of them neither overflow nor vanish."""
    if weights is None or weights.min() == (heaviest := weights.max()):
        return None
    scaled = np.ldexp(weights, 300 - np.frexp(heaviest)[1])
    return np.where(weights > 0, np.maximum(scaled, 2.0**-800), 0.0)


def presort(
    X: Features, y: np.ndarray, weights: np.ndarray | None, is_category: np.ndarray, n_threads: int
) -> SortedRows:
    """Sort the rows that have any weight by each output and by each feature."""
    present = np.arange(len(y), dtype=np.int32)
    if weights is not None:
        present = present[weights > 0]
    size, n_outputs = len(present), y.shape[1]
    # The ranks in y are not known until y is sorted, so this first sort uses row positions instead.
    places = np.arange(size, dtype=np.int32)
    by_target = _empty_lists(1, size)
    _sort_columns(y, range(1), present, places, present, by_target)
    order = (by_target[0, :size] & ~TOP_BIT).view(np.int32)
    rows, ranks = present.take(order), np.empty(size, np.int32)
    ranks[order] = places
    del by_target, order, places

    n_dense = X.shape[1] if isinstance(X, np.ndarray) else 0
    lists = _empty_lists(n_dense + n_outputs - 1, size)
    features = np.zeros(X.shape[1], criterion.FEATURE)
    features["is_category"] = is_category

    def sort_features(columns: range) -> None:
        found = _sort_columns(X, columns, present, ranks, rows, lists[columns.start :])
        part = features[columns.start : columns.stop]
        part["n_distinct"], part["has_missing"] = zip(*found, strict=True)

    thread_map(sort_features, _column_groups(n_dense, size, n_threads), n_threads)
    for output in range(1, n_outputs):
        _sort_columns(
            y, range(output, output + 1), present, ranks, rows, lists[n_dense + output - 1 :]
        )
    stored, tags = (None, None) if n_dense else _sort_sparse(X[rows], features)
    features["has_ties"] = features["n_distinct"] < size
    sorted_y = np.ascontiguousarray(y.take(rows, axis=0).T)
    sorted_weights = None if weights is None else weights.take(rows)
    return SortedRows(X, features, rows, sorted_y, sorted_weights, lists, stored, tags)


def _empty_lists(count: int, size: int) -> np.ndarray:
    # Space the lists an odd number of cache lines apart. Otherwise a small node's parts of all the
    # lists could fall in the same cache set and evict each other.
    return np.empty((count, (size // 16 + 2 | 1) * 16), np.uint32)


def _column_groups(n_columns: int, n_rows: int, n_threads: int) -> list[range]:
    """Split the columns into even groups whose sort keys fit in cache or are far smaller than X."""
    most = max(min(COLUMNS_AT_ONCE, n_columns // (2 * n_threads)), 2**15 // n_rows, 1)
    if n_rows > 2**23:  # keeps each job short enough for Ctrl-C
        most = min(most, 2)
    return [range(run.start, run.stop) for run in even_slices(n_columns, most, n_threads)]


def _sort_columns(
    table: Features,
    columns: range,
    present: np.ndarray,
    ranks: np.ndarray,
    rows_by_rank: np.ndarray,
    lists: np.ndarray,
) -> list[tuple[int, bool]]:
    """Fill one sorted list per column. Return each one's distinct count and whether it has NaN."""
    found: dict[int, Any] = dict.fromkeys(columns)
    if len(present) >= FEWEST_TO_COUNT:
        for column, entries in zip(columns, lists, strict=False):
            found[column] = criterion.sort_by_counting(table, column, present, ranks, entries)
    rest = np.array([column for column in columns if found[column] is None], np.int64)
    keys = np.empty((len(rest), len(present)), np.uint64)
    lost_bits = criterion.pack_keys(table, rest, present, ranks, keys) if len(rest) else []
    keys.sort()
    for column, own_keys, lost in zip(rest.tolist(), keys, lost_bits, strict=True):
        entries = lists[column - columns.start]
        found[column] = criterion.unpack_keys(table, column, rows_by_rank, own_keys, lost, entries)
    return list(found.values())


def _sort_sparse(X: Any, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted nonzero entries of X and their tags, and fill in `features`.

    The rows of X must already be in order of rank.
    """
    X.eliminate_zeros()
    cells = X.tocoo()
    order = np.lexsort((cells.data, cells.col))
    values, columns = cells.data[order], cells.col[order]
    missing = np.isnan(values)
    is_new = np.ones(len(order), bool)
    is_new[1:] = (columns[1:] != columns[:-1]) | ((values[1:] != values[:-1]) & ~missing[:-1])
    has_zeros = np.bincount(columns, minlength=len(features)) < X.shape[0]
    features["n_distinct"] = np.bincount(columns[is_new], minlength=len(features)) + has_zeros
    features["has_missing"][columns[missing]] = True
    stored = cells.row[order].astype(np.uint32) | is_new * TOP_BIT
    tags = (2 * columns + ~(values < 0)).astype(np.int32)
    return np.append(stored, np.uint32(0)), np.append(tags, np.int32(0))
