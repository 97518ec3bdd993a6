"""What a diagnosis consists of. The rules, in `diagnosis/`, are slow to import and load on first use."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import overload

WIDTH = 100


@dataclass(frozen=True)
class Finding:
    code: str  # stable, for programs: docs/diagnosis.md lists them
    summary: str
    evidence: str
    spec: str
    next_step: str
    register: str | None = None  # its name in `device.regs` or `device.header`
    queue: str | None = None  # "rx", "tx" or "control"; on an 82599, as in "rx0"
    slot: int | None = None  # in the available ring
    descriptor: int | None = None

    def __str__(self) -> str:
        lines = textwrap.wrap(f"{self.summary} [{self.code}]", WIDTH, break_on_hyphens=False)
        for label, text in (("evidence", self.evidence), ("next", self.next_step), ("spec", self.spec)):
            lines += textwrap.wrap(
                text, WIDTH, initial_indent=f"{label:10}", subsequent_indent=" " * 10, break_on_hyphens=False
            )
        return "\n".join(lines)


class Diagnosis(Sequence[Finding]):
    """The findings about one port, root cause first. It is empty, and so false, if nothing is wrong."""

    def __init__(self, port: str, findings: Iterable[Finding] = (), unchecked: Iterable[str] = ()) -> None:
        self.port = port
        self.unchecked = tuple(unchecked)  # what could not be looked at, and why
        self._findings = tuple(findings)

    @property
    def codes(self) -> list[str]:
        return [finding.code for finding in self]

    def __len__(self) -> int:
        return len(self._findings)

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | Sequence[Finding]:
        return self._findings[index]

    def __repr__(self) -> str:
        count = {0: "nothing wrong found", 1: "1 finding"}.get(
            len(self), f"{len(self)} findings, cause first"
        )
        parts = [f"{self.port}: {count}"]
        parts += [f"{number}. " + str(each).replace("\n", "\n   ") for number, each in enumerate(self, 1)]
        parts += [textwrap.fill(f"Not checked: {each}", WIDTH) for each in self.unchecked]
        return "\n\n".join(parts)


def virtio_spec(section: str) -> str:
    return f"VirtIO 1.2, {section}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
