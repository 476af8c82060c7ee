# Get a node ready for the search: centre its targets, compute its loss, and set up its bounds.
#
# From _criterion.pyx: Entry, RANK, Targets
# From staircase.pxi: MOST_STAIRS, Staircase, allow_for_drift, build_staircase, first_lanes, sum_of
# From node.pxi: Node, Output, Task, list_of

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, frexp, ldexp, sqrt

from vector cimport (
    Vector,
    lane_max,
    lane_sum,
    load,
    load_where,
    magnitude,
    minus,
    plus,
    repeat,
    smaller,
    store,
    times,
)


cpdef double scale_for(double largest) noexcept nogil:
    """Give a power of two that keeps sums of squares of such values in range."""
    cdef int exponent
    if 1e-60 < largest < 1e60:
        return 1
    frexp(largest, &exponent)
    return ldexp(1, -max(exponent, -1000))


cdef inline Py_ssize_t quantile_rank(const Targets* targets, double goal) noexcept nogil:
    cdef Py_ssize_t rank = 0
    if targets.w == NULL:
        return min(<Py_ssize_t>goal, targets.size - 1)
    while rank < targets.size - 1 and goal > targets.w[rank]:
        goal -= targets.w[rank]
        rank += 1
    return rank


cdef const double* sorted_output(Node* node, Py_ssize_t index) noexcept nogil:
    """Put an output, and the weights, in that output's order."""
    cdef Output* output = &node.outputs[index]
    cdef const double* y = node.sample.y + index * node.sample.stride + node.task.start
    cdef double* w = NULL if node.sample.w == NULL else node.sample.w + node.task.start
    cdef const Entry* entries
    cdef Py_ssize_t rank, row
    output.targets.size = node.size
    if index == 0:
        output.targets.w = w
        return y
    entries = list_of(node, node.sample.n_dense + index - 1)
    for rank in range(node.size):
        row = entries[rank] & RANK
        output.ranks[row] = rank
        output.targets.y[rank] = y[row]
        if w != NULL:
            output.targets.w[rank] = w[row]
    return output.targets.y


cdef inline double least_of(const double* values, Py_ssize_t size) noexcept nogil:
    cdef double least = values[0]
    cdef Py_ssize_t i
    if size < 8:
        for i in range(1, size):
            least = min(least, values[i])
        return least
    cdef Vector lows = load(values + size - 8)
    for i in range(0, size - 7, 8):
        lows = smaller(lows, load(values + i))
    return -lane_max(minus(repeat(0), lows))


cdef bint open_node(Node* node, Task task) noexcept nogil:
    """Centre a node's targets and compute its loss. Return whether the targets vary at all."""
    cdef Py_ssize_t index, rank, size = task.size
    cdef const double* y
    cdef const double* first_y
    cdef Targets* targets
    cdef double scale, centre, largest = 0
    cdef bint varies = False
    node.task = task
    node.size = size
    node.loss = node.offset = 0
    node.unit = 1
    if size == 1:
        return False
    first_y = sorted_output(node, 0)
    for index in range(node.sample.n_outputs):
        y = sorted_output(node, index) if index else first_y
        varies |= y[0] != y[size - 1]
        largest = max(largest, fabs(y[0]), fabs(y[size - 1]))
    if not varies:
        return False
    scale = scale_for(largest)
    if scale != node.rules.scale:
        node.unit = node.rules.scale / scale
        node.unit *= 1 if node.rules.pinball else node.unit
    node.weight, node.lightest = size, 1
    if node.sample.w != NULL:
        node.weight = sum_of(node.outputs[0].targets.w, size)
        node.lightest = least_of(node.outputs[0].targets.w, size)
    for index in range(node.sample.n_outputs):
        targets = &node.outputs[index].targets
        y = <const double*>targets.y if index else first_y
        rank = quantile_rank(targets, node.rules.levels[node.rules.n_levels // 2] * node.weight)
        centre = y[rank] * scale
        node.offset += fabs(centre)
        for rank in range(size):
            targets.y[rank] = y[rank] * scale - centre
    if node.rules.pinball:
        measure_pinball(node)
    else:
        measure_squared(node)
    return True


cdef inline void set_loss(Node* node, double loss, double summed, double slope) noexcept nogil:
    """Store the loss, and the tolerance: how far rounding may change a gain.

    `summed` is the size of the terms that a sweep adds up, which is far larger than the loss at
    extreme levels. `slope` is the most that the loss changes per unit change of y. It matters
    because changing the units of y rounds the last digit of y.
    """
    node.loss = loss
    node.tolerance = (4096 * DBL_EPSILON * loss
                      + min(DBL_EPSILON * (8 + node.size // 16) * summed, 1e-6 * loss))
    # Skip this allowance if some rows are very light, because their real gains are as small.
    if node.sample.w == NULL or node.lightest > 1e-6 * node.weight:
        node.tolerance += min(DBL_EPSILON * node.offset * slope, 1e-10 * loss)


cdef inline double typical_error(const Node* node) noexcept nogil:
    """Give the size of a usual error, in the units of y."""
    return node.loss / node.weight if node.pinball else sqrt(node.loss / node.weight)


cdef double[8] ONES = [1] * 8


cdef inline Vector weights_at(const Targets* targets, Py_ssize_t start,
                              unsigned mask) noexcept nogil:
    return load_where(&ONES[0] if targets.w == NULL else targets.w + start, mask)


cdef inline double distance(const Targets* targets, Py_ssize_t start, Py_ssize_t stop,
                            double q) noexcept nogil:
    """Sum w |y − q| over some ranks."""
    cdef Vector gaps, sums = repeat(0)
    cdef unsigned mask
    for start in range(start, stop, 8):
        mask = first_lanes(stop - start)
        gaps = magnitude(minus(load_where(targets.y + start, mask), repeat(q)))
        sums = plus(sums, times(gaps, weights_at(targets, start, mask)))
    return lane_sum(sums)


cdef void measure_pinball(Node* node) noexcept nogil:
    cdef Staircase* stairs = node.stairs
    cdef const Targets* targets
    cdef Py_ssize_t index
    cdef double level, q, below, above, loss = 0, summed = 0
    for index in range(node.sample.n_outputs):
        targets = &node.outputs[index].targets
        for level in node.rules.levels[:node.rules.n_levels]:
            stairs.quantile = quantile_rank(targets, level * node.weight)
            q = targets.y[stairs.quantile]
            below = distance(targets, 0, stairs.quantile, q)
            above = distance(targets, stairs.quantile, node.size, q)
            loss += level * above + (1 - level) * below
            summed += above + below
            stairs += 1
    node.pinball = True
    set_loss(node, loss, summed, node.weight * node.rules.n_levels)


cdef inline double centre_on_mean(Targets* targets, const double* y, double origin,
                                  double weight) noexcept nogil:
    """Fill the targets with y less its mean, and give their squared error.

    The origin is subtracted first, which makes the error exactly zero if all of y equals it.
    """
    cdef Vector values, weighted, sums = repeat(0), squares = repeat(0)
    cdef Py_ssize_t i
    cdef unsigned mask
    for i in range(0, targets.size, 8):
        mask = first_lanes(targets.size - i)
        values = minus(load_where(y + i, mask), repeat(origin))
        sums = plus(sums, times(values, weights_at(targets, i, mask)))
    cdef Vector mean = repeat(lane_sum(sums) / weight)
    for i in range(0, targets.size, 8):
        mask = first_lanes(targets.size - i)
        values = minus(minus(load_where(y + i, mask), repeat(origin)), mean)
        weighted = times(values, weights_at(targets, i, mask))
        squares = plus(squares, times(values, weighted))
        store(targets.y + i, values)
        if targets.w != NULL:
            store(targets.weighted_y + i, weighted)
    return lane_sum(squares)


cdef void measure_squared(Node* node) noexcept nogil:
    """Centre the targets on their mean, and compute the squared error."""
    cdef Py_ssize_t index
    cdef Targets* targets
    cdef double loss = 0
    for index in range(node.sample.n_outputs):
        targets = &node.outputs[index].targets
        loss += centre_on_mean(targets, targets.y, 0, node.weight)
    node.pinball = False
    set_loss(node, loss, 2 * loss, 2 * sqrt(node.weight) * sqrt(loss))


cdef void prepare_bounds(Node* node) noexcept nogil:
    cdef Staircase* stairs = node.stairs
    cdef const Targets* targets = &node.outputs[0].targets
    cdef Py_ssize_t index
    cdef double level, spread = 0
    cdef bint exact = True
    node.all_stairs = node.pinball
    if node.pinball:
        for index in range(node.sample.n_outputs):
            targets = &node.outputs[index].targets
            for level in node.rules.levels[:node.rules.n_levels]:
                exact &= build_staircase(stairs, targets, node.weight, level)
                node.all_stairs &= stairs.n_stairs == MOST_STAIRS
                spread += targets.y[node.size - 1] - targets.y[0]
                stairs += 1
        node.slack = DBL_EPSILON * (node.size + 8) * node.weight * spread
    else:
        node.sure_weight = node.weight
        if targets.w != NULL:
            node.sure_weight *= 1 - DBL_EPSILON * node.size
        node.slack = 4 * DBL_EPSILON * node.size * sqrt(node.weight / node.lightest) * node.loss
        exact = (node.weight - node.sure_weight) * node.loss <= node.lightest * node.tolerance
    node.bounds_are_gains = exact and node.slack <= node.tolerance
    if node.pinball and not node.bounds_are_gains:
        node.slack = 0
        for index in range(node.sample.n_outputs * node.rules.n_levels):
            node.slack -= 64 * DBL_EPSILON * node.stairs[index].offset
            allow_for_drift(&node.stairs[index], DBL_EPSILON * (node.size + 32) * node.weight)
