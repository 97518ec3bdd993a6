"""Sending into a cable and receiving at its far end, with nothing lost in between."""

import time

from niclab.apps.app import App
from niclab.apps.receiver import Receiver
from pydriver import DeviceTimeoutError, Packet

# An embedded cable holds its sender back. A VM's may be a UDP tunnel, which drops what overflows a socket
# buffer of about 200 KiB. That has room for 32 of the longest frames.
EMBEDDED_WINDOW, WINDOW = 256, 32
LOST_AFTER = 2.0  # Seconds of silence after which frames that have left are given up on.
MAX_SILENCES = 3  # So many of those in a row mean that the cable leads nowhere.


class Transfer(App):
    """Runs a sender or forwarder in step with a receiver, with at most `window` frames between them.

    To change the batch size or the rate, change those of `source`.
    """

    def __init__(self, source: App, receiver: Receiver, window: int | None = None) -> None:
        super().__init__([*source.nics, receiver.nic])
        self.source, self.receiver = source, receiver
        source.unsent = self.unsent  # Only our loop runs, so only we look at the cards.
        embedded = receiver.nic.device.platform.name == "embedded"
        self.window = window or (EMBEDDED_WINDOW if embedded else WINDOW)
        self._given_up = 0
        self._silences = 0
        self._last_news = time.monotonic()

    def in_flight(self) -> int:
        return max(0, self.source.taken - self.receiver.taken - self._given_up)

    def step(self) -> bool:
        self.source.allowed = self.source.taken + self.window - self.in_flight()
        sent, received = self.source.step(), self.receiver.step()
        if received:
            self._silences = 0
        if sent or received:
            self._last_news = time.monotonic()
        elif self.in_flight() and time.monotonic() - self._last_news > LOST_AFTER and self.source.all_sent():
            self._give_up_waiting()
        return sent or received

    def _give_up_waiting(self) -> None:
        self._given_up += self.in_flight()
        self._silences += 1
        if self._silences == MAX_SILENCES:
            raise DeviceTimeoutError(
                f"frames are being sent, but none has reached {self.receiver.nic.name} for "
                f"{MAX_SILENCES * LOST_AFTER:g} s. Check that a cable or a forwarder leads there"
            )

    def held(self) -> list[Packet]:
        return self.source.held()

    def release(self) -> None:
        self.source.release()

    def busy(self) -> None:
        super().busy()
        self.source.busy()

    def idle(self) -> None:
        if self.in_flight():
            self.nap()
        else:
            self.source.idle()

    def wind_down(self) -> None:
        super().wind_down()
        self.source.wind_down()

    def done(self) -> bool:
        return self.source.done() and not self.in_flight()

    def result(self) -> dict[str, int]:
        # The sequence check cannot see that the last frames are missing, or any of a replay. We can.
        source, received = self.source.result(), self.receiver.result()
        distinct = self.receiver.taken - self.receiver.sequence.duplicated
        return source | received | {"lost": max(0, self.source.taken - source["unsent"] - distinct)}
