# From a row's nodes in many trees to its predicted distribution.
#
# From quantiles.pxi: cumulate, many_quantiles, mean_between
# From shares.pxi: Bracket

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from table cimport address
from vector cimport lowest_bit, prefetch

import numpy as np


cdef enum:
    FEW_ITEMS = 1024


cdef struct Tally:
    # One row's weight on each item, which is reset to zero between rows. To find the nonzero
    # weights quickly, `words` has a bit for each item and `summary` a bit for each word.
    double* weights
    uint64_t* words
    uint64_t* summary
    double* values  # of the items met, in order
    double* cumulative


cdef inline void add_to_tally(Tally tally, Py_ssize_t item, double weight) noexcept nogil:
    tally.weights[item] += weight
    if tally.words != NULL:
        tally.words[item >> 6] |= <uint64_t>1 << (item & 63)
        tally.summary[item >> 12] |= <uint64_t>1 << (item >> 6 & 63)


cdef class Mixture:
    """The distributions that a forest predicts. Each mixes one node from every tree equally.

    A node holds items, which are indices into the increasing array `values`. Methods take `nodes`
    (rows, trees), in which -1 leaves a tree out. A subclass defines how its nodes are stored.
    """

    cdef const double[::1] values

    cdef void scatter(self, const int32_t* nodes, Py_ssize_t n_trees, Tally tally) noexcept nogil:
        """Add the items of one row's nodes to the tally, with a weight of 1 for each node."""

    cdef bint halve(self, const int32_t* nodes, Py_ssize_t n_trees, const double[:] levels,
                    Bracket* brackets, double* out) noexcept nogil:
        """Find one row's quantiles by bisection if that beats a tally. Return whether it did."""
        return False

    cdef object make_tally(self, Tally* tally):
        """Allocate memory for a tally, and return the arrays that the caller must keep alive."""
        cdef Py_ssize_t size = self.values.shape[0], n_words = size // 64 + 1
        zeroed, rest = np.zeros(size + n_words + n_words // 64 + 1), np.empty(2 * size)
        tally.weights = <double*>address(zeroed)
        tally.words = <uint64_t*>tally.weights + size
        tally.summary = tally.words + n_words
        tally.values = <double*>address(rest)
        tally.cumulative = tally.values + size
        return zeroed, rest

    cdef Py_ssize_t gather(self, const int32_t* nodes, Py_ssize_t n_trees,
                           Tally tally, bint cumulate) noexcept nogil:
        """List one row's items in order, with plain or cumulative weights. Return their count."""
        cdef Py_ssize_t i, item, word, count = 0
        cdef uint64_t outer, inner
        cdef double total = 0
        self.scatter(nodes, n_trees, tally)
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

    def quantiles(self, const int32_t[:, ::1] nodes, const double[:, :] levels):
        """Give quantiles (rows, levels). `levels` has one row for all rows, or one for each."""
        found = np.empty((nodes.shape[0], levels.shape[1]))
        cdef double[:, ::1] out = found
        cdef Py_ssize_t row, own, count, n_trees = nodes.shape[1]
        cdef Tally tally
        _memory = self.make_tally(&tally), np.empty(n_trees * sizeof(Bracket), np.uint8)
        cdef Bracket* brackets = <Bracket*>address(_memory[1])
        with nogil:
            for row in range(nodes.shape[0]):
                own = row if levels.shape[0] > 1 else 0
                if self.halve(&nodes[row, 0], n_trees, levels[own], brackets, &out[row, 0]):
                    continue
                count = self.gather(&nodes[row, 0], n_trees, tally, True)
                if count:
                    many_quantiles(tally.values, tally.cumulative, count, levels[own], &out[row, 0])
                else:
                    out[row, :] = NAN
        return found

    def means(self, const int32_t[:, ::1] nodes, double low, double high,
              const double[:, ::1] table=None, const int32_t[::1] lines=None):
        """Give each row's mean between two levels.

        If `table` is given, `values` holds column indices, and row i reads its actual values from
        `table[lines[i]]`.
        """
        found = np.empty(nodes.shape[0])
        cdef double[::1] out = found
        cdef Py_ssize_t row, i, count
        cdef Tally tally
        _memory = self.make_tally(&tally)
        with nogil:
            for row in range(nodes.shape[0]):
                count = self.gather(&nodes[row, 0], nodes.shape[1], tally, True)
                for i in range(0 if table is None else count):
                    tally.values[i] = table[lines[row], <Py_ssize_t>tally.values[i]]
                out[row] = NAN if count == 0 else mean_between(
                    tally.values, tally.cumulative, count, low, high)
        return found

    def heaviest(self, const int32_t[:, ::1] nodes, Py_ssize_t most):
        """Give each row's `most` heaviest values and their weights, padded with -1 and 0."""
        found = np.full((nodes.shape[0], most), -1.0), np.zeros((nodes.shape[0], most))
        cdef double[:, ::1] values = found[0], weights = found[1]
        cdef Py_ssize_t row, i, at
        cdef Tally tally
        _memory = self.make_tally(&tally)
        with nogil:
            for row in range(nodes.shape[0]):
                for i in range(self.gather(&nodes[row, 0], nodes.shape[1], tally, False)):
                    at = min(i, most)
                    while at and weights[row, at - 1] < tally.cumulative[i]:
                        if at < most:
                            values[row, at] = values[row, at - 1]
                            weights[row, at] = weights[row, at - 1]
                        at -= 1
                    if at < most:
                        values[row, at], weights[row, at] = tally.values[i], tally.cumulative[i]
        return found


cdef class NodeMixture(Mixture):
    """A mixture of any nodes, whose rows need not be in order.

    Node k holds the `sizes[k]` positions that start at `offsets[k]`. Each position has an item and
    a weight, and the weights add up to `totals[k]`. In a large node, only `most` evenly spaced
    positions are read. Each tree starts at a different one, so that the trees together still read
    many different rows.
    """

    cdef const int64_t[::1] offsets, sizes
    cdef const double[::1] totals, weights
    cdef const int32_t[::1] items
    cdef Py_ssize_t most

    def __cinit__(self, offsets, sizes, totals, weights, items, values, most):
        self.offsets, self.sizes, self.totals = offsets, sizes, totals
        self.weights, self.items, self.values, self.most = weights, items, values, most

    cdef Py_ssize_t gather(self, const int32_t* nodes, Py_ssize_t n_trees,
                           Tally tally, bint cumulate) noexcept nogil:
        """If there are few items, skip the bitmaps and list every item up to the last one seen."""
        cdef Py_ssize_t item, count = self.values.shape[0]
        cdef double total = 0
        if count > FEW_ITEMS or not cumulate:
            return Mixture.gather(self, nodes, n_trees, tally, cumulate)
        tally.words = NULL
        self.scatter(nodes, n_trees, tally)
        while count and tally.weights[count - 1] == 0:
            count -= 1
        for item in range(count):
            total += tally.weights[item]
            tally.cumulative[item], tally.values[item] = total, self.values[item]
        memset(tally.weights, 0, count * sizeof(double))
        return count

    cdef void scatter(self, const int32_t* nodes, Py_ssize_t n_trees, Tally tally) noexcept nogil:
        cdef const double* weights = &self.weights[0]
        cdef const int32_t* items = &self.items[0]
        cdef Py_ssize_t tree, node, at, stop, stride
        cdef double factor
        for tree in range(n_trees):
            if tree + 8 < n_trees and nodes[tree + 8] >= 0:
                prefetch(&self.offsets[nodes[tree + 8]])
                prefetch(&self.sizes[nodes[tree + 8]])
                prefetch(&self.totals[nodes[tree + 8]])
            if tree + 4 < n_trees and nodes[tree + 4] >= 0:
                prefetch(weights + self.offsets[nodes[tree + 4]])
                prefetch(items + self.offsets[nodes[tree + 4]])
            node = nodes[tree]
            if node < 0:
                continue
            at, stride = self.offsets[node], 1
            stop = at + self.sizes[node]
            if stop - at > self.most:
                stride = (stop - at - 1) // self.most + 1
                # Multiples of the golden ratio spread the trees' starting positions evenly.
                at += (tree * 40503 & 0xFFFF) * stride >> 16
            factor = stride / self.totals[node]
            while at < stop:
                add_to_tally(tally, items[at], weights[at] * factor)
                at += stride
