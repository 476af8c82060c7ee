"""Read cells of X without copying it. X is dense float32 or float64 with any strides, or CSR."""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport isinf, isnan
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy


cdef struct Table:
    Py_ssize_t n_rows, n_features
    const char* cells  # NULL when sparse
    Py_ssize_t row_stride, feature_stride
    bint single_precision
    const double* stored
    const void* stored_features
    const void* row_starts
    bint wide_indices


cdef inline Py_buffer layout(object array) except *:
    """Describe an array's memory, which stays valid while the caller holds the array."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
    PyBuffer_Release(&view)
    return view


cdef inline void* address(object array) except? NULL:
    """Point at the first element of a contiguous array, or at nothing for None."""
    return NULL if array is None else layout(array).buf


cdef inline Table open_table(object X) except *:
    cdef Table table = Table(X.shape[0], X.shape[1], NULL, 0, 0, False, NULL, NULL, NULL, False)
    if hasattr(X, "indptr"):
        table.stored = <double*>address(X.data)
        table.stored_features = address(X.indices)
        table.row_starts = address(X.indptr)
        table.wide_indices = X.indices.itemsize == 8
    else:
        table.cells = <char*>address(X)
        table.row_stride, table.feature_stride = X.strides
        table.single_precision = X.itemsize == 4
    return table


cdef inline Py_ssize_t index_at(const Table* table, const void* indices,
                                Py_ssize_t i) noexcept nogil:
    return (<int64_t*>indices)[i] if table.wide_indices else (<int32_t*>indices)[i]


cdef inline double sparse_cell(const Table* table, Py_ssize_t row,
                               Py_ssize_t feature) noexcept nogil:
    cdef Py_ssize_t low = index_at(table, table.row_starts, row)
    cdef Py_ssize_t high = index_at(table, table.row_starts, row + 1)
    cdef Py_ssize_t middle, found
    while low < high:
        middle = (low + high) // 2
        found = index_at(table, table.stored_features, middle)
        if found == feature:
            return table.stored[middle]
        if found < feature:
            low = middle + 1
        else:
            high = middle
    return 0


cdef inline double cell(const Table* table, Py_ssize_t row, Py_ssize_t feature) noexcept nogil:
    if table.cells == NULL:
        return sparse_cell(table, row, feature)
    cdef const char* at = table.cells + row * table.row_stride + feature * table.feature_stride
    return (<float*>at)[0] if table.single_precision else (<double*>at)[0]


cdef inline double midpoint(double a, double b) noexcept nogil:
    return a / 2 + b / 2 if isinf(a + b) else (a + b) / 2


cdef inline uint64_t bits_of(double value) noexcept nogil:
    """Give the same bits for equal values, and for every NaN."""
    cdef uint64_t bits
    value += 0.0  # -0.0 becomes 0.0
    memcpy(&bits, &value, sizeof(bits))
    return <uint64_t>0x7FF8000000000000 if isnan(value) else bits
