"""What a run measured, together with how far it can be trusted."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from niclab.traffic.histogram import Histogram
from niclab.traffic.methods import METHODS
from niclab.units import with_prefix, with_time_unit

FORMAT, VERSION = "niclab-traffic", 1


@dataclass(frozen=True)
class FlowResult:
    """The last four are None unless the flow is numbered and somebody receives."""

    pattern: str
    queue: int
    sent: int
    received: int | None = None
    lost: int | None = None
    duplicated: int | None = None
    reordered: int | None = None


@dataclass(frozen=True, repr=False)
class Result:
    sender: str
    receiver: str | None
    platform: str
    method: str | None  # None without a rate.
    clock: str  # Of the schedule and of `seconds`. A histogram names its own.
    flows: list[FlowResult]
    received: int | None  # Every frame that arrived, ours or not.
    fillers: int
    seconds: float  # From the first frame to the last.
    requested_pps: float | None
    kept_up: bool | None  # Whether all was sent, and the last frame within 0.2 % of its time.
    latest_ns: float | None  # The longest that a frame was overdue when the card got it.
    dropped_here: int  # By the receiving card, because the generator did not collect them in time.
    latency: Histogram | None
    cable: Histogram | str | None  # The latency of the cable alone, or why that is not known.

    @property
    def sent(self) -> int:
        return sum(flow.sent for flow in self.flows)

    @property
    def pps(self) -> float:
        return max(self.sent - 1, 0) / self.seconds if self.seconds else 0.0

    def _total(self, name: str) -> int | None:
        counts = [count for flow in self.flows if (count := getattr(flow, name)) is not None]
        return sum(counts) if counts else None

    @property
    def lost(self) -> int | None:
        """By their numbers. Frames without one can only be counted."""
        if self.received is not None and any(flow.lost is None for flow in self.flows):
            return max(self._total("lost") or 0, self.sent - self.received)
        return self._total("lost")

    @property
    def duplicated(self) -> int | None:
        return self._total("duplicated")

    @property
    def reordered(self) -> int | None:
        return self._total("reordered")

    def counts(self) -> dict[str, int]:
        names = ("sent", "received", "lost", "duplicated", "reordered")
        return {name: count for name in names if (count := getattr(self, name)) is not None}

    def as_json(self) -> dict[str, Any]:
        cable = {"not_measured": self.cable} if isinstance(self.cable, str) else None
        return {
            "format": FORMAT,
            "version": VERSION,
            **vars(self),
            **self.counts(),
            "pps": self.pps,
            "flows": [asdict(flow) for flow in self.flows],
            "latency": self.latency.as_json() if self.latency else None,
            "cable": self.cable.as_json() if isinstance(self.cable, Histogram) else cable,
        }

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of the latency. With `path` it is saved too."""
        from niclab.traffic.plots import latency_figure

        return latency_figure(self).saved(path)

    def __repr__(self) -> str:
        lines = [("frames", _listed(self.counts()))]
        if len(self.flows) > 1:
            for number, flow in enumerate(self.flows):
                counts = {name: count for name, count in list(vars(flow).items())[2:] if count is not None}
                lines.append((f"  flow {number}", f"{_listed(counts)} (queue {flow.queue})"))
        if self.sent and self.received == 0:
            lines.append(("", f"nothing reached {self.receiver}: does a cable or a forwarder lead there?"))
        if self.dropped_here:
            lines.append(
                ("", f"{self.dropped_here:,} were dropped by {self.receiver}, the generator's own port")
            )
        asked = f", asked for {with_prefix(self.requested_pps, 'pps')}" if self.requested_pps else ""
        time = with_time_unit(self.seconds * 1e9)
        lines.append(("rate", f"{with_prefix(self.pps, 'pps')} for {time} on {self.clock}{asked}"))
        if self.method:
            patterns = " and ".join(dict.fromkeys(flow.pattern for flow in self.flows))
            fillers = f" with {self.fillers:,} fillers" if self.fillers else ""
            lines.append(("pattern", f"{patterns}, by {METHODS[self.method]}{fillers}"))
            late = f"a frame was up to {with_time_unit(self.latest_ns or 0)} late"
            on_average = f", on average; {late}" if (self.latest_ns or 0) >= 1000 else ""
            lines.append(
                ("kept up", f"yes{on_average}" if self.kept_up else f"NO, not the traffic asked for; {late}")
            )
        else:
            lines.append(("kept up", "no rate was set, so it sent as fast as it could"))
        if self.latency:
            lines += [("latency", str(self.latency)), ("cable alone", str(self.cable))]
        return "\n".join(f"{name:<12} {text}" for name, text in lines)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
