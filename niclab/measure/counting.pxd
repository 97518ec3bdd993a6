from libc.stdint cimport uint64_t


cdef class StillCard:
    cdef readonly uint64_t received, sent  # frames, as the driver sees the directions
    cdef readonly double seconds  # spent in `turn`
    cdef public int frames, length  # what arrives in each turn
    cdef list pinned

    cdef void turn(self) noexcept nogil
    cdef void work(self) noexcept nogil
    cdef void *hold(self, memory) except NULL
