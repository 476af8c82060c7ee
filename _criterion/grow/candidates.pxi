# The features to try at a node, and the order to try them in.
#
# Features are tried in order of a random key, called a lot, which depends only on the node and the
# feature. A sparse table lists only the features stored in the node, but still draws them in
# the same order as its dense copy does.
#
# From node.pxi: Node, mix

from libc.stdint cimport uint32_t, uint64_t


cdef Py_ssize_t list_candidates(Node* node) noexcept nogil:
    """List the features that may vary in the node: all, or those with a stored value there."""
    cdef Py_ssize_t at, feature, count = 0
    if node.sample.stored == NULL:
        for feature in range(node.sample.n_dense):
            node.candidates[feature] = feature
        return node.sample.n_dense
    for at in range(node.task.stored_start, node.task.stored_stop):
        feature = node.sample.tags[at] >> 1
        if count == 0 or node.candidates[count - 1] != feature:
            node.candidates[count] = feature
            node.runs[2 * feature] = at
            count += 1
        node.runs[2 * feature + 1] = at + 1
    return count


cdef inline void cast_lots(Node* node, Py_ssize_t count) noexcept nogil:
    """Build a tournament tree, in which position k holds the lower of the lots at 2k and 2k + 1."""
    cdef uint64_t* lots = node.lots
    cdef Py_ssize_t i
    for i in range(count):
        lots[count + i] = mix(node.task.seed, 2 + node.candidates[i]) << 32 | <uint64_t>i
    for i in range(count - 1, 0, -1):
        lots[i] = min(lots[2 * i], lots[2 * i + 1])


cdef inline Py_ssize_t draw_candidate(Node* node, Py_ssize_t count) noexcept nogil:
    """Remove the lowest lot from the tournament tree, and give its index among the candidates."""
    cdef uint64_t* lots = node.lots
    cdef Py_ssize_t winner = <uint32_t>lots[1], at = count + winner
    cdef uint64_t lowest = ~<uint64_t>0
    lots[at] = lowest
    while at > 1:
        lowest = min(lowest, lots[at ^ 1])
        at >>= 1
        lots[at] = lowest
    return winner
