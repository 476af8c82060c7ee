# Compute upper bounds on the gain along a sorted list, in a few instructions per row and without
# branches. `staircase.pxi` defines the bound and the vector v.
#
# From _criterion.pyx: CACHED_ROWS, Entry, NEW_VALUE, RANK, Targets, weight_of
# From staircase.pxi: Staircase

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from vector cimport (
    HAS_EIGHTS,
    Vector,
    by_top_bit,
    lane_max,
    lane_sum,
    lane_sums,
    larger,
    load,
    load_eight,
    lowest_bit,
    magnitude,
    plus,
    prefetch,
    repeat,
    store,
    times,
    top_bits,
)


cdef struct Scan:
    # The cuts from `first` to `last` of one list, to be bounded.
    const Entry* entries
    Py_ssize_t first, last
    bint few_cuts  # whether cuts are so rare that it is faster to skip from one to the next
    bint add  # whether to add to the bounds that other levels and outputs left in `bounds`
    double* bounds  # by cut; meaningful only where a new value starts


cdef struct FourLanes:
    Vector parts[1]

cdef struct EightLanes:
    Vector parts[2]

cdef struct SixteenLanes:
    Vector parts[4]

# The loops are compiled separately for each number of stairs, so that v stays in registers, and
# separately with and without weights.
ctypedef fused Lanes:
    FourLanes
    EightLanes
    SixteenLanes

ctypedef char NoWeight

ctypedef fused Weight:
    double
    NoWeight


cdef inline void move_left(Lanes* v, const Staircase* stairs, const uint8_t* bands,
                           const Weight* w, Entry entry) noexcept nogil:
    cdef const double* move = stairs.moves[bands[entry & RANK]]
    cdef size_t j
    for j in range(sizeof(Lanes) // sizeof(Vector)):
        if Weight is double:
            v.parts[j] = plus(v.parts[j], times(repeat(w[entry & RANK]), load(move + 4 * j)))
        else:
            v.parts[j] = plus(v.parts[j], load(move + 4 * j))


cdef inline void move_all_left(Lanes* v, const Staircase* stairs, const uint8_t* bands,
                               const Weight* w, const Entry* entries,
                               Py_ssize_t count) noexcept nogil:
    cdef Lanes other  # a second sum, so that no addition waits for the one before
    cdef Py_ssize_t i
    cdef size_t j
    if count & 1:
        move_left(v, stairs, bands, w, entries[count - 1])
    if count > 1:
        for j in range(sizeof(Lanes) // sizeof(Vector)):
            other.parts[j] = repeat(0)
        for i in range(0, count - 1, 2):
            move_left(v, stairs, bands, w, entries[i])
            move_left(&other, stairs, bands, w, entries[i + 1])
        for j in range(sizeof(Lanes) // sizeof(Vector)):
            v.parts[j] = plus(v.parts[j], other.parts[j])


cdef inline Vector area_of(const Lanes* v, const Staircase* stairs) noexcept nogil:
    cdef Vector areas[4]
    cdef size_t j
    for j in range(sizeof(Lanes) // sizeof(Vector)):
        areas[j] = larger(magnitude(v.parts[j]), load(&stairs.floor[4 * j]))
    if Lanes is FourLanes:
        return areas[0]
    elif Lanes is EightLanes:
        return plus(areas[0], areas[1])
    else:
        return plus(plus(areas[0], areas[1]), plus(areas[2], areas[3]))


cdef inline Py_ssize_t next_cut(const Entry* entries, Py_ssize_t cut,
                                Py_ssize_t last) noexcept nogil:
    """Find the first cut from this one on where a new value starts, or `last` + 1."""
    cdef unsigned marks
    while HAS_EIGHTS and cut + 7 <= last:
        marks = top_bits(load_eight(entries + cut))
        if marks:
            return cut + lowest_bit(marks)
        cut += 8
    while cut <= last and not entries[cut] & NEW_VALUE:
        cut += 1
    return cut


cdef inline double note_bound(const Scan* scan, Py_ssize_t cut, double bound) noexcept nogil:
    if scan.add:
        bound += scan.bounds[cut]
    scan.bounds[cut] = bound
    return bound


cdef inline double climb(Lanes* _width, Scan scan, const Staircase* stairs,
                         const Weight* w) noexcept nogil:
    cdef Lanes v
    cdef Vector areas[4]
    cdef Vector bounds, peaks = repeat(-INFINITY)
    cdef const uint8_t* bands = stairs.bands
    cdef const Entry* entries = scan.entries
    cdef Py_ssize_t moved = 0, cut = scan.first
    cdef size_t j
    cdef double highest = -INFINITY
    for j in range(sizeof(Lanes) // sizeof(Vector)):
        v.parts[j] = load(&stairs.start[4 * j])
    while scan.few_cuts:
        cut = next_cut(entries, cut, scan.last)
        if cut > scan.last:
            return highest
        move_all_left(&v, stairs, bands, w, entries + moved, cut - moved)
        highest = max(highest,
                      note_bound(&scan, cut, lane_sum(area_of(&v, stairs)) + stairs.offsets[1]))
        moved = cut
        cut += 1
    move_all_left(&v, stairs, bands, w, entries, cut)
    while cut + 3 <= scan.last:
        for j in range(4):
            areas[j] = area_of(&v, stairs)
            move_left(&v, stairs, bands, w, entries[cut + j])
        bounds = plus(lane_sums(areas[0], areas[1], areas[2], areas[3]),
                      by_top_bit(entries + cut, repeat(-INFINITY), repeat(stairs.offsets[1])))
        if scan.add:
            bounds = plus(bounds, load(scan.bounds + cut))
        store(scan.bounds + cut, bounds)
        peaks = larger(peaks, bounds)
        cut += 4
    for cut in range(cut, scan.last + 1):
        highest = max(highest, note_bound(
            &scan, cut, lane_sum(area_of(&v, stairs)) + stairs.offsets[entries[cut] >> 31]))
        move_left(&v, stairs, bands, w, entries[cut])
    return max(highest, lane_max(peaks))


cdef inline double bound_pinball(Scan scan, const Staircase* stairs,
                                 const Weight* w) noexcept nogil:
    """Bound the pinball gain of each cut, and give the highest bound."""
    if stairs.n_stairs == 4:
        return climb(<FourLanes*>NULL, scan, stairs, w)
    if stairs.n_stairs == 8:
        return climb(<EightLanes*>NULL, scan, stairs, w)
    return climb(<SixteenLanes*>NULL, scan, stairs, w)


cdef double bound_by_blocks(Scan scan, const Staircase* stairs, const Weight* w,
                            Py_ssize_t block) noexcept nogil:
    """Give one looser bound for all the cuts, reading v only at the ends of blocks of them.

    A row moves v up by (1 − α) w or down by α w. So in a block of weight W, |v| exceeds the
    larger of its two ends by α (1 − α) W at most.
    """
    cdef SixteenLanes v, peak
    cdef Py_ssize_t j, start, stop = 0
    cdef double weight, highest = -INFINITY
    for j in range(4):
        v.parts[j] = load(&stairs.start[4 * j])
    while stop < scan.last:
        start, stop = stop, min(stop + block, scan.last)
        peak = v
        if scan.last > CACHED_ROWS:
            for j in range(stop, min(stop + block, scan.last)):
                prefetch(stairs.bands + (scan.entries[j] & RANK))
        move_all_left(&v, stairs, stairs.bands, w, scan.entries + start, stop - start)
        if Weight is double:
            weight = weigh(w, scan.entries + start, stop - start)
        else:
            weight = stop - start
        for j in range(4):
            peak.parts[j] = plus(larger(magnitude(peak.parts[j]), magnitude(v.parts[j])),
                                 times(repeat(weight), load(&stairs.sway[4 * j])))
        if stop >= scan.first:
            highest = max(highest, lane_sum(area_of(&peak, stairs)))
    return highest + stairs.offsets[1]


cdef inline double weigh(const double* w, const Entry* entries, Py_ssize_t count) noexcept nogil:
    cdef double even = 0, odd = w[entries[count - 1] & RANK] if count & 1 else 0
    cdef Py_ssize_t i
    for i in range(0, count - 1, 2):
        even += w[entries[i] & RANK]
        odd += w[entries[i + 1] & RANK]
    return even + odd


cdef double[2] UNLESS_NEW_VALUE = [-INFINITY, 0]


cdef inline double bound_squared(Scan scan, Targets targets, double sure_weight) noexcept nogil:
    """Bound each cut's gain in squared error, for y centred on its mean; give the highest.

    `sure_weight` is the node's weight minus the largest possible rounding error, so that the right
    side's weight is never overstated.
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
            highest = max(highest, note_bound(&scan, cut, bound))
        w = weight_of(&targets, entry & RANK)
        weight += w
        total += w * targets.y[entry & RANK]
    return highest
