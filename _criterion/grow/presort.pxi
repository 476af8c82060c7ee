# Sort each feature once. A value's leading bits and its row's rank share one 64-bit key, which
# NumPy sorts several times faster than it can argsort. Equal values stay in order of rank. A
# feature with few distinct values gets a counting sort instead.
#
# From _criterion.pyx: Entry, NEW_VALUE, RANK

from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.stdlib cimport qsort

from table cimport Table, bits_of, cell, open_table
from vector cimport highest_bit

import numpy as np


cdef enum:
    STREAMS = 4


cdef inline uint64_t sortable(uint64_t bits) noexcept nogil:
    """Map a double's bits to an integer in the same order, NaN last."""
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | <uint64_t>1 << 63)


cdef inline uint64_t rank_mask(Py_ssize_t n_rows) noexcept nogil:
    return (<uint64_t>2 << highest_bit(n_rows)) - 1


def pack_keys(X, const int64_t[::1] features, const int32_t[::1] rows, const int32_t[::1] ranks,
              uint64_t[:, ::1] keys):
    """Fill the sort keys of a few nearby features. Return for each whether any key lost bits."""
    cdef Table table = open_table(X)
    cdef uint64_t bits, mask = rank_mask(rows.shape[0])
    cdef uint64_t[::1] seen = np.zeros(keys.shape[0], np.uint64)
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows.shape[0]):
            for j in range(keys.shape[0]):
                bits = bits_of(cell(&table, rows[i], features[j]))
                seen[j] |= bits
                keys[j, i] = sortable(bits) & ~mask | <uint64_t>ranks[i]
    return [seen[j] & mask != 0 for j in range(keys.shape[0])]


cdef int compare_keys(const void* a, const void* b) noexcept nogil:
    return ((<uint64_t*>a)[0] > (<uint64_t*>b)[0]) - ((<uint64_t*>a)[0] < (<uint64_t*>b)[0])


cdef Py_ssize_t unpack_run(const Table* table, Py_ssize_t feature, const int32_t* rows_by_rank,
                           uint64_t mask, uint64_t* keys, Py_ssize_t size,
                           Entry* entries) noexcept nogil:
    """Sort keys with equal leading bits by the bits they lost. Count the extra distinct values."""
    cdef uint64_t rank, lost, differences = 0
    cdef Py_ssize_t i, gained = 0
    for i in range(size):
        rank = keys[i] & mask
        lost = sortable(bits_of(cell(table, rows_by_rank[rank], feature))) & mask
        keys[i] = lost << 32 | rank
        differences |= (keys[i] ^ keys[0]) >> 32
    if differences:
        qsort(keys, size, sizeof(uint64_t), compare_keys)
        entries[0] = <Entry>keys[0] | NEW_VALUE
        for i in range(1, size):
            entries[i] = <Entry>keys[i]
            if (keys[i] ^ keys[i - 1]) >> 32:
                entries[i] |= NEW_VALUE
                gained += 1
    return gained


def unpack_keys(X, Py_ssize_t feature, const int32_t[::1] rows_by_rank, uint64_t[::1] keys,
                bint lost_bits, Entry[::1] entries):
    """Turn a feature's sorted keys into entries. Give its distinct count and if it has NaN."""
    cdef Table table = open_table(X)
    cdef Py_ssize_t i, start = 0, n_distinct = 0, size = keys.shape[0]
    cdef uint64_t mask = rank_mask(size), previous = ~keys[0]
    cdef Entry is_new
    with nogil:
        for i in range(size):
            is_new = (keys[i] ^ previous) > mask
            entries[i] = <Entry>(keys[i] & mask) | is_new << 31
            n_distinct += is_new
            previous = keys[i]
        if lost_bits and n_distinct < size:
            for i in range(1, size + 1):
                if i == size or entries[i] & NEW_VALUE:
                    if i - start > 1:
                        n_distinct += unpack_run(&table, feature, &rows_by_rank[0], mask,
                                                 &keys[start], i - start, &entries[start])
                    start = i
    return n_distinct, isnan(cell(&table, rows_by_rank[entries[size - 1] & RANK], feature)) != 0


cdef Py_ssize_t number_values(Table table, Py_ssize_t feature, const int32_t[::1] rows,
                              const int32_t[::1] ranks, uint16_t[::1] slots, uint64_t[::1] values,
                              uint16_t* numbers) noexcept nogil:
    """Number the distinct values from 1 with a hash table. Count them, or give 0 if too many."""
    cdef Py_ssize_t i, count = 0, n_probes = 0, mask = slots.shape[0] - 1
    cdef uint64_t bits, slot
    for i in range(rows.shape[0]):
        bits = bits_of(cell(&table, rows[i], feature))
        slot = (bits ^ bits >> 29) * <uint64_t>0x9E3779B97F4A7C15 >> 48 & mask
        while values[slots[slot]] != bits and slots[slot]:
            slot = slot + 1 & mask
            n_probes += 1
        if not slots[slot]:
            count += 1
            # Give up early if nearly all of the first rows have distinct values.
            if count == values.shape[0] or count == 256 and i < 260:
                return 0
            slots[slot], values[count] = count, bits
        if n_probes > rows.shape[0]:
            return 0
        numbers[ranks[i]] = slots[slot]
    return count


cdef void place_ranks(const uint16_t[:, ::1] numbers, const Py_ssize_t[::1] order,
                      int32_t[:, ::1] places, Entry* entries) noexcept nogil:
    """List the ranks by number, with the numbers in this order. `places` starts as zeros.

    The ranks are cut into `STREAMS` runs, each with counters of its own. With one counter for a
    common value, every row would wait for the row before.
    """
    cdef Py_ssize_t i, stream, size, total = 0, length = numbers.shape[1]
    for i in range(length):
        for stream in range(STREAMS):
            places[numbers[stream, i], stream] += 1
    for i in range(order.shape[0]):
        for stream in range(STREAMS):
            size, places[order[i], stream] = places[order[i], stream], total
            total += size
    for i in range(length):
        for stream in range(STREAMS):
            entries[places[numbers[stream, i], stream]] = stream * length + i
            places[numbers[stream, i], stream] += 1
    entries[0] |= NEW_VALUE
    for i in range(order.shape[0] - 1):
        entries[places[order[i], STREAMS - 1]] |= NEW_VALUE


def sort_by_counting(X, Py_ssize_t feature, const int32_t[::1] rows, const int32_t[::1] ranks,
                     Entry[::1] entries):
    """Sort a feature by counting, with the results of `unpack_keys`; None if it has many values.

    `entries` needs `STREAMS` spare slots, for the ranks that fill up the last run.
    """
    cdef Table table = open_table(X)
    cdef Py_ssize_t count, most = min(rows.shape[0] // 4, 8191) | 1
    cdef uint16_t[::1] slots = np.zeros(8 << highest_bit(most), np.uint16)
    cdef uint16_t[:, ::1] numbers = np.zeros((STREAMS, rows.shape[0] // STREAMS + 1), np.uint16)
    bits = np.zeros(most + 1, np.uint64)
    cdef uint64_t[::1] values = bits
    with nogil:
        count = number_values(table, feature, rows, ranks, slots, values, &numbers[0, 0])
    if count == 0:
        return None
    cdef Py_ssize_t[::1] order = np.append(bits[1:count + 1].view(np.float64).argsort() + 1, 0)
    cdef int32_t[:, ::1] places = np.zeros((count + 1, STREAMS), np.int32)
    with nogil:
        place_ranks(numbers, order, places, &entries[0])
    return count, values[order[count - 1]] == bits_of(NAN)
