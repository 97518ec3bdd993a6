"""One run of the generator: the loop that sends what is due, and takes in what comes back."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from niclab.apps.app import MAX_BATCH, App
from niclab.apps.pacer import MAX_LAG, Pacer
from niclab.traffic import gaps, methods
from niclab.traffic.arrivals import Arrivals, Sink
from niclab.traffic.clocks import Clock
from niclab.traffic.flows import Traffic
from niclab.traffic.forwarder import TimedForwarder
from niclab.traffic.frames import Numbers
from niclab.traffic.histogram import Histogram
from niclab.traffic.lanes import NOTHING, Lane
from niclab.traffic.result import FlowResult, Result
from niclab.traffic.schedule import Block, schedule
from niclab.traffic.stamps import HardwareStamps, SoftwareStamps
from pydriver import DeviceTimeoutError, Extra, Nic
from pydriver.nic import BATCH

TOLERANCE = 0.002  # A generator whose mean rate is off by more has not kept up.
# Nothing is sent while a block is made. So blocks are small when frames must be on time, and else large.
BLOCK_BYTES, PUNCTUAL_BLOCK = 1 << 19, 256
STEPPED_DEPTH = 128  # A stepped card cannot run dry, and with less in its ring more frames can be timed.
POLL = 1e3  # How often a stepped run looks for something that does not say when it will happen.
LINGER, STEPPED_LINGER = 500e6, 2e6  # The silence after which frames that have not arrived are lost.
WAKING = 2e6  # An emulated card that was idle may start this much after it got its first frame.
STUCK_AFTER = 3e9  # For a run that should end by itself, a card that sends nothing for so long is stuck.

Beside = TimedForwarder | Callable[[], object]


class Generator(App):
    """Made by a `Tester`. Times are nanoseconds of `clock`, from the first frame."""

    def __init__(
        self,
        sender: Nic,
        receiver: Nic | None,
        flows: Sequence[Traffic],
        *,
        clock: Clock,
        first_stream: int,
        method: str = "software",
        count: int | None = None,
        duration: float | None = None,
        batch: int = BATCH,
        stamps: HardwareStamps | SoftwareStamps | None = None,
        cable: Histogram | str | None = None,
        forwarder: Beside | None = None,
        sink: Sink | None = None,
    ) -> None:
        # Gap filling lives on a ring that never runs dry, so it queues all that it can at a time.
        super().__init__(
            [sender, *([receiver] if receiver else [])], MAX_BATCH if method == "gaps" else batch
        )
        self.sender, self.receiver, self.flows, self.method, self.clock = (
            sender,
            receiver,
            flows,
            method,
            clock,
        )
        self._stamps, self._cable, self._forwarder = stamps, cable, forwarder
        self._line_rate = sender.link_speed
        self._paced = flows[0].paced
        self._punctual = self._paced and method == "software"  # Otherwise the card decides when frames leave.
        self._duration = math.inf if duration is None else duration * 1e9
        self._limits = methods.limits(sender, flows) if method == "hardware" else {}
        self._blocks = self._schedule(first_stream, math.inf if count is None else count)
        self._queue_of = np.array([flow.queue for flow in flows])
        queues = sorted({flow.queue for flow in flows})
        self._lanes = {queue: Lane(sender, queue, len(flows), stamps, method == "gaps") for queue in queues}
        streams = {first_stream + index: index for index, flow in enumerate(flows) if flow.numbered}
        self._arrivals = Arrivals(receiver, self._elapsed, streams, stamps, sink) if receiver else None
        self._takes_turns = bool(receiver) or len(queues) > 1  # If not, a lane may fill its ring in one go.
        self._pacer = Pacer(clock.now)
        self._start: float | None = None
        self._sending = True
        self._cut_short = False
        self.broke_off = False  # By an error or by Ctrl-C, so that frames may still be on their way.
        self._late = 0.0
        self._last_handed = self._last_moved = 0.0
        self._drained: float | None = None  # When the card was seen to have sent the last frame.
        self._in_rings = 0
        self._dropped_before = self._dropped_here = 0

    def _schedule(self, first_stream: int, count: float) -> Iterator[Block]:
        large = max(PUNCTUAL_BLOCK, int(BLOCK_BYTES / sum(max(flow.mean_size, 1) for flow in self.flows)))
        size = int(min(count, PUNCTUAL_BLOCK if self._paced and self.method != "hardware" else large))
        duration = self._duration if self._paced else math.inf
        blocks = schedule(self.flows, first_stream, self._line_rate, size, count, duration)
        return gaps.filled(blocks, self._line_rate or 0) if self.method == "gaps" else blocks

    def _elapsed(self) -> float:
        if self._start is None:
            self._start = self._pacer.origin = self.clock.now()
        return self.clock.now() - self._start

    # The loop

    def run(self, duration: float | None = None, on_tick: Callable[[], None] | None = None) -> None:
        self.broke_off = True
        try:
            if self._arrivals:
                self._arrivals.discard_waiting()
            if isinstance(self._forwarder, TimedForwarder):
                self._forwarder.begin(self.clock.now())
            for queue, rate in self._limits.items():
                self.sender.queues[queue].rate_limit = rate
            self._dropped_before = self._own_drops()
            self._next_block()
            super().run(duration, on_tick)
            self._dropped_here = self._own_drops() - self._dropped_before
        finally:
            self._stop_sending()
            for queue in () if self.sender.closed else self._limits:
                self.sender.queues[queue].rate_limit = None
        self.broke_off = False

    def step(self) -> bool:
        moved = self._sending and self._send()
        if not self._sending and self._drained is None:
            self._in_rings, before = sum(lane.path.reclaim() for lane in self._lanes.values()), self._in_rings
            moved |= self._in_rings != before
            if not self._in_rings:
                self._drained = self._last_moved = self._elapsed()
        if isinstance(forwarder := self._forwarder, TimedForwarder):
            if self.clock.stepped:
                forwarder.skip_empty_rounds(self.clock.now())
            moved |= forwarder.poll(self.clock.now())
        elif forwarder:
            moved |= bool(forwarder())
        if self._arrivals:
            moved |= self._arrivals.poll() if self._drained is None else self._straggler(self._arrivals)
        if moved:
            self._last_moved = self._elapsed()
        return moved

    def _straggler(self, arrivals: Arrivals) -> bool:
        """Only a frame that we miss is a reason to wait on. Strangers' frames and copies may never stop."""
        missing = self._missing(arrivals)
        return arrivals.poll() and self._missing(arrivals) < missing

    def _missing(self, arrivals: Arrivals) -> int:
        sent = self._sent()
        by_count = max(0, int(sent.sum()) - arrivals.received)  # All that tells of frames without a number.
        return by_count + sum(max(0, int(sent[flow]) - arrivals.distinct(flow)) for flow in arrivals.checks)

    def _send(self) -> bool:
        now, sent = self._elapsed(), 0
        # A sender that is too slow for its schedule still ends on time, with frames left over.
        if now > self._duration + (MAX_LAG if self._paced else 0):
            self._cut_short = self._paced
            self._stop_sending()
            return False
        position = self._pacer.position(self._next_due()) if self._punctual else 0.0
        left = 0
        for lane in self._lanes.values():
            due, count = lane.next_due, lane.left
            if self._punctual:
                count = int(lane.block.due.searchsorted(position, "right")) - lane.handed
            elif self.clock.stepped:
                count = STEPPED_DEPTH - lane.path.reclaim()
            if self._takes_turns:
                count = min(count, self._batch)
            if count := lane.send(count, self._batch, now):
                sent += count
                if now - due > self._late:
                    self._late = now - due
            left += lane.left
        if sent:
            self.taken += sent
            self._last_handed = now
        if not left:
            self._next_block()
        return sent > 0

    def _next_due(self) -> float:
        """When the next frame should leave or, if all have been handed over, the last."""
        waiting = [lane.next_due for lane in self._lanes.values() if lane.left]
        return min(waiting) if waiting else self._last_due()

    def _next_block(self) -> None:
        block = next(self._blocks, None)
        if block is None:
            self._stop_sending()
            return
        for queue, lane in self._lanes.items():
            lane.begin(block if len(self._lanes) == 1 else block[self._queue_of[block.flow] == queue])

    def _stop_sending(self) -> None:
        self._sending = False
        for lane in self._lanes.values():
            lane.begin(NOTHING)

    def wind_down(self) -> None:
        super().wind_down()
        self._stop_sending()

    def done(self) -> bool:
        if self._drained is None:
            return False
        linger = STEPPED_LINGER if self.clock.stepped else LINGER
        if isinstance(self._forwarder, TimedForwarder):
            if self._forwarder.holds_frames:
                return False
            linger += self._forwarder.empty_round  # For so long, frames may lie in its ring unseen.
        return not self._on_their_way() or self._elapsed() - self._last_moved >= linger

    def _on_their_way(self) -> bool:
        if not self._arrivals:
            return self._forwarder is not None
        if self._sending and self.method != "gaps":  # A cheap answer, while it is asked all the time.
            return self._arrivals.received < self.taken
        return self._missing(self._arrivals) > 0

    def idle(self) -> None:
        now, stepped = self._elapsed(), self.clock.stepped
        due = self._next_due()
        if self._drained is not None:
            wait = (STEPPED_LINGER if stepped else LINGER) / 100
        elif self._punctual and self._sending and (early := due - self._pacer.position(due)) > 0:
            wait = early
        else:
            # The ring is full, or is being emptied. Come back when half of what is in it has left.
            wait = max((due - now) / 2 if self._paced else 0, POLL if self._sending else POLL / 10)
            self._check_not_stuck(now - max(self._last_moved, due if self._paced else 0))
            wait = max(wait, (now - self._last_moved) / 8 if now > due else 0)
        if self._on_their_way():
            if not stepped:
                wait = min(wait, 0 if self._forwarder or now - self._last_moved < 20e6 else 1e6)
            elif isinstance(self._forwarder, TimedForwarder):
                wait = min(wait, self._forwarder.wakes_at - self.clock.now())
            elif self._forwarder or isinstance(self._stamps, SoftwareStamps):
                wait = min(wait, POLL)
        self.clock.wait(wait)

    def _check_not_stuck(self, silence: float) -> None:
        if silence > STUCK_AFTER:
            raise DeviceTimeoutError(
                f"{self.sender.name} has sent nothing for {STUCK_AFTER / 1e9:g} s. A far end that is open "
                "but does not receive holds the sender back: receive there, or close it"
            )

    # What came of it

    def _own_drops(self) -> int:
        if not self.receiver or not self.receiver.supports(Extra.COUNTERS):
            return 0
        counters = self.receiver.counters()
        return counters.rx_missed + counters.rx_no_descriptor

    def _last_due(self) -> float:
        return max(lane.last_due for lane in self._lanes.values())

    def _sent(self) -> Numbers:
        return np.asarray(sum(lane.counts()[:-1] for lane in self._lanes.values()))

    def _flow_results(self) -> list[FlowResult]:
        results = []
        for index, (flow, sent) in enumerate(zip(self.flows, self._sent().tolist(), strict=True)):
            counts: tuple[int, ...] = ()
            if self._arrivals and (check := self._arrivals.checks.get(index)):
                lost = max(0, sent - self._arrivals.distinct(index))
                counts = check.numbered, lost, check.duplicated, check.reordered
            results.append(FlowResult(str(flow.pattern), flow.queue, sent, *counts))
        return results

    def result(self) -> dict[str, int]:
        return self.report().counts()

    def report(self) -> Result:
        """The result so far."""
        flows, span = self._flow_results(), self._last_due()
        sent = sum(flow.sent for flow in flows)
        # When the last frame left: software knows, and a card can only be seen to have finished.
        end = self._last_handed if self._punctual or self._drained is None else self._drained
        rates = [methods.frames_per_second(flow, self._line_rate) for flow in self.flows]
        requested = None
        if self._paced:
            requested = sum(filter(None, rates)) if all(rates) else (sent - 1) / span * 1e9 if span else None
        on_time = abs(end - span) <= TOLERANCE * span + self.clock.slack + self._cards_slack()
        return Result(
            sender=self.sender.name,
            receiver=self.receiver.name if self.receiver else None,
            platform=self.sender.device.platform.name,
            method=self.method if self._paced else None,
            clock=self.clock.name,
            flows=flows,
            received=self._arrivals.received if self._arrivals else None,
            fillers=sum(int(lane.counts()[-1]) for lane in self._lanes.values()),
            seconds=end / 1e9,
            requested_pps=requested,
            kept_up=on_time and not self._cut_short if self._paced else None,
            latest_ns=self._late if self._paced else None,
            dropped_here=self._dropped_here,
            latency=self._stamps.histogram if self._stamps else None,
            cable=self._cable,
        )

    def _cards_slack(self) -> float:
        """A card reports a frame when it has ended, and a limiter spaces frames by their sizes."""
        slowest = min(self._limits.values(), default=self._line_rate or math.inf)
        waking = 0.0 if self.clock.stepped else WAKING
        return 0.0 if self._punctual else waking + 2 * 8e9 * gaps.LONGEST / slowest
