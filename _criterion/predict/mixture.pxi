# From a row's leaves in many trees to its predicted distribution.
#
# From quantiles.pxi: cumulate, error_of_sum, point_between, quantile_of
# From shares.pxi: Bracket, Share, first_above, first_item_past, make_running, share_before

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t

from table cimport address
from vector cimport lowest_bit, prefetch

import numpy as np


cdef enum:
    HALVING_COST = 300  # of one level in one tree, counted in items gathered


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
    cdef Py_ssize_t largest  # number of items in a leaf
    cdef object held

    def __cinit__(self, const int64_t[::1] offsets, const int32_t[::1] members,
                  const int32_t[::1] counts, const double[::1] weights, const int32_t[::1] items,
                  const double[::1] values):
        cdef Py_ssize_t node, i, size, count = 0
        cdef int32_t row
        self.values = values
        self.offsets = np.zeros(offsets.shape[0], np.int64)
        self.held = np.empty(members.shape[0] * sizeof(Share), np.uint8)
        self.shares = <Share*>address(self.held)
        with nogil:
            for node in range(offsets.shape[0] - 1):
                size = offsets[node + 1] - offsets[node]
                for i in range(size):
                    row = members[offsets[node] + i]
                    self.shares[count + i] = Share(
                        counts[offsets[node] + i] * (1.0 if weights is None else weights[row]),
                        items[row])
                if size:
                    count += make_running(self.shares + count, size)
                    self.largest = max(self.largest, count - self.offsets[node])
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
        cdef double before, total = 0
        for tree in range(n_trees):
            if tree + 16 < n_trees and leaves[tree + 16] >= 0:
                prefetch(offsets + leaves[tree + 16])
            if tree + 8 < n_trees and leaves[tree + 8] >= 0:
                prefetch(shares + offsets[leaves[tree + 8]])
            if leaves[tree] >= 0:
                before = 0
                for i in range(offsets[leaves[tree]], offsets[leaves[tree] + 1]):
                    item = shares[i].item
                    tally.weights[item] += shares[i].running - before
                    before = shares[i].running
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

    cdef bint halve(self, const int32_t* leaves, Py_ssize_t n_trees, const double[:] levels,
                    const int8_t* lean, Bracket* brackets, double* out) noexcept nogil:
        """Find one row's quantiles by halving, if its leaves are large enough. Say whether."""
        cdef const int64_t* offsets = &self.offsets[0]
        cdef Py_ssize_t tree, j, low, high, size = 0, count = 0
        for tree in range(n_trees):
            if leaves[tree] >= 0:
                size += offsets[leaves[tree] + 1] - offsets[leaves[tree]]
                count += 1
        if size <= HALVING_COST * count * levels.shape[0]:
            return False
        for j in range(levels.shape[0]):
            low = first_item_past(self.shares, offsets, leaves, n_trees,
                                  levels[j] * count * (1 - error_of_sum(size)), brackets)
            high = first_item_past(self.shares, offsets, leaves, n_trees,
                                   levels[j] * count * (1 + error_of_sum(size)), brackets)
            out[j] = point_between(self.values[low], self.values[high], lean[j] if lean else 0)
        return True

    def quantiles(self, const int32_t[:, ::1] leaves, const double[:, :] levels, leans=None):
        """Give quantiles (rows, levels). `levels` has one row for all rows, or one for each."""
        found = np.empty((leaves.shape[0], levels.shape[1]))
        cdef double[:, ::1] out = found
        cdef const int8_t* lean = <int8_t*>address(leans)
        cdef Py_ssize_t row, own, j, count, n_trees = leaves.shape[1]
        cdef Tally tally
        _memory = self.make_tally(&tally), np.empty(n_trees * sizeof(Bracket), np.uint8)
        cdef Bracket* brackets = <Bracket*>address(_memory[1])
        with nogil:
            for row in range(leaves.shape[0]):
                own = row if levels.shape[0] > 1 else 0
                if self.largest > HALVING_COST and self.halve(
                        &leaves[row, 0], n_trees, levels[own], lean, brackets, &out[row, 0]):
                    continue
                count = self.gather(&leaves[row, 0], n_trees, tally, True)
                for j in range(levels.shape[1]):
                    out[row, j] = NAN if count == 0 else quantile_of(
                        tally.values, tally.cumulative, count, levels[own, j],
                        lean[j] if lean else 0)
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
        # The last item that is at most y, and the last that is below it.
        cdef const int64_t[:] up_to = np.searchsorted(self.values, y, "right").astype("i8") - 1
        cdef const int64_t[:] below = np.searchsorted(self.values, y, "left").astype("i8") - 1
        cdef Py_ssize_t row, tree, count
        cdef int64_t start, stop, at
        cdef double at_most, at_least, least, most
        with nogil:
            for row in range(leaves.shape[0]):
                count, at_most, at_least, least, most = 0, 0, 0, INFINITY, -INFINITY
                for tree in range(leaves.shape[1]):
                    if leaves[row, tree] < 0:
                        continue
                    start = self.offsets[leaves[row, tree]]
                    stop = self.offsets[leaves[row, tree] + 1]
                    if start < stop:
                        at = first_above(self.shares, start, stop, below[row])
                        at_least += 1 - share_before(self.shares, start, at)
                        at += at < stop and self.shares[at].item == up_to[row]
                        at_most += share_before(self.shares, start, at)
                        least = min(least, self.values[self.shares[start].item])
                        most = max(most, self.values[self.shares[stop - 1].item])
                        count += 1
                out[0, row], out[1, row] = at_most / count, at_least / count
                out[2, row], out[3, row] = least, most
        return found

    def leaf_means(self):
        """Give each leaf's mean, and 0 for a split."""
        found = np.zeros(self.offsets.shape[0] - 1)
        cdef double[::1] means = found
        cdef Py_ssize_t node, i
        cdef double first, shift, share
        with nogil:
            for node in range(means.shape[0]):
                if self.offsets[node] < self.offsets[node + 1]:
                    first, shift = self.values[self.shares[self.offsets[node]].item], 0
                    for i in range(self.offsets[node] + 1, self.offsets[node + 1]):
                        share = self.shares[i].running - self.shares[i - 1].running
                        shift += share * half_gap(first, self.values[self.shares[i].item])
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
