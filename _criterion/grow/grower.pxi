# Grow batches of nodes: either split each node once, or grow each into a whole subtree.
#
# From _criterion.pyx: Entry, NEW_VALUE, RANK
# From staircase.pxi: SHORT_BAND, Staircase, first_lanes
# From node.pxi: Feature, Group, Line, Node, Ordering, Output, Rules, SortedRows, Task, row_of,
#     value_of
# From measure.pxi: open_node
# From categories.pxi: MOST_VARIANTS
# From orderings.pxi: line_up, threshold_between
# From search.pxi: SMALL, Split, find_split
# From partition.pxi: may_split, partition, set_routes
# From residuals.pxi: find_unranked_split, open_unranked

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from table cimport address, cell, open_table
from vector cimport Vector, by_top_bit, lane_sum, load_where, plus, repeat

import numpy as np


cdef enum:
    LEAF = -2


cdef union Threshold:
    double value  # for a categorical split, how many codes it adds to the list of codes
    int32_t rows[2]  # the rows on either side of the threshold, until `read_thresholds` computes it


cdef struct Records:
    # The nodes that have been visited.
    Py_ssize_t count
    Threshold* threshold
    double* loss
    int32_t* start
    int32_t* size
    int32_t* feature
    uint8_t* missing_left


FEATURE = np.dtype([("n_distinct", "i4"), ("has_ties", "u1"), ("has_missing", "u1"),
                    ("is_category", "u1"), ("direction", "i1")])
TASK = np.dtype([("stored_start", "i8"), ("stored_stop", "i8"), ("seed", "u8"),
                 ("priority", "f8"), ("start", "i4"), ("size", "i4"), ("depth", "i4")], align=True)
RECORDS = {"threshold": "f8", "loss": "f8", "start": "i4", "size": "i4", "feature": "i4",
           "missing_left": "?"}


cdef inline bint left_is_heavier(const Node* node, Py_ssize_t cut) noexcept nogil:
    cdef const double* w = node.outputs[0].targets.w
    cdef Vector weights, left = repeat(0), right = repeat(0)
    cdef Py_ssize_t rank
    if w == NULL:
        return 2 * cut >= node.size
    for rank in range(0, node.size, 8):
        weights = load_where(w + rank, first_lanes(node.size - rank))
        left = plus(left, by_top_bit(node.routes + rank, weights, repeat(0)))
        right = plus(right, by_top_bit(node.routes + rank, repeat(0), weights))
    return lane_sum(left) >= lane_sum(right) * (1 - 1e-12)


cdef void read_thresholds(const SortedRows* sample, const Records* records) noexcept nogil:
    """Read X for many splits at once, so that their cache misses overlap."""
    cdef Py_ssize_t i, feature
    cdef Threshold* threshold
    for i in range(records.count):
        feature, threshold = records.feature[i], &records.threshold[i]
        if feature != LEAF and not sample.features[feature].is_category:
            threshold.value = threshold_between(cell(&sample.table, threshold.rows[0], feature),
                                                cell(&sample.table, threshold.rows[1], feature))


cdef class Grower:
    """Grows nodes of up to `size` rows of a sample, with scratch memory for one thread.

    Growers of one sample may work at once, on different nodes. `poll` is called every few
    hundredths of a second, and may raise to stop the work.
    """

    cdef Node node
    cdef list held
    cdef int32_t* codes
    cdef Py_ssize_t n_codes, code_capacity

    def __cinit__(self, sample, rules, Py_ssize_t size, poll):
        self.held = [sample, rules, poll]
        self.node.poll = <void*>poll
        self.node.sample = SortedRows(
            open_table(sample.X), <Feature*>address(sample.features), len(sample.y),
            len(sample.lists) - len(sample.y) + 1, sample.y.shape[1], sample.lists.shape[1],
            <int32_t*>address(sample.rows), <double*>address(sample.y),
            <double*>address(sample.weights), <Entry*>address(sample.lists),
            <Entry*>address(sample.stored), <int32_t*>address(sample.tags),
        )
        self.node.rules = Rules(
            rules.pinball, rules.random_thresholds, rules.shuffle, rules.ranked, rules.free_only,
            <double*>address(rules.levels), len(rules.levels), rules.max_depth, rules.min_split,
            rules.min_leaf, rules.max_features, rules.min_leaf_weight, rules.min_gain, rules.scale,
        )
        self.make_room(size + 1, 0 if sample.stored is None else len(sample.stored))

    def __dealloc__(self):
        free(self.codes)

    cdef void* room(self, Py_ssize_t count, size_t item_size) except NULL:
        """Reserve scratch memory aligned to a cache line. Unused pages cost nothing."""
        block = np.empty(count * item_size + 64, np.uint8)
        self.held.append(block)
        return <void*>(<size_t>address(block) + 63 & ~<size_t>63)

    cdef int make_room(self, Py_ssize_t size, Py_ssize_t n_stored) except -1:
        cdef Node* node = &self.node
        cdef Py_ssize_t i, n_features = node.sample.table.n_features, n_groups = 0
        cdef Py_ssize_t n_staircases = node.sample.n_outputs * node.rules.n_levels
        cdef bint constrained = False
        for i in range(n_features):
            constrained |= node.sample.features[i].direction != 0
            if node.sample.features[i].is_category:
                n_groups = max(n_groups, node.sample.features[i].n_distinct)
        node.outputs = <Output*>self.room(node.sample.n_outputs, sizeof(Output))
        for i in range(node.sample.n_outputs):
            node.outputs[i].targets.y = <double*>self.room(size + 8, sizeof(double))
            node.outputs[i].targets.w = NULL
            node.outputs[i].targets.weighted_y = <double*>self.room(size + 8, sizeof(double))
            node.outputs[i].ranks = <Entry*>self.room(size if i else 0, sizeof(Entry))
            if i and node.sample.w != NULL:
                node.outputs[i].targets.w = <double*>self.room(size, sizeof(double))
        node.stairs = <Staircase*>self.room(n_staircases, sizeof(Staircase))
        for i in range(n_staircases):
            node.stairs[i].bands = <uint8_t*>self.room(size + SHORT_BAND, 1)
        node.candidates = <int32_t*>self.room(n_features, sizeof(int32_t))
        node.lots = <uint64_t*>self.room(2 * n_features, sizeof(uint64_t))
        node.runs = <int64_t*>self.room(2 * n_features, sizeof(int64_t))
        node.plain_bounds = <double*>self.room(
            node.sample.n_dense * (min(size, <Py_ssize_t>SMALL) + 8), sizeof(double))
        node.contenders = <Ordering*>self.room(MOST_VARIANTS * n_features, sizeof(Ordering))
        node.groups = <Group*>self.room(2 * n_groups + 1, sizeof(Group))
        node.expanded = <Entry*>self.room(size if n_stored else 0, sizeof(Entry))
        node.arranged = <Entry*>self.room(size + 8, sizeof(Entry))
        node.reranked = <Entry*>self.room(size if node.sample.n_outputs > 1 else 0, sizeof(Entry))
        node.bounds = <double*>self.room(size + 8, sizeof(double))
        node.best_bounds = <double*>self.room(size + 8, sizeof(double))
        node.cuts = <int32_t*>self.room(size, sizeof(int32_t))
        node.centres = <double*>self.room(2 * size if constrained else 0, sizeof(double))
        node.members = <uint64_t*>self.room(size // 64 + 1, sizeof(uint64_t))
        node.routes = <Entry*>self.room(size + 8, sizeof(Entry))
        # The losses can share the spare memory, because they are read before it is used again.
        node.spare = self.room(max(2 * size, n_stored), sizeof(double))
        node.losses = <double*>node.spare
        return 0

    def grow(self, tasks, bint finish):
        """Visit each task's node and, with `finish`, all its descendants, depth first.

        Return a dict of arrays. It holds the `RECORDS` of those nodes, the `codes` of the
        categories that go to the other side from missing values at each split, and the `tasks` for
        the nodes that are still to be visited.
        """
        cdef const Task* given = <Task*>address(tasks)
        cdef Py_ssize_t i, n_tasks = len(tasks), n_pending = 0, most_leaves = 0
        cdef Py_ssize_t max_depth = self.node.rules.max_depth
        for i in range(n_tasks):
            most_leaves += 1 if not finish else min(
                given[i].size // self.node.rules.min_leaf + 1,
                <Py_ssize_t>1 << min(max_depth - given[i].depth, 31))
        batch = {name: np.empty(2 * most_leaves, dtype) for name, dtype in RECORDS.items()}
        pending = np.empty(min(most_leaves, max_depth) + 2 * n_tasks, TASK)
        cdef Records records = Records(
            0, <Threshold*>address(batch["threshold"]), <double*>address(batch["loss"]),
            <int32_t*>address(batch["start"]), <int32_t*>address(batch["size"]),
            <int32_t*>address(batch["feature"]), <uint8_t*>address(batch["missing_left"]))
        cdef Task* stack = <Task*>address(pending)
        cdef Task task
        self.n_codes = 0
        with nogil:
            for i in range(n_tasks):
                task = given[i]
                self.node.territory = task.start + task.size
                while True:
                    n_pending += 2 * self.visit(task, &records, &stack[n_pending])
                    if not finish or n_pending == 0:
                        break
                    n_pending -= 1
                    task = stack[n_pending]
            if not self.node.rules.random_thresholds:
                read_thresholds(&self.node.sample, &records)
        for array in batch.values():
            array.resize(records.count, refcheck=False)
        codes = np.empty(self.n_codes, np.int32)
        if self.n_codes:
            memcpy(address(codes), self.codes, self.n_codes * sizeof(int32_t))
        return {**batch, "codes": codes, "tasks": pending[:n_pending].copy()}

    cdef int visit(self, Task task, Records* records, Task* children) except -1 nogil:
        """Record a node, and return whether it splits.

        If it does, write the tasks of its right and then its left child to `children`.
        """
        cdef Node* node = &self.node
        cdef Py_ssize_t at = records.count
        cdef Threshold* threshold = &records.threshold[at]
        cdef Split split
        cdef Line line
        cdef bint ranked = node.rules.ranked
        cdef bint varies = open_node(node, task) if ranked else open_unranked(node, task)
        records.count += 1
        records.start[at], records.size[at] = task.start, task.size
        records.loss[at] = node.loss * node.unit
        threshold.value, records.feature[at], records.missing_left[at] = LEAF, LEAF, False
        if not (varies and may_split(&node.rules, &task)):
            return False
        if not (find_split(node, &split) if ranked else find_unranked_split(node, &split)):
            return False
        line_up(node, node.contenders[split.place], &line)
        set_routes(node, line.entries, split.cut)
        records.feature[at] = node.contenders[split.place].feature
        if line.n_missing:
            records.missing_left[at] = not node.routes[line.sorted[node.size - 1] & RANK] >> 31
        else:
            records.missing_left[at] = left_is_heavier(node, split.cut)
        if node.sample.features[records.feature[at]].is_category:
            threshold.value = self.list_codes(&line, records.feature[at], records.missing_left[at])
        elif node.rules.random_thresholds:
            threshold.value = line.threshold
        else:
            threshold.rows[0] = row_of(node, line.entries[split.cut - 1])
            threshold.rows[1] = row_of(node, line.entries[split.cut])
        partition(node, &split, &children[1], &children[0])
        return True

    cdef Py_ssize_t list_codes(self, const Line* line, Py_ssize_t feature,
                               uint8_t missing_left) except -1 nogil:
        """Append the sorted codes of the categories that do not go with missing values."""
        cdef Py_ssize_t i, first = self.n_codes
        cdef Py_ssize_t needed = first + self.node.sample.features[feature].n_distinct
        cdef void* grown
        cdef Entry entry
        if needed > self.code_capacity:
            grown = realloc(self.codes, 2 * needed * sizeof(int32_t))
            if grown == NULL:
                raise MemoryError
            self.codes, self.code_capacity = <int32_t*>grown, 2 * needed
        for i in range(self.node.size):
            entry = line.sorted[i]
            if ((i == 0 or entry & NEW_VALUE)
                    and self.node.routes[entry & RANK] >> 31 == missing_left):
                self.codes[self.n_codes] = <int32_t>value_of(&self.node, entry, feature)
                self.n_codes += 1
        return self.n_codes - first
