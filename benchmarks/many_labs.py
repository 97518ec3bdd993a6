"""Many embedded labs passing traffic at once: `./lab python benchmarks/many_labs.py [COUNT]`.

Each student is a process that stands for a Jupyter kernel. What is measured is what their lab adds to that:
the lab process, QEMU and its guard. Resident memory counts shared libraries once for each process, so it
is an upper bound; the proportional share is what one more lab really costs.
"""

import multiprocessing
import sys
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier, Event

import psutil

import niclab

TARGET_MB, TARGET_COUNT = 100, 50
BATCH, LEAST_ROUNDS, PATIENCE = 32, 100, 240


def student(number: int, ready: Barrier, stop: Event, reports: "Queue[int]") -> None:
    frames = [f"lab {number}, frame {n}".encode().ljust(1000) for n in range(BATCH)]
    with niclab.connect(platform="embedded", private=True) as lab:
        a0, a1, b0, b1 = map(lab.open, ("a0", "a1", "b0", "b1"))
        reports.put(lab.platform.query("a0", "qemu")["pid"])
        ready.wait(PATIENCE)
        rounds = 0
        while not stop.is_set():
            for sender, receiver in ((a0, a1), (b1, b0)):
                sender.send(frames, timeout=PATIENCE)
                if receiver.receive(timeout=PATIENCE, count=BATCH) != frames:
                    sys.exit(f"lab {number} lost a frame, or got another lab's")
            if (rounds := rounds + 1) == LEAST_ROUNDS:
                reports.put(0)
        reports.put(2 * BATCH * rounds)


def megabytes(qemu: int) -> tuple[float, float]:
    lab = psutil.Process(qemu).parent()
    usage = [each.memory_full_info() for each in (lab, *lab.children())]
    return sum(each.rss for each in usage) / 1e6, sum(each.pss for each in usage) / 1e6


def main(count: int) -> None:
    context = multiprocessing.get_context("fork")
    ready, stop, reports = context.Barrier(count), context.Event(), context.Queue()
    students = [
        context.Process(target=student, args=(n, ready, stop, reports), daemon=True) for n in range(count)
    ]
    for each in students:
        each.start()
    qemus = [pid for pid in (reports.get(timeout=PATIENCE) for _ in range(2 * count)) if pid]
    resident, proportional = zip(*map(megabytes, qemus), strict=True)  # while all are still sending
    stop.set()
    frames = [reports.get(timeout=PATIENCE) for _ in students]
    for each in students:
        each.join()
    met = max(resident) < TARGET_MB and not any(each.exitcode for each in students)
    print(
        f"{len(set(qemus))} labs at once passed {sum(frames)} frames with no loss, each {min(frames)} or more"
    )
    print(
        f"the largest: {max(resident):.0f} MB resident, {max(proportional):.0f} MB as its proportional share"
    )
    print(f"{'met   ' if met else 'MISSED'}  {max(resident) / TARGET_MB:.2f} x the target of {TARGET_MB} MB")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else TARGET_COUNT)
