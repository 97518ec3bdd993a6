# cython: language_level=3, auto_pickle=False, boundscheck=False, wraparound=False
"""Apps, and the engine that runs them in breaths.

A breath has two halves. Each source *pulls* a batch in. Then each app is *pushed* the packets on its
inputs, in the order in which they flow, so that they reach their way out in the same breath. The engine's
own work is for each batch and not for each packet, which is why a chain of small apps is affordable.
"""

cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from niclab.graph.link cimport Link, room_on, tidy

from collections import Counter


class _Any(tuple):
    def __repr__(self):
        return "ANY"


ANY = _Any()  # as `inputs` or `outputs`: the app takes whichever ports are linked


cdef class App:
    """Derive from this, in Python or Cython, and write `push`, `pull` or both. Neither may wait."""

    inputs = ("input",)
    outputs = ("output",)
    optional = ()    # the ports that may stay unlinked
    patient = True   # `push` is put off until every output has room for all that is on the link

    def __cinit__(self):
        self.input, self.output, self.drops = {}, {}, Counter()

    def wire(self, dict inputs not None, dict outputs not None) -> None:
        """The graph gives the app its links."""
        self.input, self.output = inputs, outputs

    def start(self) -> None:
        """Called before each run. Whatever is entered into `self.resources` is closed when the run ends."""

    cpdef pull(self):
        """Put up to `batch_size` new packets on the outputs. Called in every breath."""

    cpdef push(self, Link link):
        """Deal with the packets on one input. Any that stay there are pushed again in the next breath."""

    def done(self):
        """Whether a source has nothing more to bring. A run ends by itself once all are done."""
        return False

    def figures(self):
        """Further counts by name, for the widget and the report."""
        return {}


cdef inline int64_t read_clock() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return <int64_t>time.tv_sec * 1000000000 + time.tv_nsec


@cython.final
cdef class Turn:
    """One call that the engine makes in each breath."""

    def __cinit__(self, App app not None, Link link):
        self.app, self.link = app, link
        self.outputs = tuple([<Link?>each for each in app.output.values() if link is None or app.patient])


@cython.final
cdef class Engine:
    def __cinit__(self, sources, links):
        """`links` has each link with the app that it leads to, in the order of the flow."""
        self.turns = (*[Turn(app, None) for app in sources], *[Turn(app, link) for link, app in links])

    def breathe(self, Py_ssize_t most, bint pulling=True):
        """Take up to `most` breaths, and stop after one in which nothing moved. Return how many were busy.

        If an app raises, that one is `current`.
        """
        cdef Py_ssize_t breath, index
        cdef int moved
        cdef Turn turn
        self.clock = read_clock()
        for breath in range(most):
            moved = 0
            for index in range(PyTuple_GET_SIZE(self.turns)):
                turn = <Turn>PyTuple_GET_ITEM(self.turns, index)
                self.current = turn.app
                if turn.link is not None:
                    moved += self.push(turn)
                elif pulling:
                    moved += self.pull(turn)
            self.breaths += 1
            if not moved:
                return breath
        return most

    cdef int pull(self, Turn turn) except -1:
        cdef int brought = 0
        for link in turn.outputs:
            (<Link>link).count_arrivals()  # those that a push has left there are not this call's
        turn.app.now = self.clock
        turn.app.pull()
        for link in turn.outputs:
            brought += (<Link>link).count_arrivals()
        self.charge(turn.app, brought)
        return brought

    cdef int push(self, Turn turn) except -1:
        cdef Link link = turn.link
        cdef Py_ssize_t index
        cdef int waiting = link.waiting.count
        if not waiting:
            return 0
        tidy(link)
        # Back-pressure: the packets stay, so this link fills too, and so on back to a source that waits.
        for index in range(PyTuple_GET_SIZE(turn.outputs)):
            if room_on(<Link>PyTuple_GET_ITEM(turn.outputs, index)) < waiting:
                return 0
        turn.app.now = self.clock
        turn.app.push(link)
        tidy(link)
        waiting = max(waiting - link.waiting.count, 0)
        self.charge(turn.app, waiting)
        return waiting

    cdef void charge(self, App app, int packets) noexcept:
        """One look at the clock ends this turn and begins the next. Polling in vain is nobody's time."""
        cdef int64_t before = self.clock
        self.clock = read_clock()
        if packets:
            app.packets += packets
            app.busy += self.clock - before
