"""One step being graded: its seed, its devices, the student's code, and the story so far."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from random import Random
from types import ModuleType
from typing import Any, NoReturn

from niclab.grading import extension
from niclab.grading.answers import Answer
from niclab.grading.bench import Bench, Cable
from niclab.grading.failure import Failure
from niclab.grading.nursery import Nursery
from niclab.grading.student import Breakpoint, Proxy, Student
from niclab.labkit import Memory, Packet, Pool
from niclab.labkit.packets import why_gone
from niclab.scripted import ScriptedNic
from pydriver import DriverError

STORY_START, STORY_END = 3, 9  # of a long story, a failure tells this many events from each end


class StepPool(Pool):
    """A step has made it large enough. So if the step finds it empty, that is the fault of the answer."""

    def _when_empty(self) -> Exception:
        saw = f"all {self.capacity} buffers of the pool are in use"
        return Failure("a free buffer in the pool", saw, "a leak: some buffers were never freed")


class Case:
    def __init__(
        self, answer: Answer, step: int, seed: int, nursery: Nursery, stop: Breakpoint | None = None
    ) -> None:
        self.random = Random(f"{answer.lab.name} {step} {seed}")
        self.language = answer.language
        self.starter: ModuleType = answer.lab.contract  # for the record types that it defines
        self.bench = Bench(self.random)
        self.runner = Student(answer, self.bench, nursery, self._note_call, stop)
        self.student: Any = Proxy(self.runner, self.starter)
        self._story: list[str] = []
        self._call = 0  # the number of the event that tells of the latest call
        self._aloud = stop is not None
        self._answer, self._nursery = answer, nursery

    def through(self, harness: ModuleType, compiled: bool = False) -> Any:
        """Like `student`, for a module of the kit that runs in the student's process and calls their code.

        `metered.py` is one. With `compiled`, it is given the answer as Cython compiles it.
        """
        self.runner.harness = {"harness": harness.__name__}
        if compiled:
            self.runner.harness["extension"] = str(extension.build(self._answer, self._nursery.workshop()))
        return Proxy(self.runner, harness)

    # Devices, memory and frames

    def scripted(self, **layout: Any) -> ScriptedNic:
        """A scripted VirtIO NIC, drawn from the seed but for the given members of its `Layout`."""
        return self.bench.scripted(**layout)

    def qemu(self, count: int = 1, nic: str = "virtio", options: str = "") -> list[Cable]:
        """Up to three of QEMU's cards, in slots drawn from the seed. `options` are device properties."""
        return self.bench.qemu(count, nic, options)

    def alloc_dma(self, size: int) -> Memory:
        return (self.bench.platform or self.bench.scripted_platform()).dma.alloc(size)

    def pool(self, capacity: int = 64) -> Pool:
        """A pool that fails the step if a buffer is freed while a scripted device has it."""
        self.bench.pools.append(StepPool(self.alloc_dma, capacity))
        return self.bench.pools[-1]

    def virtual_address(self, memory: Memory) -> int:
        """Where the student's process sees a block of DMA memory."""
        self.runner.start()
        return self.runner.ram_virtual_address + memory.device_address - self.bench.ram()[1]

    def frames(self, count: int, shortest: int = 60, longest: int = 200) -> list[bytes]:
        """Frames that no answer can know beforehand: broadcasts, of an EtherType kept for experiments."""
        header = b"\xff" * 6 + b"\x02" + self.random.randbytes(5) + b"\x88\xb5"
        lengths = [self.random.randint(shortest, longest) for _ in range(count)]
        return [header + self.random.randbytes(length - len(header)) for length in lengths]

    # Judging

    def note(self, event: str) -> None:
        """Add to the story that a failure tells. With a leading space it continues the last event."""
        if event.startswith(" "):
            self._story[-1] += event
        else:
            self._story.append(event)
        if self._aloud:
            print(f"  {event}" if event.startswith(" ") else f"{len(self._story)}. {event}", flush=True)

    def _note_call(self, event: str) -> None:
        """A result continues its call's event, unless something happened during the call."""
        self.note(f"the call{event}" if event.startswith(" ") and len(self._story) > self._call else event)
        self._call = len(self._story)

    def fail(self, expected: str, saw: str, because: str = "", look_at: str = "") -> NoReturn:
        """End the step. Without `because`, the device's own diagnosis stands in."""
        self.bench.sync()  # a broken rule is the cause, where a wrong outcome is only the effect
        for device in () if because else self.bench.devices:
            with suppress(DriverError):
                for finding in device.diagnose():
                    if finding.is_note and finding.queue:  # such as a ring that this step leaves empty
                        continue
                    raise Failure(expected, saw, f"{finding.summary}\n{finding.evidence}", finding.spec)
        raise Failure(expected, saw, because, look_at)

    def expect(self, holds: object, expected: str, saw: str, because: str = "", look_at: str = "") -> None:
        if not holds:
            self.fail(expected, saw, because, look_at)

    def take_back(self, packets: Sequence[Packet]) -> None:
        """Free the packets that the student's code did not queue. It must have left them alone."""
        for packet in packets:
            expected, gone = "packets that did not fit still belong to the caller", why_gone(packet)
            self.expect(not gone, expected, f"one was {gone}", "the caller may want to send it later")
            packet.free()

    def expect_frames(
        self,
        seen: Sequence[bytes],
        wanted: Sequence[bytes],
        where: str = "on the cable",
        because: str = "",
        look_at: str = "",
    ) -> None:
        if list(seen) != list(wanted):
            expected = f"{len(wanted)} frame{'s' * (len(wanted) != 1)} {where}, unchanged and in order"
            self.fail(expected, _difference(list(seen), list(wanted)), because, look_at)

    def story(self) -> list[str]:
        events = [f"{number}. {event}" for number, event in enumerate(self._story, 1)]
        if len(events) > STORY_START + STORY_END + 1:
            return [*events[:STORY_START], "...", *events[-STORY_END:]]
        return events


def _difference(seen: list[bytes], wanted: list[bytes]) -> str:
    if sorted(seen) == sorted(wanted):
        return "the right frames in another order"
    for number, (got, sent) in enumerate(zip(seen, wanted, strict=False), 1):
        if got == sent:
            continue
        if got in wanted:
            return f"{len(seen)} frames; in place {number} is frame {wanted.index(got) + 1}"
        if got.startswith(b"\xdd" * 14):
            return f"frame {number} is filled with 0xdd. So its buffer is free, or was never written"
        size = f"has {len(got)} bytes, not {len(sent)}" if len(got) != len(sent) else "has the right length"
        at = next((n for n, (one, other) in enumerate(zip(got, sent, strict=False)) if one != other), None)
        if at is None:
            return f"frame {number} {size}"
        found, right = (frame[at : at + 8].hex(" ") for frame in (got, sent))
        return f"frame {number} {size}; from byte {at} it reads {found}, not {right}"
    return str(len(seen) or "none")
