# Put the categories of a node in order of their own quantile or mean there.
#
# A feature has several such orderings, called variants. The first sort by a quantile of the first
# output, with ties broken by its mean. Later ones sort by the mean of one output.
#
# From _criterion.pyx: AS_FACTOR, Entry, NEW_VALUE, RANK, Targets, weight_of
# From bounds.pxi: next_cut, weigh
# From node.pxi: Group, Line, Node, Ordering, has_few_cuts
# From measure.pxi: typical_error

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, rint
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from vector cimport Vector, at_least, copy_padded, count_bits, load, repeat, store


cdef enum:
    MOST_VARIANTS = 4
    FEW_GROUPS = 48
    FEW_CATEGORIES = 12  # the gains of a column with more categories are reduced by `Line.charge`


cdef inline Py_ssize_t quantile_variants(const Node* node) noexcept nogil:
    """Count the orderings by quantile. Only the lowest and the highest level give one."""
    return min(node.rules.n_levels, 2) if node.pinball else 0


cdef inline Py_ssize_t list_groups(const Node* node, const Entry* entries, Py_ssize_t feature,
                                   Py_ssize_t output) noexcept nogil:
    """Find each category's start and weight, and put its sum of one output in `mean`. Count them.

    One more group, which starts at the end of the node, closes the list.
    """
    cdef const Targets* targets = &node.outputs[output].targets
    cdef Group* group = node.groups
    cdef Py_ssize_t at, rank
    cdef double goes_on, weight = 0, total = 0
    group.start = 0
    if output == 0 and targets.w == NULL and has_few_cuts(node, feature):
        while group.start < node.size:
            group[1].start = next_cut(entries, group.start + 1, node.size - 1)
            group.weight = group[1].start - group.start
            group.mean = weigh(targets.y, entries + group.start, group[1].start - group.start)
            group += 1
        return group - node.groups
    # Among many small groups, a branch at the end of each would be unpredictable.
    for at in range(node.size):
        rank = node.outputs[output].ranks[entries[at] & RANK] if output else entries[at] & RANK
        group += entries[at] >> 31 & (at > 0)
        goes_on = AS_FACTOR[~entries[at] >> 31]
        group.weight = weight = goes_on * weight + weight_of(targets, rank)
        group.mean = total = goes_on * total + weight_of(targets, rank) * targets.y[rank]
        group[1].start = at + 1
    return group + 1 - node.groups


cdef inline double quantile_of(const Targets* targets, const Entry* entries, const Group* group,
                               double level) noexcept nogil:
    """A category's rows are in order of rank already."""
    cdef double goal = group.weight * level * (1 - 1e-12)
    cdef Py_ssize_t i = group.start
    if targets.w == NULL:
        return targets.y[entries[i + <Py_ssize_t>goal] & RANK]
    while i < group.start + group.size - 1 and goal >= targets.w[entries[i] & RANK]:
        goal -= targets.w[entries[i] & RANK]
        i += 1
    return targets.y[entries[i] & RANK]


cdef inline bint comes_after(const Group* a, const Group* b) noexcept nogil:
    return (a.quantile > b.quantile) | (a.quantile == b.quantile) & (a.mean > b.mean)


cdef Group* sort_few_groups(Group* groups, Py_ssize_t count) noexcept nogil:
    """Give the result of `sort_groups`, by counting the groups that come before each."""
    cdef double quantiles[FEW_GROUPS + 8]
    cdef double means[FEW_GROUPS + 8]
    cdef Vector quantile, mean
    cdef Py_ssize_t i, j
    cdef uint64_t below, up_to, tied, earlier  # one bit for each group
    store(quantiles + (count & ~7), repeat(INFINITY))
    store(means + (count & ~7), repeat(0))
    for i in range(count):
        quantiles[i], means[i] = groups[i].quantile, groups[i].mean
    for i in range(count):
        quantile, mean, below, up_to = repeat(quantiles[i]), repeat(means[i]), 0, 0
        for j in range(0, count, 8):
            below |= <uint64_t>(255 - at_least(load(quantiles + j), quantile)) << j
            up_to |= <uint64_t>at_least(quantile, load(quantiles + j)) << j
        tied = up_to & ~below & ~(<uint64_t>1 << i)
        for j in range(0, count if tied else 0, 8):
            earlier = at_least(mean, load(means + j)) & ((<uint64_t>1 << i) - 1) >> j
            below |= tied & (255 - at_least(load(means + j), mean) | earlier) << j
        groups[count + count_bits(below)] = groups[i]
    return groups + count


cdef Group* sort_groups(Group* groups, Py_ssize_t count) noexcept nogil:
    """Merge sort the groups, using the memory after them. Return a pointer to the result.

    Unlike qsort this is stable, so ties fall the same way on every platform.
    """
    cdef Group* merged = groups + count
    cdef Group* first
    cdef Group* second
    cdef Group* middle
    cdef Group* stop
    cdef Group* out
    cdef Py_ssize_t width = 1
    cdef bint takes_second
    while width < count:
        stop, out = groups, merged
        while stop < groups + count:
            first = stop
            second = middle = first + min(width, groups + count - first)
            stop = middle + min(width, groups + count - middle)
            while (first < middle) & (second < stop):
                takes_second = comes_after(first, second)
                out[0] = (second if takes_second else first)[0]
                first, second, out = first + 1 - takes_second, second + takes_second, out + 1
            first = first if first < middle else second
            while out < merged + (stop - groups):
                out[0] = first[0]
                first, out = first + 1, out + 1
        groups, merged, width = merged, groups, 2 * width
    return groups


cdef void order_categories(Node* node, Ordering ordering, Line* line) noexcept nogil:
    cdef Group* groups = node.groups
    cdef const Entry* first
    cdef Py_ssize_t i, at = 0, variant = ordering.variant, n_quantiles = quantile_variants(node)
    cdef Py_ssize_t output = 0 if variant < n_quantiles else variant - n_quantiles + node.pinball
    cdef Py_ssize_t count = list_groups(node, line.sorted, ordering.feature, output)
    cdef double step = 1.2345e-10 * typical_error(node) + DBL_MIN
    if node.sample.features[ordering.feature].n_distinct > FEW_CATEGORIES:
        # Sorting k categories by their targets fits k - 2 numbers more than a threshold does, and
        # each fitted number removes about one row's loss by chance.
        line.charge = (count - 2) * node.loss / node.size
    for i in range(count):
        groups[i].size, groups[i].quantile = groups[i + 1].start - groups[i].start, 0
        # Round to a multiple of `step`, so that rounding errors cannot separate equal means.
        groups[i].mean = rint(groups[i].mean / (groups[i].weight * step))
        if variant < n_quantiles:
            groups[i].quantile = quantile_of(
                &node.outputs[0].targets, line.sorted, &groups[i],
                node.rules.levels[variant * (node.rules.n_levels - 1)])
    groups = sort_few_groups(groups, count) if count <= FEW_GROUPS else sort_groups(groups, count)
    for i in range(count):
        first = line.sorted + groups[i].start
        if groups[i].size <= 8:
            copy_padded(node.arranged + at, first, groups[i].size)
        else:
            memcpy(node.arranged + at, first, groups[i].size * sizeof(Entry))
        node.arranged[at] = first[0] | NEW_VALUE
        at += groups[i].size
    line.entries = node.arranged
    line.n_variants = min(n_quantiles + node.sample.n_outputs - node.pinball,
                          <Py_ssize_t>MOST_VARIANTS)
