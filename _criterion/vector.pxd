from libc.stdint cimport uint32_t, uint64_t


cdef extern from "vector.h" nogil:
    ctypedef struct Vector:
        pass

    Vector load(const double* source)
    void store(double* target, Vector a)
    Vector repeat(double value)
    Vector plus(Vector a, Vector b)
    Vector times(Vector a, Vector b)
    Vector larger(Vector a, Vector b)
    Vector magnitude(Vector a)
    double lane_sum(Vector a)
    Vector lane_sums(Vector a, Vector b, Vector c, Vector d)
    double lane_max(Vector a)
    Vector by_top_bit(const uint32_t* entries, Vector clear, Vector set)

    # Only where HAS_EIGHTS is true.
    const bint HAS_EIGHTS
    ctypedef struct Eight:
        pass

    Eight load_eight(const uint32_t* source)
    void store_eight(uint32_t* target, Eight a)
    unsigned top_bits(Eight a)
    Eight without_top_bits(Eight a)
    Eight either(Eight a, Eight b)
    Eight rearrange(Eight a, Eight places)
    Eight choose(Eight top_bits, Eight clear, Eight set)
    Eight look_up(const uint32_t* table, const uint32_t* entries)

    void prefetch(const void* address)

    # The word must not be zero.
    int lowest_bit(uint64_t word)
    int highest_bit(uint64_t word)
