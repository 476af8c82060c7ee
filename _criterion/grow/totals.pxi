# Bounds and exact losses for the cuts of one line, summed over a node's outputs and levels.
#
# From _criterion.pyx: Entry, NEW_VALUE, RANK, Sweep, Targets, sweep_pinball, sweep_squared
# From staircase.pxi: Staircase
# From bounds.pxi: NoWeight, Scan, bound_by_blocks, bound_pinball, bound_squared
# From node.pxi: Line, Node, count_work, has_few_cuts
# From orderings.pxi: first_positive

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset


cdef enum:
    FEWEST_FOR_BLOCKS = 2048  # below this many cuts, a rough bound rules out too little


cdef inline const Entry* in_ranks_of(Node* node, Py_ssize_t output, const Entry* entries,
                                     Py_ssize_t size) noexcept nogil:
    cdef const Entry* ranks = node.outputs[output].ranks
    cdef Py_ssize_t i
    if output == 0:
        return entries
    for i in range(size):
        node.reranked[i] = ranks[entries[i] & RANK] | entries[i] & NEW_VALUE
    return node.reranked


cdef inline double bound_one(const Node* node, const Scan* scan, const Staircase* stairs,
                             const Targets* targets) noexcept nogil:
    if not node.pinball and targets.w == NULL:
        return bound_squared(scan, targets.y, <NoWeight*>NULL, node.sure_weight)
    if not node.pinball:
        return bound_squared(scan, targets.weighted_y, targets.w, node.sure_weight)
    if targets.w == NULL:
        return bound_pinball(scan, stairs, <NoWeight*>NULL)
    return bound_pinball(scan, stairs, targets.w)


cdef inline double bound_cuts(Node* node, const Entry* entries, Py_ssize_t first,
                              Py_ssize_t last, Py_ssize_t feature) except? -1 nogil:
    """Fill `node.bounds`, summed over outputs and levels, and give the highest."""
    cdef Scan scan = Scan(entries, first, last, has_few_cuts(node, feature), False, node.bounds)
    cdef const Staircase* stairs = node.stairs
    cdef Targets* targets
    cdef Py_ssize_t output, _
    cdef double highest = 0
    for output in range(node.sample.n_outputs):
        targets = &node.outputs[output].targets
        scan.entries = in_ranks_of(node, output, entries, last + 1)
        for _ in range(node.rules.n_levels if node.pinball else 1):
            highest = bound_one(node, &scan, stairs, targets)
            scan.add = True
            stairs += 1
            count_work(node, last)
    return highest


cdef inline bint suits_blocks(const Node* node, const Line* line,
                              Py_ssize_t feature) noexcept nogil:
    return (node.all_stairs and line.last - line.first > FEWEST_FOR_BLOCKS
            and not (node.bounds_are_gains or has_few_cuts(node, feature)))


cdef double bound_roughly(Node* node, const Line* line) except? -1 nogil:
    """Give one bound for all of a line's cuts, more cheaply and loosely than `bound_cuts`."""
    cdef Scan scan = Scan(line.entries, line.first, line.last, False, False, NULL)
    cdef const Staircase* stairs = node.stairs
    cdef Py_ssize_t output, _, block = 2 * <Py_ssize_t>(sqrt(node.size) / 4)
    cdef double highest = 0
    for output in range(node.sample.n_outputs):
        scan.entries = in_ranks_of(node, output, line.entries, line.last)
        for _ in range(node.rules.n_levels):
            if node.sample.w == NULL:
                highest += bound_by_blocks(&scan, stairs, <NoWeight*>NULL, block)
            else:
                highest += bound_by_blocks(&scan, stairs, node.outputs[output].targets.w, block)
            stairs += 1
            count_work(node, line.last)
    return highest


cdef double bound_sparse(Node* node, Py_ssize_t feature) except? -1 nogil:
    """Bound a sparse feature without visiting its zeros, by scanning inward from both ends."""
    cdef const Entry* stored = node.sample.stored
    cdef Py_ssize_t start = node.runs[2 * feature], stop = node.runs[2 * feature + 1]
    cdef Py_ssize_t i, middle = first_positive(node, feature), least = node.rules.min_leaf
    cdef Entry* entries = node.arranged
    cdef double highest = -INFINITY
    if middle - start >= least:
        memcpy(entries, stored + start, (middle - start) * sizeof(Entry))
        entries[middle - start] = NEW_VALUE
        highest = bound_cuts(node, entries, least, min(middle - start, node.size - least), feature)
    if stop - middle >= least:
        entries[0] = stored[stop - 1]
        for i in range(1, stop - middle):
            entries[i] = stored[stop - 1 - i] & RANK | stored[stop - i] & NEW_VALUE
        entries[stop - middle] = NEW_VALUE
        highest = max(highest, bound_cuts(node, entries, least,
                                          min(stop - middle, node.size - least), feature))
    return highest


cdef int sweep_sides(Node* node, const Entry* entries, const int32_t* cuts, Py_ssize_t count,
                     bint with_centres) except -1 nogil:
    """Fill `node.losses`, and optionally `node.centres`, with all left sides and then all right."""
    cdef Sweep sweep = Sweep(entries, cuts, count, False, NULL, NULL)
    cdef Targets targets
    cdef Py_ssize_t output, side, level
    memset(node.losses, 0, 2 * count * sizeof(double))
    if with_centres:
        memset(node.centres, 0, 2 * count * sizeof(double))
    for output in range(node.sample.n_outputs):
        targets = node.outputs[output].targets
        sweep.entries = in_ranks_of(node, output, entries, node.size)
        for side in range(2):
            sweep.from_right = side
            sweep.losses = node.losses + side * count
            sweep.centres = node.centres + side * count if with_centres else NULL
            if not node.pinball:
                sweep_squared(sweep, targets)
                continue
            for level in range(node.rules.n_levels):
                sweep_pinball(sweep, targets, node.rules.levels[level], node.members)
                count_work(node, node.size)
    return 0
