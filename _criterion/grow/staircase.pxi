# Upper bounds on the gain of every cut, at a few instructions a row and with no branches.
#
# Let u(t) be a set's weight below t, minus α times its whole weight. Splitting a node gains
#
#     ½ ∫ |u_left(t)| + |u_right(t)| − |u_node(t)| dt  =  ∫ max(|v(t)|, h(t)) − h(t) dt,
#
# where v = u_left − u_node / 2 and h = |u_node| / 2. The integrand never rises as t moves away
# from the node's quantile, so reading it at the inner edge of each of 16 stairs bounds the
# integral from above. If y has at most 17 values in the node, the bound is the gain itself.
#
# From _criterion.pyx: Targets

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from vector cimport Vector, lane_sum, load, load_where, plus, repeat, store, times


cdef enum:
    MOST_STAIRS = 16
    SHORT_BAND = 64  # `bands` has this much room to spare


cdef struct Staircase:
    double moves[MOST_STAIRS + 1][MOST_STAIRS]  # what a row of each band adds to v, times widths
    double start[MOST_STAIRS]  # v with no row on the left, times widths
    double floor[MOST_STAIRS]  # h times widths
    double widths[MOST_STAIRS]
    double offset  # −Σ floor, which is added to the sum
    double sway  # α (1 − α): how far v can stray between two cuts, for each unit of weight
    uint8_t* bands  # for each rank, how many edges are at or below it
    Py_ssize_t n_stairs
    Py_ssize_t quantile  # the rank of the node's own quantile
    Py_ssize_t padding[3]  # to whole cache lines


cdef inline Py_ssize_t end_of_tie(const double* y, Py_ssize_t rank, Py_ssize_t step,
                                  Py_ssize_t limit) noexcept nogil:
    """Go up or down (`step` 1 or -1) to the last rank with the same y, in strides that double."""
    cdef Py_ssize_t stride = step
    cdef double value = y[rank]
    while (limit - rank - stride) * step >= 0 and y[rank + stride] == value:
        rank += stride
        stride *= 2
    while stride != step:
        stride //= 2
        if (limit - rank - stride) * step >= 0:
            rank += stride * (y[rank + stride] == value)
    return rank


cdef Py_ssize_t edges_at_every_value(const Targets* targets, int32_t* edges) noexcept nogil:
    """List the ranks where y rises, giving up once they outnumber the stairs."""
    cdef Py_ssize_t rank = 1, count = 0
    while rank < targets.size and count <= MOST_STAIRS:
        if targets.size > 256:
            rank = end_of_tie(targets.y, rank - 1, 1, targets.size - 1) + 1
        edges[count] = rank
        count += rank < targets.size and targets.y[rank] != targets.y[rank - 1]
        rank += 1
    return count


cdef Py_ssize_t edges_around(const Targets* targets, Py_ssize_t quantile,
                             int32_t* edges) noexcept nogil:
    """Spread the edges on both sides of the quantile, closest where a weak split would move it."""
    cdef const double* y = targets.y
    cdef Py_ssize_t size = targets.size, half = MOST_STAIRS // 2, count = 0, k, rank
    cdef double share, evenness = min(1.0, 5 / sqrt(size))
    cdef Py_ssize_t ranks[MOST_STAIRS]
    cdef Py_ssize_t low = quantile, high = quantile + 1
    for k in range(half):
        share = <double>k / half * (evenness + (1 - evenness) * k / half)
        low = min(low, quantile - <Py_ssize_t>(share * quantile))
        if low > 0:
            low = end_of_tie(y, low, -1, 0)
        high = max(high, quantile + 1 + <Py_ssize_t>(share * (size - 1 - quantile)))
        if high < size:
            high = end_of_tie(y, high - 1, 1, size - 1) + 1
        ranks[half - 1 - k] = low
        ranks[half + k] = high
        low -= 1
        high += 1
    for rank in ranks:
        edges[count] = rank
        count += 0 < rank < size
    return count


cdef inline unsigned first_lanes(Py_ssize_t count) noexcept nogil:
    return (1 << min(count, 8)) - 1


cdef inline double sum_of(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Vector sums = repeat(0)
    cdef Py_ssize_t i
    for i in range(0, size, 8):
        sums = plus(sums, load_where(values + i, first_lanes(size - i)))
    return lane_sum(sums)


cdef bint build_staircase(Staircase* stairs, const Targets* targets, double total_weight,
                          double level) noexcept nogil:
    """Build the staircase for a node's targets. Return whether its bound is the exact gain."""
    cdef int32_t edges[MOST_STAIRS + 2]
    cdef double* widths = stairs.widths
    cdef const double* y = targets.y
    cdef Py_ssize_t j, size, rank = 0, count = edges_at_every_value(targets, edges)
    cdef bint exact = count <= MOST_STAIRS
    cdef double weight_below = 0, floor_sum = 0
    if not exact:
        count = edges_around(targets, stairs.quantile, edges)
    edges[count] = targets.size
    stairs.n_stairs = 8 if count <= 8 else 16
    for j in range(0, stairs.n_stairs, 8):
        store(&widths[j], repeat(0))
        store(&stairs.start[j], repeat(0))
        store(&stairs.floor[j], repeat(0))
    for j in range(count + 1):
        size = edges[j] - rank
        if targets.size <= SHORT_BAND:  # one store of fixed size, which the next band overwrites
            memset(stairs.bands + rank, j, SHORT_BAND)
        else:
            memset(stairs.bands + rank, j, size)
        weight_below += size if targets.w == NULL else sum_of(targets.w + rank, size)
        rank += size
        if j == count:
            break
        if rank <= stairs.quantile:
            widths[j] = y[rank] - y[edges[j - 1] if j else 0]
        else:
            widths[j] = y[edges[j + 1] - 1] - y[rank - 1]
        stairs.start[j] = widths[j] * (level * total_weight - weight_below) / 2
        stairs.floor[j] = fabs(stairs.start[j])
        floor_sum += stairs.floor[j]
    stairs.offset = -floor_sum
    stairs.sway = level * (1 - level)
    fill_moves(stairs, widths, count + 1, level)
    return exact


cdef void allow_for_drift(Staircase* stairs, double drift) noexcept nogil:
    """Lower the floors by as much as rounding can move v, in units of weight.

    The bound then needs next to no slack, and is still zero for a cut that clearly gains nothing.
    """
    cdef Py_ssize_t j
    cdef double lowered
    stairs.offset = 0
    for j in range(stairs.n_stairs):
        lowered = stairs.floor[j] - drift * stairs.widths[j]
        stairs.floor[j] = max(lowered, 0.0)
        stairs.offset -= lowered


# The 16 values that start `band` places left of the middle are 1 for each edge that a row in that
# band is below.
cdef double[2 * MOST_STAIRS] IS_UNDER = [0] * 16 + [1] * 16


cdef inline void fill_moves(Staircase* stairs, const double* widths, Py_ssize_t n_bands,
                            double level) noexcept nogil:
    cdef Py_ssize_t band, j
    cdef Vector width, shift = repeat(-level)
    for j in range(0, stairs.n_stairs, 8):
        width = load(&widths[j])
        for band in range(n_bands):
            store(&stairs.moves[band][j],
                  times(width, plus(load(&IS_UNDER[MOST_STAIRS - band + j]), shift)))
