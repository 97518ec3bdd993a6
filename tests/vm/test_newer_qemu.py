"""The embedded platform on Debian 13's QEMU 10, and on QEMU 11 from its backports."""

import subprocess
import time

import pytest

import niclab

pytestmark = [pytest.mark.vm, pytest.mark.long, pytest.mark.timeout(1200)]


@pytest.mark.parametrize("nic", ["virtio", "virtio-legacy"])
def test_frames_pass_and_the_indices_wrap(newer_qemu, nic, monkeypatch, request):
    version = subprocess.run([newer_qemu, "--version"], capture_output=True, text=True, check=True).stdout
    assert f"version {request.node.callspec.params['newer_qemu']}." in version
    monkeypatch.setenv("NICLAB_QEMU", str(newer_qemu))
    with niclab.connect(platform="embedded", nic=nic) as lab:
        a, b = lab.open("a0"), lab.open("a1", mode="interrupt")
        for start in range(0, 70_000, 200):
            frames = [number.to_bytes(60) for number in range(start, start + 200)]
            a.send(frames)
            deadline = time.monotonic() + 60
            assert b.receive(60, len(frames)) == frames
            assert time.monotonic() < deadline, "the frames were there, but no interrupt said so"
