# The data of a tree, and of the node being split.
#
# A node owns one contiguous range of every array in `SortedRows`. Its rows are sorted there by the
# first output, so a row's position in the range is its rank.
#
# From _criterion.pyx: Entry, RANK, Targets
# From staircase.pxi: MOST_STAIRS, Staircase, allow_for_drift, build_staircase, first_lanes, sum_of

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, frexp, ldexp, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t

from table cimport Table, cell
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


cdef extern from *:
    # Replaces a list's first entry once the feature is found constant in the node.
    const Entry CONSTANT "0xFFFFFFFFu"


cdef struct Feature:
    int32_t n_distinct
    uint8_t has_ties, has_missing, is_category
    int8_t direction  # of a monotonic constraint


cdef struct SortedRows:
    Table table
    const Feature* features
    Py_ssize_t n_outputs, n_dense, stride, list_stride
    int32_t* rows  # of the table
    double* y  # `stride` apart for each output
    double* w  # NULL when every weight is 1
    Entry* lists  # `list_stride` apart: each dense feature, then each output after the first
    # A sparse table has one list of all its nonzero cells, ordered by feature and then by value.
    Entry* stored
    int32_t* tags  # twice the feature, plus one unless the value is negative


cdef struct Rules:
    bint pinball, random_thresholds, shuffle
    bint ranked  # whether the rows are sorted by y, as every file but `residuals.pxi` assumes
    bint free_only  # whether to skip constrained features; only used if not `ranked`
    const double* levels  # ascending
    Py_ssize_t n_levels, max_depth, min_split, min_leaf, max_features
    double min_leaf_weight, min_gain
    double scale  # a power of two that multiplies y, to keep the root's loss finite


cdef struct Task:
    # A node that has not been visited yet.
    int64_t stored_start, stored_stop
    uint64_t seed
    double priority  # the least gain on the path from the root
    int32_t start, size, depth


cdef struct Output:
    Targets targets
    Entry* ranks  # from ranks in the first output to ranks in this one


cdef struct Group:
    # The rows of one category.
    double quantile, mean, weight
    int32_t start, size


cdef struct Ordering:
    # One way to order the node's rows. A feature has several if it has missing values or
    # categories.
    int32_t feature, variant
    double bound  # an upper bound on the score of its cuts


cdef struct Line:
    const Entry* sorted  # by value, missing last
    const Entry* entries  # in the order to cut
    Py_ssize_t first, last  # the cuts that leave both children large enough
    Py_ssize_t n_missing, n_variants
    double charge  # a penalty that is subtracted from the gain to give a split's score
    double threshold  # if drawn at random


cdef struct Node:
    # One thread's state for the current node, with scratch memory for the largest node it will get.
    SortedRows sample
    Rules rules
    Task task
    Py_ssize_t territory  # the end of the range of rows that this thread may write to
    Py_ssize_t size
    # Whether the pinball loss is being searched. If no split lowers it, the search changes to the
    # squared error, whatever the rules say.
    bint pinball
    bint bounds_are_gains
    bint all_stairs  # whether every level uses all MOST_STAIRS stairs
    double weight, lightest, loss
    double offset  # the summed magnitudes of the centres that were subtracted from y
    double sure_weight  # the weight, minus the most that rounding could have added
    double unit  # the factor that converts this node's loss to the root's units
    double tolerance  # gains closer than this are ties
    double slack  # the most that rounding can take off a bound
    Output* outputs
    Staircase* stairs  # one for each output and level

    int32_t* candidates  # features
    uint64_t* lots  # the random keys by which the candidates are drawn
    int64_t* runs  # where each sparse feature starts and stops in `stored`
    double* peaks  # the highest bound of each feature, in a small node
    Ordering* contenders
    Group* groups
    Entry* expanded
    Entry* arranged
    Entry* reranked
    double* bounds
    double* best_bounds
    int32_t* cuts
    double* losses
    double* centres
    uint64_t* members
    Entry* routes
    void* spare

    void* poll  # a Python callable that may raise
    Py_ssize_t work


cdef int run_poll(Node* node) except -1 with gil:
    node.work = 0
    (<object>node.poll)()
    return 0


cdef inline int count_work(Node* node, Py_ssize_t rows) except -1 nogil:
    """Return to Python now and then, where Ctrl-C and other threads can stop the fit."""
    node.work += rows
    return run_poll(node) if node.work > 1 << 23 else 0


cdef inline uint64_t mix(uint64_t seed, uint64_t salt) noexcept nogil:
    """Hash with SplitMix64's finaliser, so that a node's draws depend on its path alone."""
    cdef uint64_t bits = seed + (salt + 1) * <uint64_t>0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * <uint64_t>0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * <uint64_t>0x94D049BB133111EB
    return bits ^ bits >> 31


cdef inline Entry* list_of(const Node* node, Py_ssize_t index) noexcept nogil:
    return node.sample.lists + index * node.sample.list_stride + node.task.start


cdef inline bint has_few_cuts(const Node* node, Py_ssize_t feature) noexcept nogil:
    return node.sample.features[feature].n_distinct < node.size // 16


cdef inline int32_t row_of(const Node* node, Entry entry) noexcept nogil:
    return node.sample.rows[node.task.start + (entry & RANK)]


cdef inline double value_of(const Node* node, Entry entry, Py_ssize_t feature) noexcept nogil:
    return cell(&node.sample.table, row_of(node, entry), feature)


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
