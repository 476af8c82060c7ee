# From sorted targets to quantiles.

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t

from table cimport midpoint

import numpy as np


cdef inline Py_ssize_t count_up_to(const double* rising, Py_ssize_t size,
                                   double limit) noexcept nogil:
    """Count the elements that are at most `limit`, leaving out the last."""
    cdef Py_ssize_t half, count = 0
    while size > 1:
        half = size // 2
        count += half * (rising[count + half - 1] <= limit)
        size -= half
    return count


cdef inline double error_of_sum(Py_ssize_t size) noexcept nogil:
    return min(DBL_EPSILON * (256 + size), 1e-10)


cdef inline double point_between(double low, double high, int lean) noexcept nogil:
    if lean or low == high:
        return high if lean > 0 else low
    return midpoint(low, high)


cdef inline double quantile_of(const double* values, const double* cumulative, Py_ssize_t size,
                               double level, int lean) noexcept nogil:
    """Read a quantile off sorted values and their running weights (NULL if all are 1).

    Where the level meets a step, to within rounding, a whole interval minimises the loss: `lean`
    picks its low end (-1), its midpoint (0) or its high end (1).
    """
    cdef Py_ssize_t low, high
    cdef double goal, error = 4 * DBL_EPSILON
    if cumulative == NULL:
        low = min(<Py_ssize_t>(level * size * (1 - error)), size - 1)
        high = min(<Py_ssize_t>(level * size * (1 + error)), size - 1)
    else:
        goal = level * cumulative[size - 1]
        error = error_of_sum(size)
        low = high = count_up_to(cumulative, size, goal * (1 - error))
        if cumulative[low] <= goal * (1 + error):
            high = count_up_to(cumulative, size, goal * (1 + error))
    return point_between(values[low], values[high], lean)


def cumulate(const double[::1] weights, const int64_t[::1] offsets):
    """Give running sums that start afresh at each offset."""
    sums = np.empty(weights.shape[0])
    cdef double[::1] running = sums
    cdef Py_ssize_t pool, i
    cdef double total
    with nogil:
        for pool in range(offsets.shape[0] - 1):
            total = 0
            for i in range(offsets[pool], offsets[pool + 1]):
                total += weights[i]
                running[i] = total
    return sums


def pool_quantiles(const double[::1] values, const double[::1] cumulative,
                   const int64_t[::1] offsets, const int32_t[::1] pools, const double[:, :] levels):
    """Give quantiles (pools, levels) of sorted stretches of `values`; NaN for an empty one.

    `levels` has one row for all pools, or one for each.
    """
    found = np.empty((pools.shape[0], levels.shape[1]))
    cdef double[:, ::1] out = found
    cdef Py_ssize_t i, j, start, size
    with nogil:
        for i in range(pools.shape[0]):
            start = offsets[pools[i]]
            size = offsets[pools[i] + 1] - start
            for j in range(levels.shape[1]):
                out[i, j] = NAN if size == 0 else quantile_of(
                    &values[start], NULL if cumulative is None else <double*>&cumulative[start],
                    size, levels[i if levels.shape[0] > 1 else 0, j], 0)
    return found
