# From rows to leaves.

from libc.math cimport isnan
from libc.stdint cimport INT32_MAX, int32_t, uint8_t
from libc.string cimport memcpy

from table cimport Table, address, cell, open_table

import numpy as np


cdef enum:
    # Walks advance side by side, one step each, so that they wait for memory together.
    WALKS = 256
    # The low bits of `Fork.column`.
    MISSING_LEFT = 1
    BY_CATEGORY = 2
    FLAG_BITS = 2


cdef struct Fork:
    double threshold  # for categories, where their count and then their codes are in `sets`
    int32_t column  # the feature and the flags; -1 at a leaf
    int32_t right


cdef struct Walk:
    int32_t node, row
    Py_ssize_t answer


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
            fork[0] = Fork(threshold[node], -1, right[node])
            if feature[node] < 0:
                continue
            if feature[node] >= min(self.n_features, INT32_MAX >> FLAG_BITS):
                raise ValueError("a split uses a feature that the model does not have")
            fork.column = feature[node] << FLAG_BITS | (missing_left[node] != 0)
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
        """Decide for a category or a missing value."""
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

    cdef void finish_walks(self, Table table, Walk* walks, Py_ssize_t n_walks,
                           int32_t* leaves) noexcept nogil:
        cdef const Fork* forks = self.forks
        cdef const Fork* fork
        cdef Py_ssize_t i, n_going
        cdef Walk walk
        cdef double value
        cdef int32_t left
        while n_walks:
            n_going = 0
            for i in range(n_walks):
                walk = walks[i]
                fork = &forks[walk.node]
                value = cell(&table, walk.row, fork.column >> FLAG_BITS)
                left = value <= fork.threshold
                if fork.column & BY_CATEGORY or isnan(value):
                    left = self.goes_left(fork, value)
                walk.node = fork.right ^ (fork.right ^ walk.node + 1) & -left
                leaves[walk.answer] = walk.node
                walks[n_going] = walk
                n_going += forks[walk.node].column >= 0
            n_walks = n_going

    def leaves(self, X, const int32_t[::1] roots, const int32_t[::1] rows=None):
        """Give the leaf (rows, trees) that each row of X, or each of `rows`, reaches."""
        cdef Table table = open_table(X)
        cdef Py_ssize_t n_rows = table.n_rows if rows is None else rows.shape[0]
        cdef Py_ssize_t tree, i, n_walks = 0, n_trees = roots.shape[0]
        cdef Walk walks[WALKS]
        if table.n_features != self.n_features:
            raise ValueError(f"X has {table.n_features} features, not {self.n_features}.")
        found = np.empty((n_rows, n_trees), np.int32)
        cdef int32_t* leaves = <int32_t*>address(found)
        with nogil:
            for tree in range(n_trees):
                for i in range(n_rows):
                    leaves[i * n_trees + tree] = roots[tree]
                    walks[n_walks] = Walk(roots[tree], i if rows is None else rows[i],
                                          i * n_trees + tree)
                    n_walks += self.forks[roots[tree]].column >= 0
                    if n_walks == WALKS:
                        self.finish_walks(table, walks, n_walks, leaves)
                        n_walks = 0
            self.finish_walks(table, walks, n_walks, leaves)
        return found
