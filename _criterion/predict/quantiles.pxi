# From sorted targets to quantiles and means.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from table cimport midpoint

import numpy as np


cdef enum:
    SEARCHES = 32


cdef inline Py_ssize_t count_up_to(const double* rising, Py_ssize_t size,
                                   double limit) noexcept nogil:
    """Count the elements that are at most `limit`, among all but the last element."""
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

    If the level falls on a step of the distribution function, to within rounding, a whole interval
    minimises the loss. `lean` then picks its low end (-1), its midpoint (0) or its high end (1).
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


cdef inline void many_quantiles(const double* values, const double* cumulative, Py_ssize_t size,
                                const double[:] levels, double* out) noexcept nogil:
    """Compute `quantile_of` with `lean` 0 at many levels.

    The binary searches run in lockstep, so that their memory reads overlap.
    """
    cdef Py_ssize_t low[SEARCHES]
    cdef double limit[SEARCHES]
    cdef Py_ssize_t j, half, width, count, first = 0
    cdef double total = cumulative[size - 1], error = error_of_sum(size)
    while first < levels.shape[0]:
        count, width = min(levels.shape[0] - first, SEARCHES), size
        for j in range(count):
            low[j], limit[j] = 0, levels[first + j] * total * (1 - error)
        while width > 1:
            half = width // 2
            for j in range(count):
                low[j] += half & -<Py_ssize_t>(cumulative[low[j] + half - 1] <= limit[j])
            width -= half
        for j in range(count):
            out[first + j] = values[low[j]]
            if cumulative[low[j]] <= levels[first + j] * total * (1 + error):
                out[first + j] = quantile_of(values, cumulative, size, levels[first + j], 0)
        first += count


cdef inline double half_gap(double origin, double value) noexcept nogil:
    """Give half of value − origin. Means summed this way keep ties exact and cannot overflow."""
    return value / 2 - origin / 2


cdef double mean_between(const double* values, const double* cumulative, Py_ssize_t size,
                         double low, double high) noexcept nogil:
    """Average the quantiles of sorted values over the levels from `low` to `high`."""
    cdef double total = size if cumulative == NULL else cumulative[size - 1]
    cdef double origin = quantile_of(values, cumulative, size, (low + high) / 2, -1)
    cdef double after, before = low, shift = 0
    cdef Py_ssize_t i
    for i in range(size):
        after = min((i + 1 if cumulative == NULL else cumulative[i]) / total, high)
        if after > before:
            shift += (after - before) / (high - low) * half_gap(origin, values[i])
            before = after
    return min(max(origin + shift + shift, values[0]), values[size - 1])


def count_passed(const double[:, ::1] table, const double[:] y):
    """Give (2, rows): how many values of each sorted row are below its y, and at most its y."""
    found = np.empty((2, table.shape[0]), np.int64)
    cdef int64_t[:, ::1] counts = found
    cdef Py_ssize_t row, size = table.shape[1]
    with nogil:
        for row in range(table.shape[0]):
            counts[0, row] = count_up_to(&table[row, 0], size + 1, nextafter(y[row], -INFINITY))
            counts[1, row] = count_up_to(&table[row, 0], size + 1, y[row])
    return found


def cumulate(const double[::1] weights, const int64_t[::1] offsets):
    """Give running sums that start afresh at each offset."""
    sums = np.empty(weights.shape[0])
    cdef double[::1] running = sums
    cdef Py_ssize_t k, i
    cdef double total
    with nogil:
        for k in range(offsets.shape[0] - 1):
            total = 0
            for i in range(offsets[k], offsets[k + 1]):
                total += weights[i]
                running[i] = total
    return sums


def set_quantiles(const double[::1] values, const double[::1] cumulative,
                  const int64_t[::1] offsets, const int32_t[::1] sets, const double[:, :] levels,
                  int lean):
    """Give quantiles (sets, levels) of sorted ranges of `values`; NaN for an empty one.

    `levels` has one row for all sets, or one for each.
    """
    found = np.empty((sets.shape[0], levels.shape[1]))
    cdef double[:, ::1] out = found
    cdef Py_ssize_t i, j, start, size
    with nogil:
        for i in range(sets.shape[0]):
            start = offsets[sets[i]]
            size = offsets[sets[i] + 1] - start
            for j in range(levels.shape[1]):
                out[i, j] = NAN if size == 0 else quantile_of(
                    &values[start], NULL if cumulative is None else <double*>&cumulative[start],
                    size, levels[i if levels.shape[0] > 1 else 0, j], lean)
    return found


def set_means(const double[::1] values, const double[::1] cumulative, const int64_t[::1] offsets,
              const int32_t[::1] sets, double low, double high):
    """Give the mean between two levels of each sorted range of `values`; NaN for an empty one."""
    found = np.empty(sets.shape[0])
    cdef double[::1] out = found
    cdef Py_ssize_t i, start, size
    with nogil:
        for i in range(sets.shape[0]):
            start = offsets[sets[i]]
            size = offsets[sets[i] + 1] - start
            out[i] = NAN if size == 0 else mean_between(
                &values[start], NULL if cumulative is None else <double*>&cumulative[start],
                size, low, high)
    return found


cdef inline void merge(double* values, double* weights, Py_ssize_t n_left, Py_ssize_t size,
                       double* spare) noexcept nogil:
    """Merge two sorted runs in place. `spare` has room for the first one and its weights."""
    cdef Py_ssize_t left = 0, right = n_left
    cdef bint takes_right
    memcpy(spare, values, n_left * sizeof(double))
    if weights != NULL:
        memcpy(spare + n_left, weights, n_left * sizeof(double))
    while left < n_left and right < size:
        takes_right = values[right] < spare[left]
        values[left + right - n_left] = min(values[right], spare[left])
        if weights != NULL:
            weights[left + right - n_left] = (
                weights + right if takes_right else spare + n_left + left)[0]
        left, right = left + 1 - takes_right, right + takes_right
    memcpy(values + left + right - n_left, spare + left, (n_left - left) * sizeof(double))
    if weights != NULL:
        memcpy(weights + left + right - n_left, spare + n_left + left,
               (n_left - left) * sizeof(double))


def node_quantiles(const int32_t[::1] right, const int64_t[::1] offsets, const int64_t[::1] sizes,
                   double[::1] values, double[::1] weights, const double[:] levels):
    """Give quantiles (nodes, levels) of the rows below each node.

    `values` and `weights` are listed leaf by leaf, each leaf sorted. They are merged in place.
    """
    found = np.empty((right.shape[0], levels.shape[0]))
    cdef double[:, ::1] out = found
    cdef double[::1] spare = np.empty(2 * np.max(sizes))
    cdef double* own_weights = NULL
    cdef Py_ssize_t node, i, start
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            start = offsets[node]
            if weights is not None:
                own_weights = &weights[start]
            if right[node] >= 0:
                merge(&values[start], own_weights, sizes[node + 1], sizes[node], &spare[0])
            for i in range(0 if own_weights == NULL else sizes[node]):
                spare[i] = own_weights[i] + (spare[i - 1] if i else 0)
            for i in range(levels.shape[0]):
                out[node, i] = quantile_of(
                    &values[start], NULL if own_weights == NULL else &spare[0], sizes[node],
                    levels[i], 0)
    return found
