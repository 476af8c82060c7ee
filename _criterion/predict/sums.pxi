# Sums over trees: of one value for each leaf, or of a row of quantiles.
#
# Every operation here is non-decreasing in each of its inputs, even after rounding. Quantiles
# therefore never cross, and monotonic trees give an exactly monotonic answer.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t

import numpy as np


cdef enum:
    HALVINGS = 8  # how many times `interpolate` halves the interval between two knots


def add_leaves(const int32_t[:, ::1] leaves, const double[::1] values, double[::1] sums):
    """Add the values of each row's leaves to that row's sum, in the order of the trees."""
    cdef Py_ssize_t row, tree
    cdef double total
    with nogil:
        for row in range(leaves.shape[0]):
            total = sums[row]
            for tree in range(leaves.shape[1]):
                total += values[leaves[row, tree]]
            sums[row] = total


def average_rows(const int32_t[:, ::1] nodes, const double[:, ::1] table):
    """Give the mean (rows, knots) of the table's rows at some nodes; -1 leaves a tree out."""
    cdef Py_ssize_t row, tree, j, count, width = table.shape[1]
    found = np.zeros((nodes.shape[0], width))
    cdef double[:, ::1] means = found, ends = np.empty((2, width))
    cdef double* least = &ends[0, 0]
    cdef double* most = &ends[1, 0]
    cdef double* total
    cdef const double* values
    with nogil:
        for row in range(nodes.shape[0]):
            count, total = 0, &means[row, 0]
            for j in range(width):
                least[j], most[j] = INFINITY, -INFINITY
            for tree in range(nodes.shape[1]):
                if nodes[row, tree] >= 0:
                    count, values = count + 1, &table[nodes[row, tree], 0]
                    for j in range(width):
                        total[j] += values[j]
                        least[j], most[j] = min(least[j], values[j]), max(most[j], values[j])
            # Clip the mean, so that trees that agree on a value give exactly that value.
            for j in range(width):
                total[j] = min(max(total[j] / count, least[j]), most[j]) if count else NAN
    return found


def interpolate(const double[:, ::1] table, const double[:, :] places):
    """Interpolate each sorted row at `places`, which are fractional indices of its knots.

    `places` has one row for all rows, or one for each. The interval between two knots is halved
    repeatedly, because after rounding neither a + t (b − a) nor (1 − t) a + t b is monotonic in all
    of a, b and t.
    """
    found = np.empty((table.shape[0], places.shape[1]))
    cdef double[:, ::1] out = found
    cdef Py_ssize_t row, own, j, bit, place, last = table.shape[1] - 1
    cdef double ends[2]
    with nogil:
        for row in range(table.shape[0]):
            own = row if places.shape[0] > 1 else 0
            for j in range(places.shape[1]):
                place = <Py_ssize_t>(places[own, j] * (1 << HALVINGS) + 0.5)
                place = min(max(place, 0), last << HALVINGS)
                ends[1] = table[row, place >> HALVINGS]
                if place & (1 << HALVINGS) - 1:
                    ends[0] = table[row, (place >> HALVINGS) + 1]
                    for bit in range(HALVINGS - 1, -1, -1):
                        ends[place >> bit & 1] = (ends[0] + ends[1]) / 2
                out[row, j] = ends[1]
    return found
