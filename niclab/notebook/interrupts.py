"""Stop, in a notebook: it waits until the kit has finished what must not be left half done.

A port that is half open, or a ring whose index has moved without its record, would break the next cell.
The drivers know nothing of this. The signal's handler looks at the stack to see where they are.
"""

import signal
import sys
import threading
import traceback
from types import FrameType

from niclab.notebook import debugger, frames

PATIENCE = 5.0  # seconds; after that, or if Stop is pressed again, the cell stops wherever it is
# The kit's functions of these names run to their end.
WHOLE = frozenset(
    {"connect", "open", "device", "plug", "watch", "close", "release", "Channel.call", "start"}
    | {"alloc", "free", "rx_batch", "tx_batch", "reclaim_sent", "queue_more", "take_more", "step"}
)

_overdue: threading.Timer | None = None


def checkpoint() -> None:
    """Compiled loops call this. On entering a function, Python handles signals and lets other threads run."""


def arm() -> None:
    """For the cell that begins. The kernel puts its own handler back after each."""
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_stop)


def _unfinished(innermost: FrameType | None) -> FrameType | None:
    """The outermost call that should end first. There is none if the user's own code is running."""
    found = None
    for frame, _ in traceback.walk_stack(innermost):
        if frames.is_users(frame) or frame.f_code is checkpoint.__code__:
            break
        if frames.is_kit(frame) and WHOLE & {frame.f_code.co_name, frame.f_code.co_qualname}:
            found = frame
    return found


def _stop_now() -> None:
    global _overdue
    if _overdue:
        sys.setprofile(None)
        _overdue.cancel()
        _overdue = None
    raise KeyboardInterrupt


def _on_stop(_signal: int, innermost: FrameType | None) -> None:
    global _overdue
    debugger.let_go()
    unfinished = _unfinished(innermost)
    if _overdue or unfinished is None or sys.getprofile():
        _stop_now()

    def watch(frame: FrameType, event: str, _value: object) -> None:
        if frame is unfinished and event == "return":
            _stop_now()

    _overdue = threading.Timer(PATIENCE, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    _overdue.daemon = True
    _overdue.start()
    sys.setprofile(watch)
