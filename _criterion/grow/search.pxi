# Choose the best split of a node: bound every cut of every ordering, then sweep for the exact
# loss of only those cuts whose bound reaches the best found so far.
#
# From _criterion.pyx: Entry
# From staircase.pxi: first_lanes
# From bounds.pxi: Scan, next_cut
# From node.pxi: CONSTANT, Feature, Line, Node, Ordering, has_few_cuts, list_of
# From measure.pxi: measure_squared, prepare_bounds, typical_error
# From orderings.pxi: has_cut, line_up
# From candidates.pxi: cast_lots, draw_candidate, list_candidates
# From totals.pxi: bound_cuts, bound_one, bound_roughly, bound_sparse, suits_blocks, sweep_sides

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from vector cimport Vector, at_least, load, lowest_bit, repeat


cdef enum:
    BLOCK = 32  # cuts between checkpoints
    SMALL = 256  # rows
    UNKNOWN_CUT = -1  # in a small node, the cut is only located for the feature that wins


cdef struct Split:
    double score  # the gain minus the ordering's charge
    double gain
    Py_ssize_t place  # the ordering's index among the contenders; ties go to the first
    Py_ssize_t cut  # 0 while no split is good enough


cdef struct Search:
    Split best
    double min_gain
    Py_ssize_t n_contenders
    Py_ssize_t favourite  # the contender with the highest bound, or -1
    bint kept_bounds  # whether the favourite's bounds are in `best_bounds`
    bint is_small  # whether plain features take the quicker way of `bound_plain`


cdef inline void offer(const Node* node, Search* search, const Line* line, Py_ssize_t place,
                       Py_ssize_t cut, double gain) noexcept nogil:
    cdef Split* best = &search.best
    cdef double score = gain - line.charge
    cdef bint is_earlier = place < best.place or (place == best.place and cut < best.cut)
    if score <= best.score + (-node.tolerance if is_earlier else node.tolerance):
        return
    if search.min_gain == 0 or gain + node.tolerance >= search.min_gain:
        best[0] = Split(max(score, best.score), gain, place, cut)


cdef inline double gain_needed(const Node* node, const Search* search,
                               const Line* line) noexcept nogil:
    """Give the gain, or bound, below which a cut of this line can be passed over."""
    # A cut that only ties with the best split may still win, but there must be one to tie with.
    cdef double margin = -node.tolerance if search.best.cut else node.tolerance / 2
    return max(search.best.score + line.charge + margin, search.min_gain - node.tolerance)


cdef int try_cuts(Node* node, Search* search, const Line* line, Py_ssize_t place,
                  const int32_t* cuts, Py_ssize_t count) except -1 nogil:
    cdef int direction = node.sample.features[node.contenders[place].feature].direction
    cdef double whole = node.loss if node.pinball else 0
    cdef Py_ssize_t i
    cdef double blur = 0  # centres closer than this may differ by rounding alone
    if direction:
        blur = 1e-9 * typical_error(node)
    sweep_sides(node, line.entries, cuts, count, direction != 0)
    for i in range(count):
        if direction == 0 or direction * (node.centres[count + i] - node.centres[i]) >= -blur:
            offer(node, search, line, place, cuts[i],
                  whole - node.losses[i] - node.losses[count + i])
    return 0


cdef Py_ssize_t drop_hopeless_blocks(Node* node, Search* search, const Line* line,
                                     Py_ssize_t place, Py_ssize_t count) except -1 nogil:
    """Try one cut in every BLOCK, and keep only the blocks between them that could still win.

    A side's loss can only grow with more rows. Within a block, the left side's loss is therefore at
    least its value at the start, and the right side's at least its value at the end.
    """
    cdef int32_t* checkpoints = <int32_t*>node.routes
    cdef Py_ssize_t block, i, kept = 0, n_blocks = (count - 2) // BLOCK + 1
    for block in range(n_blocks + 1):
        checkpoints[block] = node.cuts[min(block * BLOCK, count - 1)]
    try_cuts(node, search, line, place, checkpoints, n_blocks + 1)
    cdef const double* right_losses = node.losses + n_blocks + 1
    cdef double most_loss = node.loss - gain_needed(node, search, line) + node.tolerance
    for block in range(n_blocks):
        if node.losses[block] + right_losses[block + 1] <= most_loss:
            for i in range(block * BLOCK, min((block + 1) * BLOCK, count)):
                node.cuts[kept] = node.cuts[i]
                kept += 1
    return kept


cdef int try_bounded_between(Node* node, Search* search, const Line* line, Py_ssize_t place,
                             const double* bounds, double low, double high) except -1 nogil:
    cdef Py_ssize_t cut, count = 0
    cdef const Entry* entries = line.entries
    cdef int32_t* cuts = node.cuts
    cdef Vector eight
    cdef unsigned mask
    low = max(low, -DBL_MAX)
    if has_few_cuts(node, node.contenders[place].feature):
        cut = next_cut(entries, line.first, line.last)
        while cut <= line.last:
            cuts[count] = cut
            count += (bounds[cut] >= low) & (bounds[cut] < high)
            cut = next_cut(entries, cut + 1, line.last)
    else:  # `low` is finite, and the bound is -inf where no new value starts
        for cut in range(line.first, line.last + 1, 8):
            eight = load(bounds + cut)
            mask = at_least(eight, repeat(low)) & ~at_least(eight, repeat(high))
            mask &= first_lanes(line.last + 1 - cut)
            while mask:
                cuts[count] = cut + lowest_bit(mask)
                count += 1
                mask &= mask - 1
    if node.pinball and count > max(16 * BLOCK, node.size // 4):
        count = drop_hopeless_blocks(node, search, line, place, count)
    if count:
        try_cuts(node, search, line, place, cuts, count)
    return 0


cdef inline bint is_plain(const Feature* feature) noexcept nogil:
    return not (feature.has_missing | feature.is_category | feature.direction)


cdef inline double* plain_bounds(const Node* node, Py_ssize_t feature) noexcept nogil:
    """A small node keeps the bounds of all its plain features. The first slot has the highest."""
    return node.plain_bounds + feature * (node.size + 8)


cdef int examine(Node* node, Search* search, Py_ssize_t place) except -1 nogil:
    """Find the exact gain of each cut of a contender that might be the best."""
    cdef Ordering ordering = node.contenders[place]
    cdef const double* bounds = node.best_bounds
    cdef double highest, promising = INFINITY
    cdef Line line
    if not line_up(node, ordering, &line):
        return 0
    highest = ordering.bound + line.charge
    if highest < gain_needed(node, search, &line) - node.slack:
        return 0
    if search.is_small and is_plain(&node.sample.features[ordering.feature]):
        bounds = plain_bounds(node, ordering.feature)
    elif not (place == search.favourite and search.kept_bounds):
        highest = bound_cuts(node, line.entries, line.first, line.last, ordering.feature)
        bounds = node.bounds
    if place == search.favourite and highest > 0:
        # There is no gain to beat yet, so try the cuts with the highest bounds first. Their gain
        # rules out most of the other cuts.
        promising = max(highest * (0.7 if node.pinball else 0.999),
                        gain_needed(node, search, &line) - node.slack)
        try_bounded_between(node, search, &line, place, bounds, promising, INFINITY)
    cdef double needed = gain_needed(node, search, &line) - node.slack
    if needed < promising and needed <= highest:
        try_bounded_between(node, search, &line, place, bounds, needed, promising)
    return 0


cdef int examine_contenders(Node* node, Search* search) except -1 nogil:
    cdef Py_ssize_t place
    cdef double reach
    examine(node, search, search.favourite)
    for place in range(search.n_contenders):
        reach = node.contenders[place].bound + node.slack + (
            node.tolerance if place < search.best.place else -node.tolerance)
        if place != search.favourite and reach > search.best.score:
            examine(node, search, place)
    return 0


cdef inline void enter(Node* node, Search* search, Py_ssize_t place,
                       bint has_bounds) noexcept nogil:
    """Make the ordering that was just bounded the favourite, if its bound is the highest."""
    if (search.favourite < 0
            or node.contenders[place].bound > node.contenders[search.favourite].bound):
        search.favourite = place
        search.kept_bounds = has_bounds
        node.bounds, node.best_bounds = node.best_bounds, node.bounds


cdef inline Py_ssize_t first_best_cut(const Node* node, const Entry* entries, const double* bounds,
                                      Py_ssize_t cut, double highest) noexcept nogil:
    while not (entries[cut] >> 31 & (bounds[cut] >= highest - node.tolerance)):
        cut += 1
    return cut


cdef void bound_plain(Node* node, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Bound the plain ones among some features of a small node.

    No branch waits for a result here, so the processor works on several features at once.
    """
    cdef Py_ssize_t feature, least = node.rules.min_leaf
    cdef Scan scan = Scan(NULL, least, node.size - least, False, False, NULL)
    for feature in range(start, stop):
        scan.entries, scan.bounds = list_of(node, feature), plain_bounds(node, feature)
        scan.bounds[0] = -INFINITY
        if is_plain(&node.sample.features[feature]) and scan.entries[0] != CONSTANT:
            scan.bounds[0] = bound_one(node, &scan, node.stairs, &node.outputs[0].targets)


cdef inline bint screen_plain(Node* node, Search* search, Py_ssize_t feature) noexcept nogil:
    """A faster `screen` for a feature that `bound_plain` has bounded."""
    cdef Entry* entries = list_of(node, feature)
    cdef Py_ssize_t place = search.n_contenders, least = node.rules.min_leaf
    cdef double highest = plain_bounds(node, feature)[0]
    if highest == -INFINITY:
        if least == 1 or entries[0] == CONSTANT or not has_cut(entries, 1, node.size - 1):
            entries[0] = CONSTANT
        return False
    node.contenders[place] = Ordering(feature, 0, highest)
    search.n_contenders += 1
    if not node.bounds_are_gains:
        enter(node, search, place, False)
    elif highest > search.best.score + node.tolerance and (
            highest + node.tolerance >= search.min_gain or search.min_gain == 0):
        search.best = Split(highest, highest, place, UNKNOWN_CUT)
    return True


cdef int screen(Node* node, Search* search, Py_ssize_t feature) except -1 nogil:
    """Bound each ordering of a feature. Return whether it counts towards `max_features`."""
    cdef const Feature* facts = &node.sample.features[feature]
    cdef Ordering ordering = Ordering(feature, 0, -INFINITY)
    cdef double highest
    cdef bint rough, tried = False
    cdef Line line
    # `bound_sparse` skips the zeros, so it does not know the weights of the two sides. With
    # `min_leaf_weight`, those decide whether a drawn feature counts towards `max_features`.
    if node.sample.stored != NULL and not (
            node.rules.random_thresholds or facts.has_missing
            or node.rules.shuffle and node.rules.min_leaf_weight > 0):
        ordering.bound = bound_sparse(node, feature)
        node.contenders[search.n_contenders] = ordering
        enter(node, search, search.n_contenders, False)
        search.n_contenders += 1
        return ordering.bound > -INFINITY
    line.n_variants = 1
    while ordering.variant < line.n_variants:
        if line_up(node, ordering, &line):
            rough = suits_blocks(node, &line, feature) and line.charge == 0
            if rough:
                highest = bound_roughly(node, &line)
            else:
                highest = bound_cuts(node, line.entries, line.first, line.last, feature)
            tried |= line.charge == 0 or highest > line.charge
            ordering.bound = highest - line.charge
            node.contenders[search.n_contenders] = ordering
            if not node.bounds_are_gains or facts.direction:
                enter(node, search, search.n_contenders, not rough)
            elif highest - line.charge > search.best.score + node.tolerance:
                offer(node, search, &line, search.n_contenders,
                      first_best_cut(node, line.entries, node.bounds, line.first, highest), highest)
            search.n_contenders += 1
        ordering.variant += 1
    return tried


cdef int search_node(Node* node, double min_score, double min_gain, Split* best) except -1 nogil:
    """Find the best split under the loss last measured. Say whether there is one."""
    cdef Py_ssize_t i, drawn, feature, n_tried = 0, count = list_candidates(node)
    cdef bint is_small = (
        node.size <= SMALL and node.sample.stored == NULL and not node.rules.random_thresholds
        and node.sample.n_outputs * node.rules.n_levels == 1 and node.rules.min_leaf_weight == 0)
    cdef Search search = Search(Split(min_score, 0, -1, 0), min_gain, 0, -1, False, is_small)
    # Any split of two rows is perfect, so the first feature that varies ends the search.
    cdef bint tries_all = node.rules.max_features >= count and node.size > 2
    prepare_bounds(node)
    if is_small and tries_all:
        bound_plain(node, 0, count)
    if node.rules.shuffle:
        cast_lots(node, count)
    for i in range(count):
        drawn = draw_candidate(node, count) if node.rules.shuffle else i
        feature = node.candidates[drawn]
        if is_small and is_plain(&node.sample.features[feature]):
            if not tries_all:
                bound_plain(node, feature, feature + 1)
            n_tried += screen_plain(node, &search, feature)
        else:
            n_tried += screen(node, &search, feature)
        if n_tried == node.rules.max_features or search.best.score >= node.loss - node.tolerance:
            break
    if search.best.cut == UNKNOWN_CUT:
        feature = node.contenders[search.best.place].feature
        search.best.cut = first_best_cut(node, list_of(node, feature), plain_bounds(node, feature),
                                         node.rules.min_leaf, search.best.gain)
    if search.favourite >= 0:
        examine_contenders(node, &search)
    best[0] = search.best
    return best.cut > 0


cdef int find_split(Node* node, Split* best) except -1 nogil:
    cdef double min_gain = node.rules.min_gain / node.unit if node.rules.min_gain > 0 else 0
    if min_gain > node.loss + node.tolerance:
        return False
    if min_gain > 0:
        return search_node(node, 0, min_gain, best)
    if node.pinball:
        if search_node(node, 0, 0, best):
            return True
        # No split lowers the pinball loss. Taking the first of the tied splits would grow long
        # chains, so choose by the squared error instead.
        measure_squared(node)
    # A split that gains nothing is allowed, because it may lead to one that does gain. A
    # categorical split that gains less than its charge is allowed only in a tree that tries every
    # feature and grows down to single rows.
    cdef bint grows_in_full = node.rules.min_leaf == 1 and not node.rules.shuffle
    cdef double min_score = -INFINITY if grows_in_full else -2 * node.tolerance - DBL_MIN
    cdef bint found = search_node(node, min_score, 0, best)
    if node.rules.pinball:
        best.gain = 0
    return found
