# Find rows that repeat, by their hashes.

from libc.stdint cimport int32_t, uint8_t, uint64_t

from table cimport Table, bits_of, cell, index_at, open_table
from vector cimport highest_bit

import numpy as np


cdef inline uint64_t fold(uint64_t digest, double value) noexcept nogil:
    cdef uint64_t bits = bits_of(value)
    digest = (digest ^ bits ^ bits >> 32) * <uint64_t>0x9E3779B97F4A7C15
    return digest ^ digest >> 29


def hash_rows(X, const double[:, ::1] y):
    """Give a 64-bit digest of each row of X and y."""
    cdef Table table = open_table(X)
    digests = np.empty(table.n_rows, np.uint64)
    cdef uint64_t[::1] out = digests
    cdef uint64_t digest
    cdef Py_ssize_t row, i
    with nogil:
        for row in range(table.n_rows):
            digest = 1
            for i in range(y.shape[1]):
                digest = fold(digest, y[row, i])
            if table.cells != NULL:
                for i in range(table.n_features):
                    digest = fold(digest, cell(&table, row, i))
            else:
                for i in range(index_at(&table, table.row_starts, row),
                               index_at(&table, table.row_starts, row + 1)):
                    if table.stored[i] != 0:
                        digest = fold(digest, index_at(&table, table.stored_features, i))
                        digest = fold(digest, table.stored[i])
            out[row] = digest
    return digests


cdef inline uint64_t hash_cell(Py_ssize_t feature, double value) noexcept nogil:
    cdef uint64_t salt = (feature + 1) * <uint64_t>0xD6E8FEB86659FD93
    return fold(fold(salt, value), 0) & -<uint64_t>(bits_of(value) != 0)  # no branch on zeros


def hash_features(X, const uint8_t[::1] ignored):
    """Give a 64-bit digest of the features of each row, the same whether X is dense or sparse."""
    cdef Table table = open_table(X)
    if ignored.shape[0] != table.n_features:
        raise ValueError(f"X has {table.n_features} features, not {ignored.shape[0]}.")
    digests = np.zeros(table.n_rows, np.uint64)
    cdef uint64_t[::1] out = digests
    cdef Py_ssize_t row, i, feature
    cdef uint64_t digest
    with nogil:
        for row in range(table.n_rows):
            if table.cells != NULL:
                digest = 0
                for feature in range(table.n_features):
                    if not ignored[feature]:
                        digest += hash_cell(feature, cell(&table, row, feature))
                out[row] = digest
                continue
            for i in range(index_at(&table, table.row_starts, row),
                           index_at(&table, table.row_starts, row + 1)):
                feature = index_at(&table, table.stored_features, i)
                if not ignored[feature]:
                    out[row] += hash_cell(feature, table.stored[i])
    return digests


def first_equal(const uint64_t[::1] digests):
    """Give for each row the first row that has its digest."""
    cdef Py_ssize_t row, n_rows = digests.shape[0]
    cdef uint64_t slot, mask = (<uint64_t>4 << highest_bit(n_rows | 1)) - 1
    cdef int32_t[::1] seen = np.full(mask + 1, -1, np.int32)
    found = np.empty(n_rows, np.int32)
    cdef int32_t[::1] first = found
    with nogil:
        for row in range(n_rows):
            slot = digests[row] & mask
            while seen[slot] >= 0 and digests[seen[slot]] != digests[row]:
                slot = slot + 1 & mask
            if seen[slot] < 0:
                seen[slot] = row
            first[row] = seen[slot]
    return found
