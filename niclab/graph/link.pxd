cimport cython
from libc.stdint cimport uint64_t

from pydriver.batch cimport Batch
from pydriver.pool cimport RawPacket


@cython.final
cdef class Link:
    cdef readonly str name
    cdef readonly str port          # the input that it leads to
    cdef readonly uint64_t packets  # that have come to the receiver
    cdef readonly uint64_t bytes
    cdef readonly uint64_t dropped  # that found it full
    cdef Batch waiting
    cdef Batch chosen               # empty between calls
    cdef object drops               # the receiver's, by reason
    cdef int counted                # how many of those waiting are in `packets` already
    cdef int gone                   # how many of the first slots `front` has got past

    cpdef int room(self) except -1
    cpdef int forward(self, Link to, which=*) except -1

    # For a compiled app that decides packet by packet.
    cdef RawPacket *front(self) noexcept
    cdef int forward_front(self, Link to) except -1
    cdef int drop_front(self, str reason) except -1

    cdef int forward_some(self, Link to, which) except -1
    cdef int accept(self, Batch batch) except -1
    cdef int settle(self) except -1
    cdef int count_arrivals(self) noexcept


# In line, since the engine asks these several times for each batch, and a call costs more than the answer.

cdef inline int room_on(Link link) noexcept:
    return link.waiting.capacity - link.waiting.count


cdef inline int tidy(Link link) except -1:
    """Bring a link up to date with whatever was done to its batch."""
    if link.waiting.count != link.counted:
        link.count_arrivals()
    if link.waiting.viewed or link.gone:
        link.settle()
    return 0
