# A mixture of leaves whose items are kept sorted, and the leaves that out-of-bag rows reach.
#
# From quantiles.pxi: error_of_sum, half_gap, point_between
# From shares.pxi: Bracket, Share, first_above, first_item_past, make_running, share_before
# From mixture.pxi: Mixture, Tally, add_to_tally

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int32_t, int64_t

from table cimport address
from vector cimport prefetch

import numpy as np


cdef enum:
    # The cost of bisecting for one level in one tree, in units of the cost of gathering one item.
    HALVING_COST = 300


cdef class LeafMixture(Mixture):
    """A mixture of leaves, each stored as sorted items with their cumulative shares.

    Leaf k holds the rows `members[offsets[k]:offsets[k + 1]]`, and `counts` says how often each was
    drawn. `items[row]` is the index of a row's target in `values`.
    """

    cdef int64_t[::1] offsets
    cdef Share* shares
    cdef Py_ssize_t largest  # the largest number of items in a leaf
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

    cdef void scatter(self, const int32_t* leaves, Py_ssize_t n_trees, Tally tally) noexcept nogil:
        cdef const int64_t* offsets = &self.offsets[0]
        cdef const Share* shares = self.shares
        cdef Py_ssize_t tree, i
        cdef double before
        for tree in range(n_trees):
            if tree + 16 < n_trees and leaves[tree + 16] >= 0:
                prefetch(offsets + leaves[tree + 16])
            if tree + 8 < n_trees and leaves[tree + 8] >= 0:
                prefetch(shares + offsets[leaves[tree + 8]])
            if leaves[tree] >= 0:
                before = 0
                for i in range(offsets[leaves[tree]], offsets[leaves[tree] + 1]):
                    add_to_tally(tally, shares[i].item, shares[i].running - before)
                    before = shares[i].running

    cdef bint halve(self, const int32_t* leaves, Py_ssize_t n_trees, const double[:] levels,
                    Bracket* brackets, double* out) noexcept nogil:
        cdef const int64_t* offsets = &self.offsets[0]
        cdef Py_ssize_t tree, j, low, high, size = 0, count = 0
        if self.largest <= HALVING_COST:
            return False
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
            out[j] = point_between(self.values[low], self.values[high], 0)
        return True

    def locate(self, const int32_t[:, ::1] leaves, const double[:] y):
        """Give (4, rows): P(Y ≤ y), P(Y ≥ y), and the smallest and largest value of Y."""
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


def average_leaves(const int32_t[:, ::1] leaves, const double[::1] values):
    """Give each row the mean of its leaves' values; NaN if it has none."""
    found = np.empty(leaves.shape[0])
    cdef double[::1] means = found
    cdef Py_ssize_t row, tree, count
    cdef double first, shift, per_tree
    with nogil:
        for row in range(leaves.shape[0]):
            count, first, shift = 0, NAN, 0
            for tree in range(leaves.shape[1]):
                count += leaves[row, tree] >= 0
            per_tree = 1.0 / count
            for tree in range(leaves.shape[1]):
                if leaves[row, tree] >= 0:
                    first = values[leaves[row, tree]] if isnan(first) else first
                    shift += per_tree * half_gap(first, values[leaves[row, tree]])
            means[row] = first + shift + shift
    return found


def out_of_bag_leaves(const int32_t[::1] listed, const int32_t[::1] members,
                      const int64_t[::1] offsets, const int32_t[::1] roots, Py_ssize_t n_rows,
                      const int32_t[::1] rows):
    """Give the leaves (rows, trees) of `rows`, with -1 where a tree was fitted on the row.

    `listed` holds the leaves of the out-of-bag rows, tree by tree and in row order. Its leaves are
    numbered from the root of their own tree.
    """
    found = np.empty((roots.shape[0], rows.shape[0]), np.int32)
    cdef int32_t[:, ::1] leaves = found
    cdef int32_t[::1] leaf_of = np.empty(n_rows, np.int32)
    cdef Py_ssize_t tree, i, stop, leaf, at = 0
    cdef bint valid = True
    with nogil:
        for tree in range(roots.shape[0] if listed.shape[0] else 0):
            stop = roots[tree + 1] if tree + 1 < roots.shape[0] else offsets.shape[0] - 1
            leaf_of[:] = 0
            for i in range(offsets[roots[tree]], offsets[stop]):
                leaf_of[members[i]] = -1
            for i in range(n_rows):
                leaf = <Py_ssize_t>roots[tree] + listed[min(at, listed.shape[0] - 1)]
                valid &= (leaf_of[i] < 0) | (roots[tree] <= leaf) & (leaf < stop)
                at += 1 + leaf_of[i]
                leaf_of[i] |= leaf
            for i in range(rows.shape[0]):
                leaves[tree, i] = leaf_of[rows[i]]
    if not valid or at != listed.shape[0]:
        raise ValueError("The out-of-bag leaves of this forest do not match its trees.")
    return np.ascontiguousarray(found.T) if at else np.full(found.T.shape, -1, np.int32)
