# A forest's leaf as a distribution: its items in order, with their running share of its weight.

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort


cdef packed struct Share:
    double running  # the share up to and including this item; the last is exactly 1
    int32_t item


cdef struct Bracket:
    # The part of a leaf that a search has not yet ruled out.
    int64_t start, low, high, cut


cdef int compare_shares(const void* first, const void* second) noexcept nogil:
    cdef const Share* a = <Share*>first
    cdef const Share* b = <Share*>second
    if a.item != b.item:
        return 1 if a.item > b.item else -1
    return (a.running > b.running) - (a.running < b.running)


cdef Py_ssize_t make_running(Share* shares, Py_ssize_t size) noexcept nogil:
    """Turn a leaf's weights into cumulative shares, one per distinct item. Return their count."""
    cdef Py_ssize_t i, count = 0
    cdef double total = 0
    cdef bint in_order = True
    for i in range(1, size):
        in_order &= shares[i - 1].item <= shares[i].item
    if not in_order:
        qsort(shares, size, sizeof(Share), compare_shares)
    for i in range(size):
        total += shares[i].running
        shares[count] = Share(total, shares[i].item)
        count += i + 1 == size or shares[i + 1].item != shares[i].item
    for i in range(count):
        shares[i].running /= total
    return count


cdef inline int64_t first_above(const Share* shares, int64_t low, int64_t high,
                                Py_ssize_t item) noexcept nogil:
    """Find the first position from `low` on whose item exceeds `item`, or else give `high`."""
    cdef int64_t half, size = high - low + 1
    while size > 1:
        half = size // 2
        low += half * (shares[low + half - 1].item <= item)
        size -= half
    return low


cdef inline double share_before(const Share* shares, int64_t start, int64_t at) noexcept nogil:
    return shares[at - 1].running if at > start else 0


cdef Py_ssize_t first_item_past(const Share* shares, const int64_t* offsets, const int32_t* leaves,
                                Py_ssize_t n_trees, double goal, Bracket* brackets) noexcept nogil:
    """Find by bisection the first item at which the leaves' cumulative shares sum to over `goal`.

    If there is none, give their last item.
    """
    cdef Py_ssize_t tree, middle, count = 0, low = 0, high = 0
    cdef Bracket* leaf
    cdef double total
    for tree in range(n_trees):
        if leaves[tree] >= 0 and offsets[leaves[tree]] < offsets[leaves[tree] + 1]:
            leaf = &brackets[count]
            leaf.start = leaf.low = offsets[leaves[tree]]
            leaf.high = offsets[leaves[tree] + 1]
            high = max(high, shares[leaf.high - 1].item)
            count += 1
    while low < high:
        middle, total = (low + high) // 2, 0
        for tree in range(count):
            leaf = &brackets[tree]
            leaf.cut = first_above(shares, leaf.low, leaf.high, middle)
            total += share_before(shares, leaf.start, leaf.cut)
        if total > goal:
            high = middle
            for tree in range(count):
                brackets[tree].high = brackets[tree].cut
        else:
            low = middle + 1
            for tree in range(count):
                brackets[tree].low = brackets[tree].cut
    return low
