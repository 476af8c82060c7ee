# The passes over all rows that come before and after each tree of a boosted sum.
#
# The loss is Huber's. A row's pull is the negative gradient of that loss, which is its residual
# clipped to ±`limit`. Residuals and weights are indexed by row of the table.
#
#
# From _criterion.pyx: Entry
# From node.pxi: mix

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint32_t, uint64_t

from table cimport address

import numpy as np


cdef inline double pull_of(double residual, double limit) noexcept nogil:
    return min(max(residual, -limit), limit)


def draw_rows(const int32_t[::1] rows, const double[::1] residuals, double limit, double share,
              uint64_t seed):
    """Draw about `share` of `rows` at random, and always at least one.

    Return the routes, which send the drawn rows left, then the drawn rows and their pulls.
    """
    cdef Py_ssize_t i, count = 0, size = rows.shape[0], surely = mix(seed, size) % size
    cdef uint64_t bar = <uint64_t>(share * 4294967296.0)
    cdef uint32_t is_out
    routed, drawn, pulls = np.empty(size, np.uint32), np.empty(size, np.int32), np.empty((1, size))
    cdef Entry* routes = <Entry*>address(routed)
    cdef int32_t* kept = <int32_t*>address(drawn)
    cdef double* pull = <double*>address(pulls)
    with nogil:
        for i in range(size):
            is_out = (mix(seed, i) >> 32 >= bar) & (i != surely)
            routes[i] = <Entry>count | is_out << 31
            kept[count] = rows[i]
            count += 1 - is_out
        for i in range(count):
            pull[i] = pull_of(residuals[kept[i]], limit)
    return routed, drawn[:count], pulls[:, :count]


def leaf_steps(const int32_t[::1] leaves, const double[::1] residuals, const double[::1] weights,
               double limit, double prior, Py_ssize_t n_nodes):
    """Give (2, nodes): each leaf's step and its weight.

    A step is the mean residual, with each row's weight multiplied by its pull divided by its
    residual. An outlier therefore hardly counts among ordinary rows, but a leaf whose residuals are
    all large still takes a large step. `prior` is the weight of imaginary rows with zero residual,
    which shrink the step.
    """
    found = np.zeros((2, n_nodes))
    cdef double[:, ::1] sums = found
    cdef Py_ssize_t i
    cdef double say
    with nogil:
        for i in range(leaves.shape[0]):
            say = weights[i] * limit / max(fabs(residuals[i]), limit)
            sums[0, leaves[i]] += say * residuals[i]
            sums[1, leaves[i]] += say
        for i in range(n_nodes):
            sums[1, i] += prior
            sums[0, i] /= sums[1, i]
    return found


def take_steps(const int32_t[::1] leaves, const double[::1] steps, double[::1] residuals,
               const int32_t[::1] judges, const double[::1] shares, double limit):
    """Subtract each leaf's step from its rows' residuals. Give each leaf's pull from `judges`.

    `judges` are the rows on which the tree is evaluated, and `shares` are their weights. The pull
    is measured halfway through the step, so the pull times the step estimates how much their loss
    falls.
    """
    found = np.zeros(steps.shape[0])
    cdef double[::1] pulls = found
    cdef Py_ssize_t i, leaf
    with nogil:
        for i in range(judges.shape[0]):
            leaf = leaves[judges[i]]
            pulls[leaf] += shares[i] * pull_of(residuals[judges[i]] - steps[leaf] / 2, limit)
        for i in range(leaves.shape[0]):
            residuals[i] -= steps[leaves[i]]
    return found
