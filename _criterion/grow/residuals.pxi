# Split a node of a boosted tree. Its targets are residuals, which change with every round, so the
# rows are not sorted by y. The squared error does not need them to be. Extreme values need no care
# either, because the residuals arrive clipped and the largest weights limited. One pass over a line
# therefore gives the gain of every cut.
#
#
# From _criterion.pyx: Entry, NEW_VALUE, RANK, Sums, Targets
# From staircase.pxi: sum_of
# From bounds.pxi: NoWeight, Weight, next_cut, weigh
# From node.pxi: Line, Node, Ordering, Task, count_work, has_few_cuts
# From measure.pxi: centre_on_mean
# From orderings.pxi: line_up
# From candidates.pxi: cast_lots, draw_candidate, list_candidates
# From totals.pxi: bound_sparse
# From search.pxi: Split

from libc.math cimport INFINITY


cdef bint open_unranked(Node* node, Task task) noexcept nogil:
    """Like `open_node`, but for one output whose rows are not sorted by y."""
    cdef Targets* targets = &node.outputs[0].targets
    cdef const double* y = node.sample.y + task.start
    cdef double* w = NULL if node.sample.w == NULL else node.sample.w + task.start
    node.task, node.size, node.unit, node.pinball = task, task.size, 1, False
    targets.size, targets.w = task.size, w
    node.weight = node.sure_weight = task.size if w == NULL else sum_of(w, task.size)
    node.loss = centre_on_mean(targets, y, y[0], node.weight)
    return node.loss > 0


cdef inline Sums sums_between(const Targets* targets, const Weight* w, const Entry* entries,
                              Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Sums sums = Sums(0, 0)
    cdef Py_ssize_t i
    if Weight is double:
        for i in range(start, stop):
            sums.weight += w[entries[i] & RANK]
            sums.total += w[entries[i] & RANK] * targets.y[entries[i] & RANK]
        return sums
    else:
        return Sums(stop - start, weigh(targets.y, entries + start, stop - start))


cdef inline bint improve_on(const Node* node, const Line* line, const Weight* w,
                            Py_ssize_t feature, Split* best) noexcept nogil:
    """Look for a better cut in a line, and say whether there is one.

    With S the left side's sum of centred targets, a cut gains S² W / (W⁻ W⁺). Most cuts gain less
    than the best so far, and that can be tested without a division.
    """
    cdef const Targets* targets = &node.outputs[0].targets
    cdef const Entry* entries = line.entries
    cdef const double* y = targets.y
    cdef int direction = node.sample.features[feature].direction
    cdef bint few_cuts = has_few_cuts(node, feature)
    cdef Py_ssize_t stop, found = 0, cut = line.first, last = line.last
    cdef double whole = node.weight, bar = (best.score + line.charge) / whole, product
    cdef Sums left, more
    if 2 * cut > node.size:
        more = sums_between(targets, w, entries, cut, node.size)
        left = Sums(whole - more.weight, -more.total)
    else:
        left = sums_between(targets, w, entries, 0, cut)
    while cut <= last:
        product = left.weight * (whole - left.weight)
        if left.total * left.total > bar * product:
            if entries[cut] & NEW_VALUE and direction * left.total <= 0 and product > 0:
                # Raise the bar slightly, so that rounding does not decide between equal cuts.
                bar, found = left.total * left.total / product * (1 + 1e-9), cut
        if few_cuts:
            stop = next_cut(entries, cut + 1, last)
            more = sums_between(targets, w, entries, cut, stop)
            left.weight += more.weight
            left.total += more.total
            cut = stop
        elif Weight is double:
            left.weight += w[entries[cut] & RANK]
            left.total += w[entries[cut] & RANK] * y[entries[cut] & RANK]
            cut += 1
        else:
            left.weight += 1
            left.total += y[entries[cut] & RANK]
            cut += 1
    if found:
        best[0] = Split(bar * whole - line.charge, bar * whole, 0, found)
    return found > 0


cdef int try_feature(Node* node, Py_ssize_t feature, Split* best) except -1 nogil:
    """Try the cuts of each ordering of a feature. Return whether the feature has any cut."""
    cdef const double* w = node.outputs[0].targets.w
    cdef Ordering ordering = Ordering(feature, 0, 0)
    cdef bint tried = False
    cdef Line line
    if node.rules.free_only and node.sample.features[feature].direction:
        return False
    if node.sample.stored != NULL and not node.sample.features[feature].has_missing:
        ordering.bound = bound_sparse(node, feature)
        if ordering.bound <= best.score:
            return ordering.bound > -INFINITY
    line.n_variants = 1
    while ordering.variant < line.n_variants:
        if line_up(node, ordering, &line):
            tried = True
            if (improve_on(node, &line, <NoWeight*>NULL, feature, best) if w == NULL
                    else improve_on(node, &line, w, feature, best)):
                node.contenders[0] = ordering
            count_work(node, node.size)
        ordering.variant += 1
    return tried


cdef int find_unranked_split(Node* node, Split* best) except -1 nogil:
    """Like `find_split`, but never take a split that gains nothing."""
    cdef Py_ssize_t i, n_tried = 0, count = list_candidates(node)
    best[0] = Split(max(node.rules.min_gain, 1e-12 * node.loss), 0, 0, 0)
    if node.loss <= best.score:
        return False
    if node.rules.shuffle:
        cast_lots(node, count)
    for i in range(count):
        n_tried += try_feature(
            node, node.candidates[draw_candidate(node, count) if node.rules.shuffle else i], best)
        if n_tried == node.rules.max_features:
            break
    return best.cut > 0
