"""The 82599 model's packet rate against that of QEMU's VirtIO NIC, with the same loop at batch 32.

./lab python benchmarks/model_rate.py
"""

import statistics
import sys
import time
from functools import partial

import niclab
from niclab.measure import repeat
from pydriver import Batch

TARGET = 5.0
SECONDS = 1.0
IN_FLIGHT = 480  # less than the receive ring holds, since nothing holds a sender back on the 82599
FRAME = bytes.fromhex("ffffffffffff 020000000001 88b5").ljust(60, b"\0")


def mpps(nic: str, far_end_open: bool) -> float:
    """Frames that arrive, or with the far end closed, that are sent. One thread drives both ends."""
    with niclab.connect(nic=nic, platform="embedded", private=True) as lab:
        near = lab.open("a0", driver="cython")
        rx = lab.open("a1", driver="cython").rx_path() if far_end_open else None
        near.wait_for_link()
        tx, outgoing, incoming = near.tx_path(), Batch(lab.pool), Batch(lab.pool)
        sent = arrived = 0
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS:
            if rx is None or sent - arrived <= IN_FLIGHT - outgoing.capacity:
                outgoing.fill(FRAME)
                sent += tx.send(outgoing)
            if rx is not None:
                arrived += rx.receive(incoming)
                incoming.free()
        return (arrived if far_end_open else sent) / elapsed / 1e6


def main() -> int:
    cases = {"across a cable": True, "towards a closed end": False}
    trials = {(case, nic): partial(mpps, nic, cases[case]) for case in cases for nic in ("82599", "virtio")}
    rates = repeat(trials, repeats=5)
    met = True
    for case in cases:
        model, qemu = rates[case, "82599"], rates[case, "virtio"]
        ratio = statistics.median(a / b for a, b in zip(model.values, qemu.values, strict=True))
        print(f"{case}: model {model} Mpps, QEMU {qemu} Mpps: {ratio:.1f} times (target: {TARGET:g})")
        met &= ratio >= TARGET
    return not met


if __name__ == "__main__":
    sys.exit(main())
