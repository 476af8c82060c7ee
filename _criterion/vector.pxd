from libc.stdint cimport uint32_t, uint64_t


cdef extern from "vector.h" nogil:
    # Eight doubles, called lanes. A mask has one bit for each.
    ctypedef struct Vector:
        pass

    Vector load(const double* source)
    Vector load_where(const double* source, unsigned mask)  # other lanes are 0, and are not read
    Vector gather(const double* table, const uint32_t* entries)  # ignores the entries' top bits
    void store(double* target, Vector a)
    Vector repeat(double value)
    Vector repeat_last(Vector a)
    Vector plus(Vector a, Vector b)
    Vector minus(Vector a, Vector b)
    Vector times(Vector a, Vector b)
    Vector over(Vector a, Vector b)
    Vector larger(Vector a, Vector b)  # b, if either is NaN
    Vector smaller(Vector a, Vector b)  # the same
    Vector magnitude(Vector a)
    Vector magnitude_over(Vector a, Vector floor)  # the larger of |a| and a floor of at least 0
    unsigned at_least(Vector a, Vector b)
    double lane_sum(Vector a)
    Vector lane_sums(const Vector* eight)
    Vector running_sums(Vector a)
    double lane_max(Vector a)
    Vector by_top_bit(const uint32_t* entries, Vector clear, Vector set)
    void copy_padded(uint32_t* target, const uint32_t* source, int count)  # to eight, with zeros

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

    int count_bits(uint64_t word)
    # The word must not be zero.
    int lowest_bit(uint64_t word)
    int highest_bit(uint64_t word)
