# From rows to leaves.

from libc.math cimport NAN, isnan
from libc.stdint cimport INT32_MAX, int32_t, uint8_t
from libc.string cimport memcpy

from table cimport Table, address, index_at, open_table

import numpy as np


cdef enum:
    # A walk takes one row down one tree. Many walks advance in lockstep, so that their memory reads
    # overlap.
    WALKS = 256
    STEPS = 3  # between checks for walks that have ended
    SPREAD_CELLS = 4096  # sparse rows are made dense in blocks of about this size
    # The low bits of `Fork.column`.
    MISSING_LEFT = 1
    BY_CATEGORY = 2
    IS_LEAF = 4
    FLAG_BITS = 3


cdef struct Fork:
    # A leaf's threshold is NaN and it is its own right child, so a walk stays there.
    # A categorical split's threshold is an index into `sets`, where the number of its categories
    # is followed by their codes.
    double threshold
    int32_t column  # the feature and the flags
    int32_t right


cdef struct Walks:
    Py_ssize_t count
    int32_t nodes[WALKS]
    const char* rows[WALKS]
    int32_t* answers[WALKS]


ctypedef fused Cell:
    float
    double


cdef class Router:
    """Sends rows down trees."""

    cdef Fork* forks
    cdef const int32_t* sets
    cdef Py_ssize_t n_nodes, n_features
    cdef tuple held

    def __cinit__(self, const int32_t[::1] feature, const double[::1] threshold,
                  const uint8_t[::1] missing_left, const int32_t[::1] right,
                  const int32_t[::1] codes, const uint8_t[::1] is_category):
        cdef Py_ssize_t node, n_codes = 0, n_sets = 0, count
        self.n_nodes, self.n_features = feature.shape[0], is_category.shape[0]
        self.held = (np.empty(2 * self.n_nodes, np.float64),
                     np.empty(codes.shape[0] + self.n_nodes, np.int32))
        self.forks = <Fork*>address(self.held[0])
        cdef int32_t* sets = <int32_t*>address(self.held[1])
        cdef Fork* fork
        self.sets = sets
        for node in range(self.n_nodes):
            fork = &self.forks[node]
            if feature[node] < 0:
                fork[0] = Fork(NAN, IS_LEAF, node)
                continue
            if feature[node] >= min(self.n_features, INT32_MAX >> FLAG_BITS):
                raise ValueError("a split uses a feature that the model does not have")
            fork[0] = Fork(threshold[node], feature[node] << FLAG_BITS | (missing_left[node] != 0),
                           right[node])
            if is_category[feature[node]]:
                if not 1 <= threshold[node] <= codes.shape[0] - n_codes:
                    raise ValueError("a split lacks its categories")
                count = <Py_ssize_t>threshold[node]
                fork.column |= BY_CATEGORY
                fork.threshold = n_sets
                sets[n_sets] = count
                memcpy(sets + n_sets + 1, &codes[n_codes], count * sizeof(int32_t))
                n_sets += count + 1
                n_codes += count

    cdef inline bint goes_left(self, const Fork* fork, double value) noexcept nogil:
        """Return whether a category or a missing value goes to the left child."""
        cdef bint missing_left = fork.column & MISSING_LEFT
        if isnan(value):
            return missing_left
        cdef const int32_t* codes = self.sets + <Py_ssize_t>fork.threshold
        cdef Py_ssize_t half, count = codes[0]
        codes += 1
        while count > 1:
            half = count // 2
            codes += half * (codes[half] <= value)
            count -= half
        return missing_left != (codes[0] == value)

    cdef void finish(self, Walks* walks, Py_ssize_t stride, Cell* _kind) noexcept nogil:
        cdef const Fork* forks = self.forks
        cdef const Fork* fork
        cdef Py_ssize_t i, _, n_going, count = walks.count
        cdef int32_t node, left
        cdef double value
        while count:
            for _ in range(STEPS):
                for i in range(count):
                    node = walks.nodes[i]
                    fork = &forks[node]
                    value = (<Cell*>(walks.rows[i] + (fork.column >> FLAG_BITS) * stride))[0]
                    left = value <= fork.threshold
                    if fork.column & BY_CATEGORY or isnan(value):
                        left = self.goes_left(fork, value)
                    walks.nodes[i] = fork.right ^ (fork.right ^ node + 1) & -left
            n_going = 0
            for i in range(count):
                node = walks.answers[i][0] = walks.nodes[i]
                walks.nodes[n_going] = node
                walks.rows[n_going], walks.answers[n_going] = walks.rows[i], walks.answers[i]
                n_going += not forks[node].column & IS_LEAF
            count = n_going
        walks.count = 0

    cdef void route(self, Table table, const int32_t* rows, Py_ssize_t n_rows, const int32_t* roots,
                    Py_ssize_t n_trees, int32_t* leaves) noexcept nogil:
        """Send all the dense rows down one tree at a time, so that the tree stays in the cache."""
        cdef Py_ssize_t tree, i, row
        cdef Walks walks
        walks.count = 0
        for tree in range(n_trees):
            for i in range(n_rows):
                row = i if rows == NULL else rows[i]
                walks.nodes[walks.count] = roots[tree]
                walks.rows[walks.count] = table.cells + row * table.row_stride
                walks.answers[walks.count] = leaves + i * n_trees + tree
                walks.count += 1
                if walks.count == WALKS or (i + 1 == n_rows and tree + 1 == n_trees):
                    if table.single_precision:
                        self.finish(&walks, table.feature_stride, <float*>NULL)
                    else:
                        self.finish(&walks, table.feature_stride, <double*>NULL)

    def leaves(self, X, roots, rows=None):
        """Give the leaf (rows, trees) that each row of X, or each of `rows`, reaches.

        `roots` and `rows` are contiguous int32.
        """
        cdef Table table = open_table(X)
        cdef Py_ssize_t n_rows = table.n_rows if rows is None else len(rows), n_trees = len(roots)
        cdef const int32_t* chosen = <int32_t*>address(rows)
        cdef const int32_t* starts = <int32_t*>address(roots)
        if table.n_features != self.n_features:
            raise ValueError(f"X has {table.n_features} features, not {self.n_features}.")
        found = np.empty((n_rows, n_trees), np.int32)
        cdef int32_t* leaves = <int32_t*>address(found)
        if table.cells != NULL:
            with nogil:
                self.route(table, chosen, n_rows, starts, n_trees, leaves)
            return found
        cdef Py_ssize_t count, first = 0, most = max(SPREAD_CELLS // self.n_features, 1)
        block = np.zeros((most, self.n_features))
        cdef Table dense = open_table(block)
        with nogil:
            while first < n_rows:
                count = min(most, n_rows - first)
                spread(&table, chosen, first, count, <double*>dense.cells, False)
                self.route(dense, NULL, count, starts, n_trees, leaves + first * n_trees)
                spread(&table, chosen, first, count, <double*>dense.cells, True)
                first += count
        return found


cdef void spread(const Table* table, const int32_t* rows, Py_ssize_t first, Py_ssize_t count,
                 double* block, bint erase) noexcept nogil:
    """Write some sparse rows into a block of zeros, or erase them from it."""
    cdef Py_ssize_t i, at, row
    for i in range(count):
        row = first + i if rows == NULL else rows[first + i]
        for at in range(index_at(table, table.row_starts, row),
                        index_at(table, table.row_starts, row + 1)):
            block[index_at(table, table.stored_features, at)] = 0 if erase else table.stored[at]
        block += table.n_features
