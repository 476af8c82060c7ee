# Order a node's rows by one feature. The ordered rows are called a line, and each split to try is a
# cut at one position in the line.
#
# Numbers have one ordering, or two when some are missing: those rows last, and those rows first.
# Categories are put in order of their own quantile or mean in the node.
#
# From _criterion.pyx: Entry, NEW_VALUE, RANK, Targets, weight_of
# From bounds.pxi: next_cut
# From node.pxi: CONSTANT, Feature, Line, Node, Ordering, list_of, mix, value_of
# From categories.pxi: order_categories

from libc.math cimport INFINITY, isinf, isnan, ldexp
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from table cimport midpoint


cdef inline bint has_cut(const Entry* entries, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    return next_cut(entries, first, last) <= last


cdef inline Py_ssize_t first_positive(const Node* node, Py_ssize_t feature) noexcept nogil:
    cdef Py_ssize_t at = node.runs[2 * feature]
    while at < node.runs[2 * feature + 1] and not node.sample.tags[at] & 1:
        at += 1
    return at


cdef Entry* expand(Node* node, Py_ssize_t feature) noexcept nogil:
    """Write out a sparse feature's full sorted list: negative values, zeros, then the rest."""
    cdef const Entry* stored = node.sample.stored
    cdef Py_ssize_t start = node.runs[2 * feature], stop = node.runs[2 * feature + 1]
    cdef Py_ssize_t middle = first_positive(node, feature), at, rank
    cdef Entry* zeros = node.expanded + (middle - start)
    cdef uint8_t* is_zero = <uint8_t*>node.spare
    memset(is_zero, 1, node.size)
    for at in range(start, stop):
        is_zero[stored[at] & RANK] = 0
    memcpy(node.expanded, stored + start, (middle - start) * sizeof(Entry))
    at = 0
    for rank in range(node.size):
        zeros[at] = rank
        at += is_zero[rank]
    zeros[0] |= NEW_VALUE
    memcpy(zeros + at, stored + middle, (stop - middle) * sizeof(Entry))
    return node.expanded


cdef inline Py_ssize_t count_missing(const Node* node, const Entry* entries,
                                     Py_ssize_t feature) noexcept nogil:
    cdef Py_ssize_t at = node.size - 1
    if not (node.sample.features[feature].has_missing
            and isnan(value_of(node, entries[at], feature))):
        return 0
    while at and not entries[at] & NEW_VALUE:
        at -= 1
    return node.size - at


cdef void put_missing_first(Node* node, Line* line) noexcept nogil:
    cdef Py_ssize_t present = node.size - line.n_missing
    memcpy(node.arranged, line.sorted + present, line.n_missing * sizeof(Entry))
    memcpy(node.arranged + line.n_missing, line.sorted, present * sizeof(Entry))
    # The other ordering already has the cut between missing and present values.
    node.arranged[line.n_missing] &= RANK
    line.entries = node.arranged


cdef void keep_weight_in_leaves(const Node* node, Line* line) noexcept nogil:
    cdef const Targets* targets = &node.outputs[0].targets
    cdef Py_ssize_t first = 0, last = node.size
    cdef double left = 0, right = 0
    while left < node.rules.min_leaf_weight and first < node.size:
        left += weight_of(targets, line.entries[first] & RANK)
        first += 1
    while right < node.rules.min_leaf_weight and last > 0:
        last -= 1
        right += weight_of(targets, line.entries[last] & RANK)
    line.first = max(line.first, first)
    line.last = min(line.last, last)


cdef inline double threshold_between(double below, double above) noexcept nogil:
    cdef double middle = midpoint(below, above)
    if isnan(above):
        return INFINITY
    return middle if below <= middle < above else below


cdef void draw_cut(Line* line, double uniform) noexcept nogil:
    cdef Py_ssize_t cut, count = 0
    for cut in range(line.first, line.last + 1):
        count += line.entries[cut] >> 31
    count = <Py_ssize_t>(uniform * count) + 1
    cut = line.first - 1
    while count:
        cut += 1
        count -= line.entries[cut] >> 31
    line.first = line.last = cut


cdef void draw_threshold(const Node* node, Ordering ordering, Line* line,
                         double uniform) noexcept nogil:
    """Draw one threshold uniformly from the allowed range, and narrow the line to its cut."""
    cdef Py_ssize_t middle, low = line.first - 1, high = line.last, present = node.size
    if ordering.variant:
        low = max(low, line.n_missing)
    else:
        present -= line.n_missing
        high = min(high, present - 1)
    line.threshold = INFINITY
    # The only cut left is the one between missing and present values.
    if not has_cut(line.entries, low + 1, high):
        line.first = line.last = present
        return
    cdef double least = value_of(node, line.entries[low], ordering.feature)
    cdef double most = value_of(node, line.entries[high], ordering.feature)
    # An infinite range has no uniform distribution, so draw one of its cuts instead.
    if isinf(least) or isinf(most):
        line.first, line.last = low + 1, high
        draw_cut(line, uniform)
        line.threshold = threshold_between(
            value_of(node, line.entries[line.first - 1], ordering.feature),
            value_of(node, line.entries[line.first], ordering.feature))
        return
    line.threshold = least * (1 - uniform) + most * uniform
    if not least <= line.threshold < most:
        line.threshold = least
    while high - low > 1:
        middle = (low + high) // 2
        if value_of(node, line.entries[middle], ordering.feature) <= line.threshold:
            low = middle
        else:
            high = middle
    line.first = line.last = high


cdef inline bint line_up(Node* node, Ordering ordering, Line* line) noexcept nogil:
    """Put the rows in one ordering. Return whether it has a cut that the rules allow."""
    cdef const Feature* feature = &node.sample.features[ordering.feature]
    cdef Entry* entries
    cdef double uniform
    if node.sample.stored == NULL:
        entries = list_of(node, ordering.feature)
    else:
        entries = expand(node, ordering.feature)
    line.n_variants = 1
    if feature.has_ties and (entries[0] == CONSTANT or not has_cut(entries, 1, node.size - 1)):
        entries[0] = CONSTANT
        return False
    line.sorted = line.entries = entries
    line.charge = 0
    line.n_missing = count_missing(node, entries, ordering.feature)
    if feature.is_category:
        order_categories(node, ordering, line)
    elif line.n_missing:
        line.n_variants = 2
        if ordering.variant:
            put_missing_first(node, line)
    line.first = node.rules.min_leaf
    line.last = node.size - node.rules.min_leaf
    if node.rules.min_leaf_weight > 0:
        keep_weight_in_leaves(node, line)
    if not has_cut(line.entries, line.first, line.last):
        return False
    if node.rules.random_thresholds:
        uniform = ldexp(mix(~node.task.seed, ordering.feature) >> 11, -53)
        if feature.is_category:
            draw_cut(line, uniform)
        else:
            draw_threshold(node, ordering, line, uniform)
    return True
