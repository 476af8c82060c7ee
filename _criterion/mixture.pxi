# From a row's leaves in many trees to its predicted distribution.

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t

from table cimport address
from vector cimport lowest_bit, prefetch

import numpy as np


cdef double[2] AS_FACTOR = [0, 1]  # a cast would be compiled as a branch


cdef packed struct Share:
    double share  # of its leaf's weight
    int32_t item


cdef struct Tally:
    # One row's weight on each item, zero between rows. Two tiers of bits say where it is not.
    double* weights
    uint64_t* words
    uint64_t* summary
    double* values  # of the items met, in order
    double* cumulative


cdef class Mixture:
    """The distributions that a forest predicts: each an even mix of one leaf from each tree.

    Node k holds the rows `members[offsets[k]:offsets[k + 1]]`, each drawn `counts` times. A row
    stands for the item `items[row]`, and `values` rise with the item. A leaf of -1 leaves its
    tree out.
    """

    cdef const double[::1] values
    cdef int64_t[::1] offsets
    cdef Share* shares
    cdef object held

    def __cinit__(self, const int64_t[::1] offsets, const int32_t[::1] members,
                  const int32_t[::1] counts, const double[::1] weights, const int32_t[::1] items,
                  const double[::1] values):
        cdef Py_ssize_t node, i, count = 0
        cdef int32_t item, previous
        cdef double weight, total
        self.values = values
        self.offsets = np.zeros(offsets.shape[0], np.int64)
        self.held = np.empty(members.shape[0] * sizeof(Share), np.uint8)
        self.shares = <Share*>address(self.held)
        with nogil:
            for node in range(offsets.shape[0] - 1):
                previous, total = -1, 0
                for i in range(offsets[node], offsets[node + 1]):
                    item = items[members[i]]
                    weight = counts[i] * (1.0 if weights is None else weights[members[i]])
                    total += weight
                    if item == previous:  # so that a huge leaf of tied targets costs nothing
                        self.shares[count - 1].share += weight
                    else:
                        self.shares[count] = Share(weight, item)
                        count += 1
                    previous = item
                for i in range(self.offsets[node], count):
                    self.shares[i].share /= total
                self.offsets[node + 1] = count

    cdef object make_tally(self, Tally* tally):
        """Point a tally at new memory, and return what holds it."""
        cdef Py_ssize_t size = self.values.shape[0], n_words = size // 64 + 1
        zeroed, rest = np.zeros(size + n_words + n_words // 64 + 1), np.empty(2 * size)
        tally.weights = <double*>address(zeroed)
        tally.words = <uint64_t*>tally.weights + size
        tally.summary = tally.words + n_words
        tally.values = <double*>address(rest)
        tally.cumulative = tally.values + size
        return zeroed, rest

    cdef Py_ssize_t gather(self, const int32_t* leaves, Py_ssize_t n_trees,
                           Tally tally, bint cumulate) noexcept nogil:
        """List one row's items in order with their weights, or running weights. Count them."""
        cdef const int64_t* offsets = &self.offsets[0]
        cdef const Share* shares = self.shares
        cdef Py_ssize_t tree, i, item, word, count = 0
        cdef uint64_t outer, inner
        cdef double total = 0
        for tree in range(n_trees):
            if tree + 16 < n_trees and leaves[tree + 16] >= 0:
                prefetch(offsets + leaves[tree + 16])
            if tree + 8 < n_trees and leaves[tree + 8] >= 0:
                prefetch(shares + offsets[leaves[tree + 8]])
            if leaves[tree] >= 0:
                for i in range(offsets[leaves[tree]], offsets[leaves[tree] + 1]):
                    item = shares[i].item
                    tally.weights[item] += shares[i].share
                    tally.words[item >> 6] |= <uint64_t>1 << (item & 63)
                    tally.summary[item >> 12] |= <uint64_t>1 << (item >> 6 & 63)
        for i in range((self.values.shape[0] >> 12) + 1):
            outer, tally.summary[i] = tally.summary[i], 0
            while outer:
                word = (i << 6) + lowest_bit(outer)
                outer &= outer - 1
                inner, tally.words[word] = tally.words[word], 0
                while inner:
                    item = (word << 6) + lowest_bit(inner)
                    inner &= inner - 1
                    total = total + tally.weights[item] if cumulate else tally.weights[item]
                    tally.weights[item] = 0
                    tally.values[count] = self.values[item]
                    tally.cumulative[count] = total
                    count += 1
        return count

    def quantiles(self, const int32_t[:, ::1] leaves, const double[:, :] levels, leans=None):
        """Give quantiles (rows, levels). `levels` has one row for all rows, or one for each."""
        found = np.empty((leaves.shape[0], levels.shape[1]))
        cdef double[:, ::1] out = found
        cdef const int8_t* lean = <int8_t*>address(leans)
        cdef Py_ssize_t row, j, count
        cdef Tally tally
        _memory = self.make_tally(&tally)
        with nogil:
            for row in range(leaves.shape[0]):
                count = self.gather(&leaves[row, 0], leaves.shape[1], tally, True)
                for j in range(levels.shape[1]):
                    out[row, j] = NAN if count == 0 else quantile_of(
                        tally.values, tally.cumulative, count,
                        levels[row if levels.shape[0] > 1 else 0, j], lean[j] if lean else 0)
        return found

    def heaviest(self, const int32_t[:, ::1] leaves, Py_ssize_t most):
        """Give the values (rows, most) with most weight, and their weights; -1 and 0 to fill."""
        found = np.full((leaves.shape[0], most), -1.0), np.zeros((leaves.shape[0], most))
        cdef double[:, ::1] values = found[0], weights = found[1]
        cdef Py_ssize_t row, i, at
        cdef Tally tally
        _memory = self.make_tally(&tally)
        with nogil:
            for row in range(leaves.shape[0]):
                for i in range(self.gather(&leaves[row, 0], leaves.shape[1], tally, False)):
                    at = min(i, most)
                    while at and weights[row, at - 1] < tally.cumulative[i]:
                        if at < most:
                            values[row, at] = values[row, at - 1]
                            weights[row, at] = weights[row, at - 1]
                        at -= 1
                    if at < most:
                        values[row, at], weights[row, at] = tally.values[i], tally.cumulative[i]
        return found

    def locate(self, const int32_t[:, ::1] leaves, const double[:] y):
        """Give for each row the shares at most y and at least y, and the least and most value."""
        found = np.empty((4, leaves.shape[0]))
        cdef double[:, ::1] out = found
        cdef Py_ssize_t row, i
        cdef int32_t leaf
        cdef double value, total, at_most, at_least, least, most
        with nogil:
            for row in range(leaves.shape[0]):
                total = at_most = at_least = 0
                least, most = INFINITY, -INFINITY
                for leaf in leaves[row]:
                    if leaf < 0:
                        continue
                    for i in range(self.offsets[leaf], self.offsets[leaf + 1]):
                        value = self.values[self.shares[i].item]
                        total += self.shares[i].share
                        at_most += self.shares[i].share * AS_FACTOR[value <= y[row]]
                        at_least += self.shares[i].share * AS_FACTOR[value >= y[row]]
                        least, most = min(least, value), max(most, value)
                out[0, row], out[1, row] = at_most / total, at_least / total
                out[2, row], out[3, row] = least, most
        return found

    def leaf_means(self):
        """Give each leaf's mean, and 0 for a split."""
        found = np.zeros(self.offsets.shape[0] - 1)
        cdef double[::1] means = found
        cdef Py_ssize_t node, i
        cdef double first, shift
        with nogil:
            for node in range(means.shape[0]):
                if self.offsets[node] < self.offsets[node + 1]:
                    first, shift = self.values[self.shares[self.offsets[node]].item], 0
                    for i in range(self.offsets[node], self.offsets[node + 1]):
                        shift += self.shares[i].share * half_gap(first,
                                                                 self.values[self.shares[i].item])
                    means[node] = first + shift + shift
        return found


cdef inline double half_gap(double origin, double value) noexcept nogil:
    """Means are summed as these, which keep equal values exact and cannot overflow."""
    return value / 2 - origin / 2


def average_leaves(const int32_t[:, ::1] leaves, const double[:, ::1] values):
    """Give each row the mean of its leaves' values (nodes, outputs); NaN if it has none."""
    found = np.empty((leaves.shape[0], values.shape[1]))
    cdef double[:, ::1] means = found
    cdef Py_ssize_t row, output, tree, count
    cdef double first, shift, per_tree
    with nogil:
        for row in range(leaves.shape[0]):
            count = 0
            for tree in range(leaves.shape[1]):
                count += leaves[row, tree] >= 0
            per_tree = 1.0 / count
            for output in range(values.shape[1]):
                first, shift = NAN, 0
                for tree in range(leaves.shape[1]):
                    if leaves[row, tree] >= 0:
                        first = values[leaves[row, tree], output] if isnan(first) else first
                        shift += per_tree * half_gap(first, values[leaves[row, tree], output])
                means[row, output] = first + shift + shift
    return found


def spread_outside(const int32_t[::1] outside, const int32_t[::1] members,
                   const int64_t[::1] offsets, const int32_t[::1] roots, Py_ssize_t n_rows,
                   const int32_t[::1] rows):
    """Lay out (rows, trees) the leaves of rows that were not drawn, with -1 for those that were.

    `outside` lists them tree by tree in order of row, numbered from the tree's root.
    """
    found = np.empty((roots.shape[0], rows.shape[0]), np.int32)
    cdef int32_t[:, ::1] leaves = found
    cdef int32_t[::1] leaf_of = np.empty(n_rows, np.int32)
    cdef Py_ssize_t tree, i, stop, leaf, at = 0
    cdef bint valid = True
    with nogil:
        for tree in range(roots.shape[0] if outside.shape[0] else 0):
            stop = roots[tree + 1] if tree + 1 < roots.shape[0] else offsets.shape[0] - 1
            leaf_of[:] = 0
            for i in range(offsets[roots[tree]], offsets[stop]):
                leaf_of[members[i]] = -1
            for i in range(n_rows):
                leaf = <Py_ssize_t>roots[tree] + outside[min(at, outside.shape[0] - 1)]
                valid &= (leaf_of[i] < 0) | (roots[tree] <= leaf) & (leaf < stop)
                at += 1 + leaf_of[i]
                leaf_of[i] |= leaf
            for i in range(rows.shape[0]):
                leaves[tree, i] = leaf_of[rows[i]]
    if not valid or at != outside.shape[0]:
        raise ValueError("The out-of-bag leaves of this forest do not match its trees.")
    return np.ascontiguousarray(found.T) if at else np.full(found.T.shape, -1, np.int32)
