# Make a tree's predictions monotonic, by looking at the leaves below and above a row.
#
# From router.pxi: BY_CATEGORY, FLAG_BITS, Fork, IS_LEAF, Router, WALKS

from libc.math cimport INFINITY, isnan
from libc.stdint cimport int8_t, int32_t
from libc.string cimport memcpy

from table cimport address

import numpy as np


cdef struct Reach:
    # The largest leaf value under a node, and the negated smallest. With the negation, the same
    # search for a maximum finds either.
    double bounds[2]


cdef struct Branch:
    int32_t node
    int32_t slot  # twice the number of the search, plus the side that it looks at


cdef struct Searches:
    # A batch of searches. They advance in lockstep, as the router's walks do.
    Py_ssize_t count
    Branch branches[WALKS]
    const double* rows[WALKS]
    double* answers[WALKS]
    double best[2 * WALKS]


cdef double[2] UNLESS_FLAT = [-INFINITY, 0]


cdef class Envelope:
    """Gives a row a monotonic prediction from each tree: the midpoint of two values.

    The first is the largest value that the tree predicts for any row that is no higher in the
    constrained features and equal in the others. The second is the smallest value for any such row
    that is no lower. Neither can fall as the row rises. Where a tree is already monotonic, both
    equal its own prediction.

    `values` holds the value of each leaf, and `direction` the constraint on each node's split.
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
        """Give the child that the row goes to, and write the other child to `other`.

        `side` is set to say which rows reach the other child: lower ones (0), higher ones (1), or
        neither (2).
        """
        cdef const Fork* fork = &self.router.forks[node]
        cdef double value = row[fork.column >> FLAG_BITS]
        cdef int32_t left = value <= fork.threshold, direction = self.direction[node]
        if fork.column & BY_CATEGORY or isnan(value):
            left, direction = self.router.goes_left(fork, value), 0
        cdef int32_t swap = (fork.right ^ node + 1) & -left
        other[0] = node + 1 ^ swap
        side[0] = (direction == 0) << 1 | (direction == 2 * left - 1)
        return fork.right ^ swap

    cdef Py_ssize_t descend(self, Searches* searches, Branch* waiting) noexcept nogil:
        """Walk each row down to its own value, queueing the branches it passes. Count those."""
        cdef Py_ssize_t i, n_going, n_waiting = 0, count = searches.count
        cdef Branch own
        cdef int side
        cdef bint goes_on
        while count:
            n_going = 0
            for i in range(count):
                own = searches.branches[i]
                searches.best[own.slot] = self.reach[own.node].bounds[0]
                searches.best[own.slot + 1] = self.reach[own.node].bounds[1]
                goes_on = not self.is_flat(own.node)
                own.node = self.step(
                    own.node, searches.rows[own.slot >> 1], &waiting[n_waiting].node, &side)
                waiting[n_waiting].slot = own.slot + side
                n_waiting += goes_on & (side < 2)
                searches.branches[n_going] = own
                n_going += goes_on
            count = n_going
        return n_waiting

    cdef void finish(self, Searches* searches, Branch* waiting) noexcept nogil:
        """Search the queued branches, latest first, skipping those that cannot beat the best."""
        cdef Py_ssize_t i, count, n_waiting = self.descend(searches, waiting)
        cdef Branch own
        cdef double bound
        cdef int side
        cdef bint goes_on
        while n_waiting:
            count = min(n_waiting, WALKS)
            n_waiting -= count
            memcpy(searches.branches, waiting + n_waiting, count * sizeof(Branch))
            for i in range(count):
                own = searches.branches[i]
                bound = self.reach[own.node].bounds[own.slot & 1]
                searches.best[own.slot] = max(
                    searches.best[own.slot], bound + UNLESS_FLAT[self.is_flat(own.node)])
                goes_on = bound > searches.best[own.slot]
                own.node = self.step(
                    own.node, searches.rows[own.slot >> 1], &waiting[n_waiting].node, &side)
                waiting[n_waiting].slot = own.slot
                n_waiting += goes_on & (side == own.slot & 1)
                waiting[n_waiting] = own
                n_waiting += goes_on
        for i in range(searches.count):
            searches.answers[i][0] = (searches.best[2 * i] - searches.best[2 * i + 1]) / 2
        searches.count = 0

    def values(self, const double[:, ::1] X, const int32_t[::1] roots, const int32_t[:, :] leaves):
        """Give the predictions (rows, trees). They are infinite where `leaves` is -1."""
        if X.shape[1] != self.router.n_features:
            raise ValueError(f"X has {X.shape[1]} features, not {self.router.n_features}.")
        found = np.full((X.shape[0], roots.shape[0]), np.inf)
        # For each level of depth, a descent queues at most one branch and the search at most two.
        _memory = np.empty(3 * WALKS * (self.depth + 1) * sizeof(Branch), np.uint8)
        cdef Branch* waiting = <Branch*>address(_memory)
        cdef double[:, ::1] out = found
        cdef Py_ssize_t tree, row
        cdef Searches searches
        searches.count = 0
        with nogil:
            for tree in range(roots.shape[0]):
                for row in range(X.shape[0]):
                    searches.branches[searches.count] = Branch(roots[tree], 2 * searches.count)
                    searches.rows[searches.count] = &X[row, 0]
                    searches.answers[searches.count] = &out[row, tree]
                    searches.count += leaves[row, tree] >= 0
                    if searches.count == WALKS:
                        self.finish(&searches, waiting)
            self.finish(&searches, waiting)
        return found
