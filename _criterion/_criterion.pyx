"""The exact split search for the weighted pinball loss.

With W⁻ and Y⁻ the sums of w and w·y over the rows below q, and W⁺ and Y⁺ those over the rest,

    L(q) = α (Y⁺ − q W⁺) + (1 − α) (q W⁻ − Y⁻),

which is least where q is the weighted α-quantile. This file keeps those sums and that quantile
up to date while rows join one side of a split, which gives the loss at every threshold.

The files included at the end, each built on those before it, turn that into a tree.
"""

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from table cimport address
from vector cimport (
    Vector,
    count_bits,
    highest_bit,
    lane_sum,
    load_where,
    lowest_bit,
    plus,
    prefetch,
    repeat,
    times,
)

import numpy as np

# Within a node, a row is identified by its rank in y. Each feature has a list of the rows in that
# feature's order, with one entry per row. An entry holds the rank, and its top bit is set if the
# feature's value differs from that of the previous entry.
ctypedef uint32_t Entry

cdef extern from *:
    const Entry RANK "0x7FFFFFFFu"
    const Entry NEW_VALUE "0x80000000u"


cdef enum:
    # In nodes too large for the cache, loops prefetch the data that they will soon read.
    CACHED_ROWS = 1 << 21
    FAR_AHEAD = 96

# A lookup avoids a branch. Compilers turn a comparison cast to a double into a branch, which here
# would be unpredictable.
cdef double[2] AS_FACTOR = [0, 1]


cdef struct Targets:
    # One output of one node, by rank. y is centred, or large offsets would cancel in the sums.
    Py_ssize_t size
    double* y
    double* w  # NULL when every weight is 1
    double* weighted_y  # their product; only for the squared error with weights


cdef struct Sweep:
    # One side of a split, which grows row by row, and the cuts at which its loss is wanted.
    const Entry* entries
    const int32_t* cuts  # ascending; a cut at k sends the first k entries left
    Py_ssize_t n_cuts
    bint from_right
    double* losses  # one per cut; the sweep adds its loss to each
    double* centres  # the same for the side's quantile or mean; may be NULL


cdef struct Sums:
    double weight, total


cdef struct RunningQuantile:
    Targets targets
    double level
    double aim  # the level that the cursor seeks
    uint64_t* members  # one bit per rank
    Py_ssize_t cursor  # the rank of q
    double weight, total  # W and Y
    double weight_below, total_below  # W⁻ and Y⁻
    Py_ssize_t steps


cdef inline double weight_of(const Targets* targets, Py_ssize_t rank) noexcept nogil:
    return 1.0 if targets.w == NULL else targets.w[rank]


cdef inline double pinball_loss(const RunningQuantile* side) noexcept nogil:
    cdef double q = side.targets.y[side.cursor]
    cdef double weight_above = side.weight - side.weight_below
    cdef double total_above = side.total - side.total_below
    return (side.level * (total_above - q * weight_above)
            + (1 - side.level) * (q * side.weight_below - side.total_below))


cdef inline void add_to_sums(RunningQuantile* side, Py_ssize_t rank) noexcept nogil:
    cdef double w = weight_of(&side.targets, rank)
    cdef double wy = w * side.targets.y[rank]
    cdef double is_below = AS_FACTOR[rank < side.cursor]
    side.weight += w
    side.total += wy
    side.weight_below += is_below * w
    side.total_below += is_below * wy


cdef inline void add_member(RunningQuantile* side, Py_ssize_t rank) noexcept nogil:
    side.members[rank >> 6] |= <uint64_t>1 << (rank & 63)


cdef inline Py_ssize_t member_from(RunningQuantile* side, Py_ssize_t rank) noexcept nogil:
    """Find the first member at or above a rank, or -1."""
    cdef Py_ssize_t word = rank >> 6
    cdef uint64_t bits = side.members[word] & (~<uint64_t>0 << (rank & 63))
    while bits == 0:
        word += 1
        side.steps += 1
        if word << 6 >= side.targets.size:
            return -1
        bits = side.members[word]
    return (word << 6) + lowest_bit(bits)


cdef inline bint step_down(RunningQuantile* side) noexcept nogil:
    cdef Py_ssize_t word = side.cursor >> 6
    cdef uint64_t bits = side.members[word] & ~(~<uint64_t>0 << (side.cursor & 63))
    while bits == 0:
        word -= 1
        side.steps += 1
        if word < 0:
            return False
        bits = side.members[word]
    side.cursor = (word << 6) + highest_bit(bits)
    cdef double w = weight_of(&side.targets, side.cursor)
    side.weight_below -= w
    side.total_below -= w * side.targets.y[side.cursor]
    return True


cdef inline bint step_up(RunningQuantile* side) noexcept nogil:
    cdef Py_ssize_t above = member_from(side, side.cursor + 1)
    if above < 0:
        return False
    cdef double w = weight_of(&side.targets, side.cursor)
    side.weight_below += w
    side.total_below += w * side.targets.y[side.cursor]
    side.cursor = above
    return True


cdef inline void settle(RunningQuantile* side) noexcept nogil:
    """Walk the cursor to the quantile: W⁻ ≤ αW ≤ W⁻ + w(q)."""
    cdef double goal = side.aim * side.weight
    while side.weight_below > goal and step_down(side):
        side.steps += 1
    while side.weight_below + weight_of(&side.targets, side.cursor) < goal and step_up(side):
        side.steps += 1


cdef inline Py_ssize_t nth_cut(const Sweep* sweep, Py_ssize_t n) noexcept nogil:
    return sweep.n_cuts - 1 - n if sweep.from_right else n


cdef inline Py_ssize_t side_size(const Sweep* sweep, const Targets* targets,
                                 Py_ssize_t cut) noexcept nogil:
    return targets.size - sweep.cuts[cut] if sweep.from_right else sweep.cuts[cut]


cdef inline Py_ssize_t nth_rank(const Sweep* sweep, const Targets* targets,
                                Py_ssize_t n) noexcept nogil:
    return sweep.entries[targets.size - 1 - n if sweep.from_right else n] & RANK


cdef inline void report(const Sweep* sweep, Py_ssize_t cut, double loss,
                        double centre) noexcept nogil:
    sweep.losses[cut] += loss
    if sweep.centres != NULL:
        sweep.centres[cut] += centre


cdef inline RunningQuantile empty_side(const Sweep* sweep, Targets targets, double level,
                                       uint64_t* members) noexcept nogil:
    # If several q minimise the loss, any of them gives its value. When q itself is reported, aim
    # slightly low so that it is always the lowest of them.
    cdef double aim = level if sweep.centres == NULL else level * (1 - 1e-13)
    return RunningQuantile(targets, level, aim, members, 0, 0, 0, 0, 0, 0)


cdef inline Py_ssize_t nth_member(const uint64_t* members, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t word = 0
    while n >= count_bits(members[word]):
        n -= count_bits(members[word])
        word += 1
    cdef uint64_t bits = members[word]
    for _ in range(n):
        bits &= bits - 1
    return (word << 6) + lowest_bit(bits)


cdef inline Sums sum_members(const RunningQuantile* side, Py_ssize_t start,
                             Py_ssize_t stop) noexcept nogil:
    """Add up the members with ranks in a range, eight ranks at a time."""
    cdef Vector w, y, weights = repeat(0), totals = repeat(0)
    cdef Py_ssize_t rank, count = 0
    cdef unsigned mask, skipped = start & 7
    for rank in range(start - skipped, stop, 8):
        mask = side.members[rank >> 6] >> (rank & 63) & (1 << min(stop - rank, 8)) - (1 << skipped)
        y, skipped = load_where(side.targets.y + rank, mask), 0
        if side.targets.w == NULL:
            count += count_bits(mask)
        else:
            w = load_where(side.targets.w + rank, mask)
            weights, y = plus(weights, w), times(w, y)
        totals = plus(totals, y)
    return Sums(count + lane_sum(weights), lane_sum(totals))


cdef inline void add_first_rows(RunningQuantile* side, const Sweep* sweep,
                                Py_ssize_t count) noexcept nogil:
    """Mark the rows, put the cursor where equal weights would have it, and sum on either side."""
    cdef Py_ssize_t n
    memset(side.members, 0, (side.targets.size // 64 + 1) * sizeof(uint64_t))
    for n in range(count):
        add_member(side, nth_rank(sweep, &side.targets, n))
    side.cursor = nth_member(side.members, min(<Py_ssize_t>(side.level * count), count - 1))
    cdef Sums below = sum_members(side, 0, side.cursor)
    cdef Sums above = sum_members(side, side.cursor, side.targets.size)
    side.weight_below, side.total_below = below.weight, below.total
    side.weight, side.total = below.weight + above.weight, below.total + above.total


cdef int sweep_pinball(Sweep sweep, Targets targets, double level,
                       uint64_t* members) except -1 nogil:
    """Report one side's least pinball loss, and its quantile, at each cut.

    Rows are only ever added. Computing one side as the total minus the other side would lose light
    rows to rounding when there are heavy ones.
    """
    cdef RunningQuantile side = empty_side(&sweep, targets, level, members)
    cdef Py_ssize_t n, cut, added = 0
    if sweep.n_cuts:
        added = side_size(&sweep, &targets, nth_cut(&sweep, 0))
        add_first_rows(&side, &sweep, added)
    for n in range(sweep.n_cuts):
        cut = nth_cut(&sweep, n)
        while added < side_size(&sweep, &targets, cut):
            if targets.size > CACHED_ROWS and added + FAR_AHEAD < targets.size:
                prefetch(targets.y + nth_rank(&sweep, &targets, added + FAR_AHEAD))
            add_member(&side, nth_rank(&sweep, &targets, added))
            add_to_sums(&side, nth_rank(&sweep, &targets, added))
            added += 1
        settle(&side)
        # The cursor usually moves about one step per row, but very uneven weights can send it from
        # one end to the other.
        if side.steps > 16 * targets.size:
            return sweep_by_descent(sweep, targets, level, n)
        report(&sweep, cut, pinball_loss(&side), targets.y[side.cursor])
    return 0


cdef int sweep_by_descent(Sweep sweep, Targets targets, double level,
                          Py_ssize_t first) except -1 nogil:
    """Finish a sweep with the sums in a Fenwick tree: O(log n) a row, whatever the weights."""
    cdef RunningQuantile side = empty_side(&sweep, targets, level, NULL)
    cdef Sums* partial = <Sums*>calloc(targets.size + 1, sizeof(Sums))
    cdef Py_ssize_t n, cut, rank, at, added = 0
    cdef double w
    if partial == NULL:
        raise MemoryError
    for n in range(first, sweep.n_cuts):
        cut = nth_cut(&sweep, n)
        while added < side_size(&sweep, &targets, cut):
            rank = nth_rank(&sweep, &targets, added)
            w = weight_of(&targets, rank)
            side.weight += w
            side.total += w * targets.y[rank]
            at = rank + 1
            while at <= targets.size:
                partial[at].weight += w
                partial[at].total += w * targets.y[rank]
                at += at & -at
            added += 1
        descend(&side, partial)
        report(&sweep, cut, pinball_loss(&side), targets.y[side.cursor])
    free(partial)
    return 0


cdef inline void descend(RunningQuantile* side, const Sums* partial) noexcept nogil:
    """Put the cursor on the last rank that has less than αW below it."""
    cdef Py_ssize_t at, stride = <Py_ssize_t>1 << highest_bit(side.targets.size)
    cdef double goal = side.aim * side.weight
    side.cursor = 0
    side.weight_below = side.total_below = 0
    while stride:
        at = side.cursor + stride
        if at < side.targets.size and side.weight_below + partial[at].weight < goal:
            side.cursor = at
            side.weight_below += partial[at].weight
            side.total_below += partial[at].total
        stride >>= 1


cdef void sweep_squared(Sweep sweep, Targets targets) noexcept nogil:
    """Report one side's mean, and its squared error minus Σwy², a term that no split changes."""
    cdef Py_ssize_t n, cut, rank, added = 0
    cdef double mean, weight = 0, total = 0
    for n in range(sweep.n_cuts):
        cut = nth_cut(&sweep, n)
        while added < side_size(&sweep, &targets, cut):
            rank = nth_rank(&sweep, &targets, added)
            weight += weight_of(&targets, rank)
            total += weight_of(&targets, rank) * targets.y[rank]
            added += 1
        mean = total / weight
        report(&sweep, cut, -total * mean, mean)


def running_losses(y, weights, double level, bint from_right=False):
    """Give the least pinball loss of every prefix or suffix of y, and the lowest q to attain it.

    Element k is for `y[:k + 1]`, or for `y[k:]` with `from_right`. This exposes the sweep that
    trees use, so that it can be inspected. Where the rows have no weight at all, q is arbitrary.
    """
    if np.ndim(y) != 1 or np.shape(weights) != np.shape(y) or not 0 < level < 1:
        raise ValueError("y and weights must be vectors of one length, and 0 < level < 1.")
    order = np.argsort(y, kind="stable")
    ranks = np.argsort(order).astype(np.uint32)
    values = np.asarray(y, np.float64)[order]
    masses = np.asarray(weights, np.float64)[order]
    cuts = np.arange(len(order), dtype=np.int32) + np.int32(not from_right)
    losses, quantiles = np.zeros((2, len(order)))
    members = np.empty(len(order) // 64 + 1, np.uint64)
    sweep_pinball(
        Sweep(<Entry*>address(ranks), <int32_t*>address(cuts), len(cuts), from_right,
              <double*>address(losses), <double*>address(quantiles)),
        Targets(len(order), <double*>address(values), <double*>address(masses), NULL),
        level, <uint64_t*>address(members),
    )
    return losses, quantiles


include "grow/presort.pxi"  # sort each feature once
include "grow/staircase.pxi"  # a cheap upper bound on the gain, which rules most thresholds out
include "grow/bounds.pxi"  # compute those bounds along a sorted list
include "grow/node.pxi"  # the data of a tree, and of the node being split
include "grow/measure.pxi"  # get a node ready for the search
include "grow/categories.pxi"  # put the categories of a node in order
include "grow/orderings.pxi"  # order a node's rows by one feature
include "grow/candidates.pxi"  # list the features to try, or draw them
include "grow/totals.pxi"  # sum bounds and losses over outputs and levels
include "grow/search.pxi"  # choose the best split of a node
include "grow/partition.pxi"  # divide the sorted lists between the children
include "grow/residuals.pxi"  # choose the best split of rows that are not sorted by y
include "grow/grower.pxi"  # grow whole batches of nodes
include "grow/rounds.pxi"  # what boosting does between trees
