# Compute upper bounds on the gain along a sorted list, in a few instructions per row and without
# branches. `staircase.pxi` defines the bound and the vector v.
#
# From _criterion.pyx: CACHED_ROWS, Entry, NEW_VALUE, RANK
# From staircase.pxi: Staircase

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from vector cimport (
    HAS_EIGHTS,
    Vector,
    by_top_bit,
    copy_padded,
    gather,
    lane_max,
    lane_sum,
    lane_sums,
    larger,
    load,
    load_eight,
    lowest_bit,
    magnitude,
    magnitude_over,
    minus,
    over,
    plus,
    prefetch,
    repeat,
    repeat_last,
    running_sums,
    smaller,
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


cdef struct EightLanes:
    Vector parts[1]

cdef struct SixteenLanes:
    Vector parts[2]

# The loops are compiled separately for each number of stairs, so that v stays in registers, and
# separately with and without weights.
ctypedef fused Lanes:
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
            v.parts[j] = plus(v.parts[j], times(repeat(w[entry & RANK]), load(move + 8 * j)))
        else:
            v.parts[j] = plus(v.parts[j], load(move + 8 * j))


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
    cdef Vector area = magnitude_over(v.parts[0], load(&stairs.floor[0]))
    if Lanes is SixteenLanes:
        area = plus(area, magnitude_over(v.parts[1], load(&stairs.floor[8])))
    return area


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


cdef inline const Entry* next_eight(const Scan* scan, Py_ssize_t cut, Entry* spare) noexcept nogil:
    """Point at eight entries from a cut on. Those past the last cut start no new value."""
    if cut + 7 <= scan.last:
        return scan.entries + cut
    copy_padded(spare, scan.entries + cut, scan.last + 1 - cut)
    return spare


cdef inline Vector note_bounds(const Scan* scan, Py_ssize_t cut, Vector bounds) noexcept nogil:
    if scan.add:
        bounds = plus(bounds, load(scan.bounds + cut))
    store(scan.bounds + cut, bounds)
    return bounds


cdef double[2] UNLESS_NEW_VALUE = [-INFINITY, 0]


cdef inline double climb(Lanes* _width, const Scan* scan, const Staircase* stairs,
                         const Weight* w) noexcept nogil:
    cdef Lanes v
    cdef Vector areas[8]
    cdef const Entry* eight
    cdef Vector bounds, peaks = repeat(-INFINITY)
    cdef const uint8_t* bands = stairs.bands
    cdef const Entry* entries = scan.entries
    cdef Py_ssize_t moved = 0, cut = scan.first
    cdef size_t j
    cdef double highest = -INFINITY
    for j in range(sizeof(Lanes) // sizeof(Vector)):
        v.parts[j] = load(&stairs.start[8 * j])
    while scan.few_cuts:
        cut = next_cut(entries, cut, scan.last)
        if cut > scan.last:
            return highest
        move_all_left(&v, stairs, bands, w, entries + moved, cut - moved)
        highest = max(highest,
                      note_bound(scan, cut, lane_sum(area_of(&v, stairs)) + stairs.offset))
        moved = cut
        cut += 1
    move_all_left(&v, stairs, bands, w, entries, cut)
    while cut + 7 <= scan.last:
        eight = entries + cut
        for j in range(8):
            areas[j] = area_of(&v, stairs)
            move_left(&v, stairs, bands, w, eight[j])
        bounds = by_top_bit(eight, repeat(-INFINITY), plus(lane_sums(areas), repeat(stairs.offset)))
        peaks = larger(peaks, note_bounds(scan, cut, bounds))
        cut += 8
    if cut > scan.first:
        highest = lane_max(peaks)
    for cut in range(cut, scan.last + 1):
        highest = max(highest, note_bound(scan, cut, lane_sum(area_of(&v, stairs)) + (
            stairs.offset + UNLESS_NEW_VALUE[entries[cut] >> 31])))
        move_left(&v, stairs, bands, w, entries[cut])
    return highest


cdef inline double bound_pinball(const Scan* scan, const Staircase* stairs,
                                 const Weight* w) noexcept nogil:
    """Bound the pinball gain of each cut, and give the highest bound."""
    if stairs.n_stairs == 8:
        return climb(<EightLanes*>NULL, scan, stairs, w)
    return climb(<SixteenLanes*>NULL, scan, stairs, w)


cdef double bound_by_blocks(const Scan* scan, const Staircase* stairs, const Weight* w,
                            Py_ssize_t block) noexcept nogil:
    """Give one looser bound for all the cuts, reading v only at the ends of blocks of them.

    A row moves v up by (1 − α) w or down by α w. So in a block of weight W, |v| exceeds the
    larger of its two ends by α (1 − α) W at most.
    """
    cdef SixteenLanes v, peak
    cdef Py_ssize_t j, start, stop = 0
    cdef double weight, highest = -INFINITY
    for j in range(2):
        v.parts[j] = load(&stairs.start[8 * j])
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
        for j in range(2):
            peak.parts[j] = plus(larger(magnitude(peak.parts[j]), magnitude(v.parts[j])),
                                 times(repeat(weight * stairs.sway), load(&stairs.widths[8 * j])))
        if stop >= scan.first:
            highest = max(highest, lane_sum(area_of(&peak, stairs)))
    return highest + stairs.offset


cdef inline double weigh(const double* w, const Entry* entries, Py_ssize_t count) noexcept nogil:
    cdef double even = 0, odd = w[entries[count - 1] & RANK] if count & 1 else 0
    cdef Py_ssize_t i
    for i in range(0, count - 1, 2):
        even += w[entries[i] & RANK]
        odd += w[entries[i + 1] & RANK]
    return even + odd


cdef double[8] PLACES_OF_LANES = [0, 1, 2, 3, 4, 5, 6, 7]


cdef inline double bound_squared(const Scan* scan, const double* weighted_y, const Weight* w,
                                 double sure_weight) noexcept nogil:
    """Bound each cut's gain in squared error, for y centred on its mean; give the highest.

    `sure_weight` is the node's weight minus the largest possible rounding error, so that the right
    side's weight is never overstated.
    """
    cdef Py_ssize_t cut = scan.first
    cdef Entry spare[8]
    cdef Entry spare_before[8]
    cdef const Entry* before
    cdef Scan moved = scan[0]  # the row that has just moved left at each cut
    cdef Vector weight, right, bounds, peaks = repeat(-INFINITY)
    cdef Vector total = repeat(weigh(weighted_y, scan.entries, cut - 1))
    cdef double per_weight = 1 / sure_weight
    if Weight is double:
        weight = repeat(weigh(w, scan.entries, cut - 1))
    moved.entries -= 1
    while cut <= scan.last:
        before = next_eight(&moved, cut, spare_before)
        total = plus(repeat_last(total), running_sums(gather(weighted_y, before)))
        if Weight is double:
            weight = plus(repeat_last(weight), running_sums(gather(w, before)))
        else:
            weight = plus(repeat(cut), load(PLACES_OF_LANES))
        right = times(larger(minus(repeat(sure_weight), weight), repeat(0)), repeat(per_weight))
        bounds = smaller(times(total, over(total, times(weight, right))), repeat(1e300))
        bounds = by_top_bit(next_eight(scan, cut, spare), repeat(-INFINITY), bounds)
        peaks = larger(peaks, note_bounds(scan, cut, bounds))
        cut += 8
    return lane_max(peaks)
