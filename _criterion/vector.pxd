from libc.stdint cimport uint64_t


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

    void prefetch(const void* address)

    # The word must not be zero.
    int lowest_bit(uint64_t word)
    int highest_bit(uint64_t word)
