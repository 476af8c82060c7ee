# Passes up and down trees. `right` is each split's right child, and -1 at a leaf.

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t, uint8_t

from table cimport midpoint

import numpy as np


def link(const int32_t[::1] feature):
    """Give each node's right child, its parent (-1 for a root) and its depth."""
    cdef Py_ssize_t node, size = feature.shape[0]
    if not 0 < size < INT32_MAX:
        raise ValueError(f"A model holds from 1 to {INT32_MAX - 1:,} nodes, not {size:,}.")
    links = np.full(size, -1, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    cdef int32_t[::1] right = links[0], parent = links[1], depth = links[2]
    cdef int32_t above = -1
    with nogil:
        for node in range(size):
            parent[node] = above
            depth[node] = 0 if above < 0 else depth[above] + 1
            if above >= 0 and above != node - 1:
                right[above] = node
            if feature[node] >= 0:
                above = node
            while above >= 0 and right[above] >= 0:
                above = parent[above]
    if above >= 0:
        raise ValueError("a split lacks a child")
    return links


def add_up(const int32_t[::1] right, values):
    """Give each node the sum of `values` over the leaves below it."""
    totals = np.array(values, np.float64)
    cdef double[::1] total = totals
    cdef Py_ssize_t node
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            if right[node] >= 0:
                total[node] = total[node + 1] + total[right[node]]
    return totals


def count_rows(const int32_t[::1] right, const int64_t[::1] offsets):
    """Give each node the number of rows below it. `offsets` says where each node's rows start."""
    found = np.empty(right.shape[0], np.int64)
    cdef int64_t[::1] sizes = found
    cdef Py_ssize_t node, last
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            sizes[node] = offsets[node + 1] - offsets[node]
            last = max(right[node], node)
            sizes[node] = offsets[last] + sizes[last] - offsets[node]
    return found


def weigh(const int32_t[::1] right, const int64_t[::1] offsets, const double[::1] weights):
    """Give each node the sum of the weights of the rows below it."""
    found = np.empty(right.shape[0])
    cdef double[::1] totals = found
    cdef Py_ssize_t node, row
    cdef double total
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            total = 0 if right[node] < 0 else totals[node + 1] + totals[right[node]]
            for row in range(offsets[node], offsets[node + 1]):
                total += weights[row]
            totals[node] = total
    return found


def nearest_marked(const int32_t[::1] parent, const uint8_t[::1] marked):
    """Give the first marked node on the way up from each node, or else its root."""
    found = np.arange(parent.shape[0], dtype=np.int32)
    cdef int32_t[::1] nearest = found
    cdef Py_ssize_t node
    with nogil:
        for node in range(parent.shape[0]):
            if parent[node] >= 0 and not marked[node]:
                nearest[node] = nearest[parent[node]]
    return found


def stand_ins(const int32_t[::1] parent, const int64_t[::1] sizes, int64_t size):
    """Compute `Nodes.stand_ins`. The extra last element, -1, is for a tree that is left out."""
    found = np.empty(parent.shape[0] + 1, np.int32)
    cdef int32_t[::1] nearest = found
    cdef Py_ssize_t node, above
    cdef int32_t climbs
    with nogil:
        for node in range(parent.shape[0]):
            above = node if parent[node] < 0 else parent[node]
            nearest[node] = node
            climbs = sizes[node] < size if size > 0 else sizes[above] <= -size
            nearest[node] += (nearest[above] - node) & -climbs
        nearest[parent.shape[0]] = -1
    return found


cdef void find_profits(const int32_t[::1] right, const double[::1] gains, double cost,
                       double[::1] best) noexcept nogil:
    """Give each kept split its subtree's total gain minus total cost, and each pruned split 0."""
    cdef Py_ssize_t node
    cost *= 1 + 1e-12
    for node in range(right.shape[0] - 1, -1, -1):
        if right[node] >= 0:
            best[node] = max(0.0, gains[node] - cost + best[node + 1] + best[right[node]])
    for node in range(right.shape[0]):
        if right[node] >= 0 and best[node] == 0:
            best[node + 1] = best[right[node]] = 0


def splits_that_pay(const int32_t[::1] right, const double[::1] gains, double cost):
    """Mark the splits of the smallest subtree whose gains most exceed their cost."""
    best = np.zeros(right.shape[0])
    find_profits(right, gains, cost, best)
    return best > 0


def leaves_after_pruning(const int32_t[::1] right, const int32_t[::1] parent,
                         const double[::1] gains, const double[::1] costs,
                         const int32_t[::1] leaves):
    """Give the node (costs, rows) that each of `leaves` becomes after pruning at each cost."""
    found = np.empty((costs.shape[0], leaves.shape[0]), np.int32)
    cdef int32_t[:, ::1] out = found
    cdef int32_t[::1] stand_in = np.empty(right.shape[0], np.int32)
    cdef double[::1] best = np.zeros(right.shape[0])
    cdef Py_ssize_t j, node
    with nogil:
        for j in range(costs.shape[0]):
            find_profits(right, gains, costs[j], best)
            stand_in[0] = 0
            for node in range(1, right.shape[0]):
                stand_in[node] = node if best[parent[node]] else stand_in[parent[node]]
            for node in range(leaves.shape[0]):
                out[j, node] = stand_in[leaves[node]]
    return found


def monotonic_limits(const int32_t[::1] right, const int8_t[::1] direction,
                     const double[::1] typical):
    """Limit each node's value so that the two sides of a constrained split never overlap.

    The sides meet halfway between their `typical` values. That point rises with those values,
    so quantiles that did not cross before do not cross after.
    """
    cdef Py_ssize_t node, lower, upper, size = right.shape[0]
    cdef double[::1] least = np.full(size, -INFINITY), most = np.full(size, INFINITY)
    cdef double meeting
    with nogil:
        for node in range(size):
            if right[node] < 0:
                continue
            lower, upper = node + 1, right[node]
            if direction[node] < 0:
                lower, upper = upper, lower
            least[lower] = least[upper] = least[node]
            most[lower] = most[upper] = most[node]
            if direction[node]:
                meeting = midpoint(typical[lower], typical[upper])
                most[lower] = least[upper] = min(max(meeting, least[node]), most[node])
    return np.asarray(least), np.asarray(most)


def list_paths(const int32_t[::1] parent, const int32_t[::1] leaves, const int64_t[::1] offsets):
    """List the nodes from the root to each leaf. Path i starts at `offsets[i]`."""
    paths = np.empty(offsets[leaves.shape[0]], np.int32)
    cdef int32_t[::1] path = paths
    cdef Py_ssize_t i, at, node
    with nogil:
        for i in range(leaves.shape[0]):
            node = leaves[i]
            for at in range(offsets[i + 1] - 1, offsets[i] - 1, -1):
                path[at] = node
                node = parent[node]
    return paths
