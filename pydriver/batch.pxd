from libc.stdint cimport uint8_t

from pydriver.pool cimport Pool, RawPacket


cdef class Batch:
    cdef RawPacket **slots  # the first `count` hold a packet each, which this batch owns
    cdef int count
    cdef readonly int capacity
    cdef readonly Pool pool
    cdef readonly int header_size
    cdef str packets_refusal  # if set, why `packets()` must fail: for an owner that lends the batch out

    cdef uint8_t *rows  # the bytes behind `headers`
    cdef list views  # of the first 0, 1, 2 ... rows
    cdef int *view_flags  # of the one that Python was given last
    cdef int viewed  # how many rows Python may be changing

    cdef int settle(self) except -1 nogil
    cdef int move(self, Batch to, int count) except -1 nogil
    cdef int discard(self, int count) except -1 nogil
    cdef void forget(self, int count) noexcept nogil
    cdef int allocate(self, int count) noexcept nogil

    cdef void write_back(self) noexcept nogil
    cdef int ready(self) except -1
    cdef RawPacket *at(self, Py_ssize_t index) except NULL
    cdef bytes chosen(self, which)
    cdef int check_destination(self, Batch other) except -1
