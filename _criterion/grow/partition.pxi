# Divide the sorted lists between the children. Stable partitions keep them sorted, so nothing is
# sorted below the root. A row's route is its rank in its child, with the top bit set if it goes to
# the right child.
#
# From _criterion.pyx: CACHED_ROWS, Entry, FAR_AHEAD, NEW_VALUE, RANK
# From staircase.pxi: first_lanes
# From node.pxi: CONSTANT, Node, Rules, SortedRows, Task, count_work, list_of, mix
# From search.pxi: Split

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from vector cimport (
    HAS_EIGHTS,
    Eight,
    choose,
    either,
    gather,
    load_eight,
    look_up,
    prefetch,
    rearrange,
    store,
    store_eight,
    top_bits,
    without_top_bits,
)

import numpy as np

# Tables indexed by a bit mask that chooses among eight entries. PLACES is a permutation that puts
# the chosen entries first, TOP_BITS has the top bit set for each of them, and COUNTS counts them.
cdef Entry[256][8] PLACES, TOP_BITS
cdef uint8_t[256] COUNTS


cdef void fill_choices() noexcept:
    cdef int choice, place
    for choice in range(256):
        for place in range(8):
            if choice >> place & 1:
                PLACES[choice][COUNTS[choice]] = place
                TOP_BITS[choice][place] = NEW_VALUE
                COUNTS[choice] += 1
    for choice in range(256):  # the places not chosen follow
        memcpy(&PLACES[choice][0] + COUNTS[choice], PLACES[255 - choice],
               (8 - COUNTS[choice]) * sizeof(Entry))


fill_choices()


cdef inline unsigned pass_on(unsigned marks, unsigned takers, unsigned* pending) noexcept nogil:
    """Move each bit of `marks` to the next bit of `takers` at or after it.

    The carry of an addition does the moving. `pending` carries a mark on to the next eight entries.
    """
    cdef unsigned others = 255 - takers
    cdef unsigned carried = (marks & others) + others + pending[0]
    pending[0] = carried >> 8
    return (carried | marks) & takers


cdef inline Py_ssize_t route_entries(const Entry* entries, Py_ssize_t size, const Entry* routes,
                                     bint has_ties, Entry* left, Entry* right) noexcept nogil:
    """Partition entries into two lists, and count the left. `left` needs eight spare slots.

    Each entry is written to both lists and only one advances, because a branch would be
    unpredictable. When an entry starts a new value, the next entry of the other list is also marked
    as a new value.
    """
    cdef Py_ssize_t i = 0, n_right = 0
    cdef unsigned rights, marks = 255, due_left = 1, due_right = 1
    cdef Eight found
    cdef Entry ahead
    while HAS_EIGHTS and i + 8 <= size:
        if size > CACHED_ROWS and i + FAR_AHEAD + 8 <= size:
            for ahead in entries[i + FAR_AHEAD:i + FAR_AHEAD + 8]:
                prefetch(routes + (ahead & RANK))
        found = look_up(routes, entries + i)
        rights = top_bits(found)
        if has_ties:
            marks = top_bits(load_eight(entries + i))
            marks = pass_on(marks, rights, &due_right) | pass_on(marks, 255 - rights, &due_left)
        found = either(without_top_bits(found), load_eight(TOP_BITS[marks]))
        store_eight(left + i - n_right, rearrange(found, load_eight(PLACES[255 - rights])))
        store_eight(right + n_right, rearrange(found, load_eight(PLACES[rights])))
        n_right += COUNTS[rights]
        i += 8
    cdef Entry route, new_on_left = due_left << 31, new_on_right = due_right << 31
    if not has_ties:
        for i in range(i, size):
            route = routes[entries[i] & RANK]
            left[i - n_right] = right[n_right] = route | NEW_VALUE
            n_right += route >> 31
        return size - n_right
    for i in range(i, size):
        route = routes[entries[i] & RANK]
        new_on_left |= entries[i] & NEW_VALUE
        new_on_right |= entries[i] & NEW_VALUE
        left[i - n_right] = route | new_on_left
        right[n_right] = route & RANK | new_on_right
        n_right += route >> 31
        new_on_left &= route
        new_on_right &= ~route
    return size - n_right


cdef inline void route_in_register(Entry* entries, Py_ssize_t size, Eight routes,
                                   bint has_ties) noexcept nogil:
    """Partition a list of at most eight entries in place. Later entries are rewritten as is."""
    cdef Eight eight = load_eight(entries)
    cdef Eight found = rearrange(routes, eight)
    cdef unsigned own = (1 << size) - 1, marks = 255, due_left = 1, due_right = 1
    cdef unsigned lefts = own & ~top_bits(found)
    if has_ties:
        marks = top_bits(eight)
        marks = pass_on(marks, lefts, &due_left) | pass_on(marks, 255 - lefts, &due_right)
    found = either(without_top_bits(found), load_eight(TOP_BITS[marks]))
    found = rearrange(found, load_eight(PLACES[lefts]))
    store_eight(entries, choose(load_eight(TOP_BITS[own]), eight, found))


cdef void route_tags(const int32_t* tags, const Entry* entries, Py_ssize_t size,
                     const Entry* routes, int32_t* left, int32_t* right) noexcept nogil:
    cdef Py_ssize_t i, n_right = 0
    cdef int32_t tag
    for i in range(size):
        tag = tags[i]
        left[i - n_right] = right[n_right] = tag
        n_right += routes[entries[i] & RANK] >> 31


cdef inline bint fits_register(const Node* node) noexcept nogil:
    return HAS_EIGHTS and node.size <= 8 and node.task.start + 8 <= node.territory


ctypedef fused Value:
    int32_t
    double


cdef inline void split_values(Node* node, Value* values, Py_ssize_t n_left) noexcept nogil:
    cdef Value* right = <Value*>node.spare
    cdef Py_ssize_t rank, n_right = 0
    cdef Value value
    cdef Entry* places
    if fits_register(node):  # the values past the node's own stay where they are
        places = PLACES[first_lanes(node.size) & ~top_bits(load_eight(node.routes))]
        if Value is double:
            store(values, gather(values, places))
        else:
            store_eight(<Entry*>values, rearrange(load_eight(<Entry*>values), load_eight(places)))
        return
    for rank in range(node.size):
        value = values[rank]
        values[rank - n_right] = right[n_right] = value
        n_right += node.routes[rank] >> 31
    memcpy(values + n_left, right, n_right * sizeof(Value))


cdef void set_routes(Node* node, const Entry* entries, Py_ssize_t cut) noexcept nogil:
    cdef Entry* routes = node.routes
    cdef Py_ssize_t i
    cdef Entry mask, n_right = 0
    memset(routes, 0, node.size * sizeof(Entry))
    for i in range(cut, node.size):
        routes[entries[i] & RANK] = ~<Entry>0
    for i in range(node.size):
        mask = routes[i]
        routes[i] = mask & (n_right | NEW_VALUE) | ~mask & (<Entry>i - n_right)
        n_right -= mask


cdef inline bint list_has_ties(const SortedRows* sample, Py_ssize_t index) noexcept nogil:
    return index < sample.n_dense and sample.features[index].has_ties


cdef int split_lists(Node* node, Py_ssize_t first, Py_ssize_t cut) except -1 nogil:
    cdef Entry* right = <Entry*>node.spare
    cdef Entry* entries
    cdef Py_ssize_t index
    for index in range(first, node.sample.n_dense + node.sample.n_outputs - 1):
        entries = list_of(node, index)
        if entries[0] == CONSTANT:
            entries[cut] = CONSTANT
        elif fits_register(node):
            route_in_register(entries, node.size, load_eight(node.routes),
                              list_has_ties(&node.sample, index))
        else:
            route_entries(entries, node.size, node.routes, list_has_ties(&node.sample, index),
                          entries, right)
            memcpy(entries + cut, right, (node.size - cut) * sizeof(Entry))
            count_work(node, node.size)
    return 0


cdef Py_ssize_t split_stored(Node* node) noexcept nogil:
    """Split a sparse table's list, and count the entries that go left."""
    cdef Entry* stored = node.sample.stored + node.task.stored_start
    cdef int32_t* tags = node.sample.tags + node.task.stored_start
    cdef Py_ssize_t n_left, size = node.task.stored_stop - node.task.stored_start
    cdef Entry* right = <Entry*>node.spare
    cdef int32_t* right_tags = <int32_t*>(right + size)
    route_tags(tags, stored, size, node.routes, tags, right_tags)
    n_left = route_entries(stored, size, node.routes, True, stored, right)
    memcpy(stored + n_left, right, (size - n_left) * sizeof(Entry))
    memcpy(tags + n_left, right_tags, (size - n_left) * sizeof(int32_t))
    return n_left


cdef inline bint may_split(const Rules* rules, const Task* task) noexcept nogil:
    return task.depth < rules.max_depth and task.size >= rules.min_split


cdef int partition(Node* node, const Split* split, Task* left, Task* right) except -1 nogil:
    """Move the node's rows along their routes, and describe the two children."""
    cdef SortedRows* sample = &node.sample
    cdef Py_ssize_t output, start = node.task.start, cut = split.cut
    left[0] = node.task
    left.depth += 1
    left.priority = min(left.priority, split.gain * node.unit)
    right[0] = left[0]
    left.size = cut
    right.start += cut
    right.size -= cut
    left.seed = mix(node.task.seed, 0)
    right.seed = mix(node.task.seed, 1)
    split_values(node, sample.rows + start, cut)
    for output in range(sample.n_outputs):
        split_values(node, sample.y + output * sample.stride + start, cut)
    if sample.w != NULL:
        split_values(node, sample.w + start, cut)
    if not (may_split(&node.rules, left) or may_split(&node.rules, right)):
        return split_lists(node, sample.n_dense, cut)  # leaves need only their outputs sorted
    if sample.stored != NULL:
        left.stored_stop = right.stored_start = left.stored_start + split_stored(node)
    return split_lists(node, 0, cut)


def select_lists(const Entry[:, ::1] lists, const Entry[::1] routes, const uint8_t[::1] has_ties,
                 Entry[:, ::1] selected):
    """Copy from each list the rows that are routed left, to give one tree its presorted sample."""
    cdef Entry[::1] rest = np.empty(routes.shape[0] + 1, np.uint32)
    cdef Py_ssize_t index
    with nogil:
        for index in range(lists.shape[0]):
            route_entries(&lists[index, 0], routes.shape[0], &routes[0], has_ties[index],
                          &selected[index, 0], &rest[0])


def select_stored(const Entry[::1] stored, const int32_t[::1] tags, const Entry[::1] routes):
    """Apply `select_lists` to a sparse table's list and tags, which end with a spare element."""
    cdef Py_ssize_t kept, size = stored.shape[0] - 1
    cdef Entry[:, ::1] entries = np.empty((2, size + 1), np.uint32)
    cdef int32_t[:, ::1] labels = np.empty((2, size + 1), np.int32)
    with nogil:
        route_tags(&tags[0], &stored[0], size, &routes[0], &labels[0, 0], &labels[1, 0])
        kept = route_entries(&stored[0], size, &routes[0], True, &entries[0, 0], &entries[1, 0])
    return np.asarray(entries[0, :kept + 1]), np.asarray(labels[0, :kept + 1])
