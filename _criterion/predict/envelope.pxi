# Values of trees that are made monotonic, by looking at the leaves on either side of a row.
#
# From router.pxi: BY_CATEGORY, FLAG_BITS, Fork, IS_LEAF, Router

from libc.math cimport isnan
from libc.stdint cimport int8_t, int32_t

from table cimport address

import numpy as np


cdef struct Reach:
    # The most value below a node, and the least with its sign turned, so one search finds either.
    double bounds[2]


cdef class Envelope:
    """Gives a row, in each tree, the point halfway between two values.

    One is the most value that any row reaches which is no higher in the constrained features and
    equal in the others. The second is the least that any row reaches which is no lower. Neither
    can fall as the row rises, and where a tree is monotonic already, both are its own value.

    `values` are those of the leaves, and `direction` is that of each node's split.
    """

    cdef Router router
    cdef const int8_t[::1] direction
    cdef Reach* reach
    cdef Py_ssize_t depth
    cdef object held

    def __cinit__(self, Router router, const int8_t[::1] direction, const double[::1] values,
                  Py_ssize_t depth):
        cdef Py_ssize_t node, side
        self.router, self.direction, self.depth = router, direction, depth
        self.held = np.empty(2 * router.n_nodes)
        self.reach = <Reach*>address(self.held)
        with nogil:
            for node in range(router.n_nodes - 1, -1, -1):
                for side in range(2):
                    if router.forks[node].column & IS_LEAF:
                        self.reach[node].bounds[side] = -values[node] if side else values[node]
                    else:
                        self.reach[node].bounds[side] = max(
                            self.reach[node + 1].bounds[side],
                            self.reach[router.forks[node].right].bounds[side])

    cdef inline bint is_flat(self, int32_t node) noexcept nogil:
        return self.reach[node].bounds[0] == -self.reach[node].bounds[1]

    cdef inline int32_t step(self, int32_t node, const double* row, int32_t* other,
                             int* side) noexcept nogil:
        """Give the row's child. The other is for lower rows (side 0), higher (1) or neither (2)."""
        cdef const Fork* fork = &self.router.forks[node]
        cdef double value = row[fork.column >> FLAG_BITS]
        cdef int32_t left = value <= fork.threshold, direction = self.direction[node]
        if fork.column & BY_CATEGORY or isnan(value):
            left, direction = self.router.goes_left(fork, value), 0
        cdef int32_t swap = (fork.right ^ node + 1) & -left
        other[0] = node + 1 ^ swap
        side[0] = (direction == 0) << 1 | (direction == 2 * left - 1)
        return fork.right ^ swap

    cdef double search(self, const double* row, int wanted, double best, int32_t* waiting,
                       Py_ssize_t count) noexcept nogil:
        """Find the best bound under the waiting nodes, passing over those that cannot beat it."""
        cdef int32_t node
        cdef int side
        while count:
            count -= 1
            node = waiting[count]
            while self.reach[node].bounds[wanted] > best:
                if self.is_flat(node):
                    best = self.reach[node].bounds[wanted]
                else:
                    node = self.step(node, row, &waiting[count], &side)
                    count += side == wanted
        return best

    cdef double of_tree(self, int32_t node, const double* row,
                        int32_t[:, ::1] waiting) noexcept nogil:
        cdef Py_ssize_t counts[3]
        cdef int32_t other
        cdef int side
        counts[0] = counts[1] = counts[2] = 0
        while not self.is_flat(node):
            node = self.step(node, row, &other, &side)
            waiting[side, counts[side]] = other
            counts[side] += 1
        cdef double own = self.reach[node].bounds[0]
        return (self.search(row, 0, own, &waiting[0, 0], counts[0])
                - self.search(row, 1, -own, &waiting[1, 0], counts[1])) / 2

    def values(self, const double[:, ::1] X, const int32_t[::1] roots, const int32_t[:, :] leaves):
        """Give (rows, trees), with infinity where -1 in `leaves` leaves a tree out."""
        if X.shape[1] != self.router.n_features:
            raise ValueError(f"X has {X.shape[1]} features, not {self.router.n_features}.")
        found = np.full((X.shape[0], roots.shape[0]), np.inf)
        cdef double[:, ::1] out = found
        cdef int32_t[:, ::1] waiting = np.empty((3, self.depth + 1), np.int32)
        cdef Py_ssize_t tree, row
        with nogil:
            for tree in range(roots.shape[0]):
                for row in range(X.shape[0]):
                    if leaves[row, tree] >= 0:
                        out[row, tree] = self.of_tree(roots[tree], &X[row, 0], waiting)
        return found
