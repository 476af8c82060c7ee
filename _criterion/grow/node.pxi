# The data of a tree, and of the node being split.
#
# A node owns one contiguous range of every array in `SortedRows`. Its rows are sorted there by the
# first output, so a row's position in the range is its rank.
#
# From _criterion.pyx: Entry, RANK, Targets
# From staircase.pxi: Staircase
# From search.pxi: plain_bounds

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t

from table cimport Table, cell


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
    double* plain_bounds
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
