# Upper bounds on the gain of every cut, at a few instructions a row and with no branches.
#
# Let u(t) be a set's weight below t, less α times its whole weight. Splitting a node gains
#
#     ½ ∫ |u_left(t)| + |u_right(t)| − |u_node(t)| dt  =  ∫ max(|v(t)|, h(t)) − h(t) dt,
#
# where v = u_left − u_node / 2 and h = |u_node| / 2. The integrand never rises as t moves away
# from the node's quantile, so reading it at the inner edge of each of 16 stairs bounds the
# integral from above. If y has at most 17 values in the node, the bound is the gain itself.

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, uint8_t

from vector cimport Vector, lane_sum, larger, load, magnitude, plus, repeat, store, times


cdef enum:
    MOST_STAIRS = 16


cdef struct Staircase:
    double moves[MOST_STAIRS + 1][MOST_STAIRS]  # what a row of each band adds to v, times widths
    double start[MOST_STAIRS]  # v with no row on the left, times widths
    double floor[MOST_STAIRS]  # h times widths
    double offsets[2]  # added to the sum: -inf where no new value starts, else −Σ floor
    double sway[MOST_STAIRS]  # how far v can stray between two cuts, for each unit of weight
    uint8_t* bands  # for each rank, how many edges are at or below it
    Py_ssize_t n_stairs


cdef struct Scan:
    # The cuts from `first` to `last` of one list, to be bounded.
    const Entry* entries
    Py_ssize_t first, last
    bint few_cuts  # so few that it pays to branch around the rest
    bint add  # to what other levels and outputs left in `bounds`
    double* bounds  # by cut; meaningful only where a new value starts


cdef Py_ssize_t edges_at_every_value(const Targets* targets, int32_t* edges) noexcept nogil:
    """List the ranks where y rises, giving up once they outnumber the stairs."""
    cdef Py_ssize_t rank, count = 0
    for rank in range(1, targets.size):
        edges[count] = rank
        count += targets.y[rank] != targets.y[rank - 1]
        if count > MOST_STAIRS:
            break
    return count


cdef Py_ssize_t edges_around(const Targets* targets, Py_ssize_t quantile,
                             int32_t* edges) noexcept nogil:
    """Spread the edges on both sides of the quantile, closest where a weak split would move it."""
    cdef const double* y = targets.y
    cdef Py_ssize_t size = targets.size, half = MOST_STAIRS // 2, count = 0, k, rank
    cdef double share, evenness = min(1.0, 8 / sqrt(size))
    cdef Py_ssize_t ranks[MOST_STAIRS]
    cdef Py_ssize_t low = quantile, high = quantile + 1
    for k in range(half):
        share = <double>k / half * (evenness + (1 - evenness) * k / half)
        low = min(low, quantile - <Py_ssize_t>(share * quantile))
        while low > 0 and y[low] == y[low - 1]:
            low -= 1
        high = max(high, quantile + 1 + <Py_ssize_t>(share * (size - 1 - quantile)))
        while high < size and y[high] == y[high - 1]:
            high += 1
        ranks[half - 1 - k] = low
        ranks[half + k] = high
        low -= 1
        high += 1
    for rank in ranks:
        edges[count] = rank
        count += 0 < rank < size
    return count


cdef bint build_staircase(Staircase* stairs, const Targets* targets, double total_weight,
                          double level, Py_ssize_t quantile) noexcept nogil:
    """Lay stairs over a node's targets. Say whether their bound is exact."""
    cdef int32_t edges[MOST_STAIRS + 2]
    cdef double widths[MOST_STAIRS]
    cdef const double* y = targets.y
    cdef Py_ssize_t j, rank = 0, count = edges_at_every_value(targets, edges)
    cdef bint exact = count <= MOST_STAIRS
    cdef double weight_below = 0, floor_sum = 0
    if not exact:
        count = edges_around(targets, quantile, edges)
    edges[count] = targets.size
    stairs.n_stairs = 4 if count <= 4 else 8 if count <= 8 else 16
    for j in range(0, stairs.n_stairs, 4):
        store(&widths[j], repeat(0))
        store(&stairs.start[j], repeat(0))
        store(&stairs.floor[j], repeat(0))
    for j in range(count + 1):
        while rank < edges[j]:
            stairs.bands[rank] = j
            weight_below += weight_of(targets, rank)
            rank += 1
        if j == count:
            break
        if rank <= quantile:
            widths[j] = y[rank] - y[edges[j - 1] if j else 0]
        else:
            widths[j] = y[edges[j + 1] - 1] - y[rank - 1]
        stairs.start[j] = widths[j] * (level * total_weight - weight_below) / 2
        stairs.floor[j] = fabs(stairs.start[j])
        floor_sum += stairs.floor[j]
    stairs.offsets[0] = -INFINITY
    stairs.offsets[1] = -floor_sum
    fill_moves(stairs, widths, count + 1, level)
    return exact


# A window onto this, starting `band` places left of the middle, says which edges a row is under.
cdef double[2 * MOST_STAIRS] IS_UNDER = [0] * 16 + [1] * 16


cdef inline void fill_moves(Staircase* stairs, const double* widths, Py_ssize_t n_bands,
                            double level) noexcept nogil:
    cdef Py_ssize_t band, j
    cdef Vector width, shift = repeat(-level)
    for j in range(0, stairs.n_stairs, 4):
        width = load(&widths[j])
        store(&stairs.sway[j], times(width, repeat(level * (1 - level))))
        for band in range(n_bands):
            store(&stairs.moves[band][j],
                  times(width, plus(load(&IS_UNDER[MOST_STAIRS - band + j]), shift)))


cdef struct FourLanes:
    Vector parts[1]

cdef struct EightLanes:
    Vector parts[2]

cdef struct SixteenLanes:
    Vector parts[4]

# One loop, compiled for each width so that v stays in registers.
ctypedef fused Lanes:
    FourLanes
    EightLanes
    SixteenLanes


cdef inline void move_left(Lanes* v, const Staircase* stairs, const uint8_t* bands,
                           const double* w, Entry entry) noexcept nogil:
    cdef const double* move = stairs.moves[bands[entry & RANK]]
    cdef size_t j
    if w == NULL:
        for j in range(sizeof(Lanes) // sizeof(Vector)):
            v.parts[j] = plus(v.parts[j], load(move + 4 * j))
    else:
        for j in range(sizeof(Lanes) // sizeof(Vector)):
            v.parts[j] = plus(v.parts[j], times(repeat(w[entry & RANK]), load(move + 4 * j)))


cdef inline double climb(Lanes* _width, Scan scan, const Staircase* stairs,
                         const double* w) noexcept nogil:
    cdef Lanes v, floor
    cdef Vector area
    cdef const uint8_t* bands = stairs.bands
    cdef Py_ssize_t cut
    cdef size_t j
    cdef Entry entry
    cdef double bound, highest = -INFINITY
    for j in range(sizeof(Lanes) // sizeof(Vector)):
        v.parts[j] = load(&stairs.start[4 * j])
        floor.parts[j] = load(&stairs.floor[4 * j])
    for cut in range(scan.first):
        move_left(&v, stairs, bands, w, scan.entries[cut])
    for cut in range(scan.first, scan.last + 1):
        entry = scan.entries[cut]
        if not scan.few_cuts or entry & NEW_VALUE:
            area = larger(magnitude(v.parts[0]), floor.parts[0])
            for j in range(1, sizeof(Lanes) // sizeof(Vector)):
                area = plus(area, larger(magnitude(v.parts[j]), floor.parts[j]))
            bound = lane_sum(area) + stairs.offsets[entry >> 31]
            if scan.add:
                bound += scan.bounds[cut]
            scan.bounds[cut] = bound
            highest = max(highest, bound)
        move_left(&v, stairs, bands, w, entry)
    return highest


cdef double bound_by_blocks(Scan scan, const Staircase* stairs, const double* w,
                            Py_ssize_t block) noexcept nogil:
    """Give a looser bound on all the cuts, reading v only at the ends of blocks of them.

    A row moves v up by (1 − α) w or down by α w. So in a block of weight W, |v| exceeds the
    larger of its two ends by α (1 − α) W at most.
    """
    cdef SixteenLanes v, other, before
    cdef Vector area, peak
    cdef const uint8_t* bands = stairs.bands
    cdef const Entry* entries = scan.entries
    cdef Py_ssize_t j, cut, start, stop = 0
    cdef double weight, highest = -INFINITY
    for j in range(4):
        v.parts[j] = load(&stairs.start[4 * j])
    while stop < scan.last:
        start, stop = stop, min(stop + block, scan.last)
        weight = stop - start if w == NULL else 0
        for j in range(4):
            before.parts[j], other.parts[j] = magnitude(v.parts[j]), repeat(0)
        # Two sums, so that no addition waits for the one before.
        for cut in range(start, stop - 1, 2):
            move_left(&v, stairs, bands, w, entries[cut])
            move_left(&other, stairs, bands, w, entries[cut + 1])
            if w != NULL:
                weight += w[entries[cut] & RANK] + w[entries[cut + 1] & RANK]
        if (stop - start) % 2:
            move_left(&v, stairs, bands, w, entries[stop - 1])
            weight += 0 if w == NULL else w[entries[stop - 1] & RANK]
        area = repeat(0)
        for j in range(4):
            v.parts[j] = plus(v.parts[j], other.parts[j])
            peak = plus(larger(before.parts[j], magnitude(v.parts[j])),
                        times(repeat(weight), load(&stairs.sway[4 * j])))
            area = plus(area, larger(peak, load(&stairs.floor[4 * j])))
        if stop >= scan.first:
            highest = max(highest, lane_sum(area))
    return highest + stairs.offsets[1]


cdef inline double bound_pinball(Scan scan, const Staircase* stairs,
                                 const double* w) noexcept nogil:
    """Bound the pinball gain of each cut, and give the highest bound."""
    if stairs.n_stairs == 4:
        return climb(<FourLanes*>NULL, scan, stairs, w)
    if stairs.n_stairs == 8:
        return climb(<EightLanes*>NULL, scan, stairs, w)
    return climb(<SixteenLanes*>NULL, scan, stairs, w)


cdef double[2] UNLESS_NEW_VALUE = [-INFINITY, 0]


cdef inline double bound_squared(Scan scan, Targets targets, double sure_weight) noexcept nogil:
    """Bound each cut's gain in squared error, for y centred on its mean; give the highest.

    `sure_weight` is the node's weight less any rounding error, so that the right side's weight
    is never overstated.
    """
    cdef Py_ssize_t cut
    cdef Entry entry
    cdef double w, right, bound, weight = 0, total = 0, highest = -INFINITY
    cdef double per_weight = 1 / sure_weight
    for cut in range(scan.last + 1):
        entry = scan.entries[cut]
        if cut >= scan.first and (not scan.few_cuts or entry & NEW_VALUE):
            right = sure_weight - weight
            bound = total * (total / (weight * (right * per_weight))) if right > 0 else 1e300
            bound = min(1e300, bound) + UNLESS_NEW_VALUE[entry >> 31]
            if scan.add:
                bound += scan.bounds[cut]
            scan.bounds[cut] = bound
            highest = max(highest, bound)
        w = weight_of(&targets, entry & RANK)
        weight += w
        total += w * targets.y[entry & RANK]
    return highest
