"""The steps of lab 9. Each brings out one bug, and none brings out a later step's.

A failure here gives the symptom and the tool to take up. Finding the cause is the task.
"""

from niclab.grading.author import step
from niclab.labkit import Feature, Hardware, Status

DIAGNOSE = "the driver sees no error. Run the workbench, and ask diagnose() for the state of the card"


class Setup:
    def __init__(self, case, device):
        self.case, self.size = case, case.random.choice([8, 16])
        self.pool = case.pool(4 * self.size)
        self.driver = case.student.Driver(Hardware(device), self.pool, self.size)

    def send(self, count, because="the ring has room"):
        """Queue `count` frames, for which there is room, and return them."""
        frames = self.case.frames(count)
        queued = self.driver.tx_batch([self.pool.alloc(frame) for frame in frames])
        self.case.expect(queued == count, f"it takes all {count}", f"it takes {queued}", because)
        return frames

    def expect_received(self, wanted, because):
        packets = self.driver.rx_batch(self.size)
        self.case.expect_frames(list(map(bytes, packets)), wanted, "from rx_batch", because)
        for packet in packets:
            packet.free()

    def expect_no_leak(self, sending=0):
        out, due = self.pool.capacity - self.pool.available, self.size + sending
        because = "those in the receive ring, and those that the card has not sent yet"
        self.case.expect(out == due, f"{due} buffers in use", str(out), because)


def scripted(case):
    nic = case.scripted()
    return nic, Setup(case, nic)


@step(1, "the card does not come up", points=2)
def test_bring_up(case):
    nic, setup = scripted(case)
    because = "trace the constructor, and read what each write changes"
    status, accepted = nic.file.status, nic.file.accepted_features
    case.expect(status & Status.DRIVER_OK, "DRIVER_OK", Status.names(status) or "0", because)
    wanted = Feature.VERSION_1 | Feature.MAC
    case.expect(accepted == wanted, Feature.names(wanted), Feature.names(accepted), because)
    case.expect(len(nic.queues) == 2, "2 queues", str(len(nic.queues)), because)
    mac = setup.driver.mac()
    case.expect(mac == nic.layout.mac, nic.layout.mac.hex(":"), mac.hex(":"), because)


@step(2, "nothing is sent", points=2)
def test_send(case):
    nic, setup = scripted(case)
    frames = setup.send(3)
    case.expect_frames(nic.transmit(), frames, because=DIAGNOSE)


def arrive(case, nic, count, because):
    frames = case.frames(count)
    case.note(f"{count} frames arrive")
    taken = sum(nic.receive(frame) for frame in frames)
    case.expect(taken == count, f"the card has buffers for all {count}", f"it knows of {taken}", because)
    return frames


@step(3, "received frames are not what was sent", points=2)
def test_receive(case):
    nic, setup = scripted(case)
    frames = arrive(case, nic, 3, DIAGNOSE)
    setup.expect_received(frames, "stop in rx_batch, and see in what way a packet differs, and by how much")


@step(4, "reception stops after a while", points=2)
def test_keep_receiving(case):
    nic, setup = scripted(case)
    because = "it worked at first: compare a trace of the constructor's end with one of rx_batch"
    for _ in range(3):
        setup.expect_received(arrive(case, nic, setup.size - 2, because), because)
    setup.expect_no_leak()


@step(5, "a buffer is freed while the card has it", points=3)
def test_any_order(case):
    nic, setup = scripted(case)
    waiting = []
    for _ in range(4):
        waiting += setup.send(setup.size - len(waiting))
        setup.expect_no_leak(sending=setup.size)
        case.expect(nic.running and len(nic.tx.held) == setup.size, "a full ring", "none", DIAGNOSE)
        chosen = case.random.sample(range(1, setup.size), case.random.randint(2, 5))  # never the oldest
        chains = [nic.tx.held[n] for n in chosen]
        case.note(f"the card sends and returns descriptors {[chain.head for chain in chains]}")
        case.expect_frames(nic.transmit(chains), [waiting[n] for n in chosen], because=DIAGNOSE)
        waiting = [frame for n, frame in enumerate(waiting) if n not in chosen]


@step(6, "sending stops after a long time", points=3)
def test_long_run(case):
    nic, setup = scripted(case)
    case.expect(nic.running and len(nic.queues) == 2, "a card that runs", "one that does not", DIAGNOSE)
    nic.tx.start_at(sent := 65536 - setup.size - case.random.randint(1, setup.size - 1))
    case.note(f"time passes, in which {sent} frames are sent")
    for _ in range(4):
        because = "the card has sent and returned everything: stop in the call, and see why it finds no room"
        frames = setup.send(setup.size, because)
        case.expect_frames(nic.transmit(), frames, because=DIAGNOSE)
        setup.expect_no_leak(sending=setup.size)


@step(7, "now and then a frame is left behind", points=3)
def test_race(case):
    nic, setup = scripted(case)
    case.expect(nic.running and len(nic.queues) == 2, "a card that runs", "one that does not", DIAGNOSE)
    nic.tx.poll()
    case.note("the card is polling")
    frames = setup.send(2)
    because = "do not ring the doorbell while the card has set NO_NOTIFY. Your fix must keep that rule"
    case.expect(not nic.tx.doorbells, "no doorbell", str(nic.tx.doorbells), because)
    case.expect_frames(nic.transmit(), frames, because=DIAGNOSE)
    published = nic.tx.next_avail

    def fall_asleep(kind):
        """At the worst moment: after the store to avail.idx, and before that is visible."""
        nic.before_barrier = lambda kind: None
        nic.look()
        if kind == "full" and nic.tx.next_avail != published:
            nic.tx.want_doorbell()
        else:
            nic.before_barrier = fall_asleep

    nic.before_barrier = fall_asleep
    case.note("the card stops polling just as the next frame is published")
    frames = setup.send(1)
    because = (
        "both sides wrote and then read, and neither saw the other's write. "
        "Read the trace, and ask which accesses a CPU may reorder"
    )
    case.expect(nic.tx.doorbells, "the frame is sent", "it stays in the ring, and the card sleeps", because)
    case.expect_frames(nic.transmit(), frames, because=DIAGNOSE)


@step(8, "some frames never arrive", points=3)
def test_on_qemu(case):
    [cable] = case.qemu()
    setup = Setup(case, cable.device)
    for lengths in ((60, 1000), (1400, 1500, 1514, 64), (1501, 1513, 60), *[(60, 1514, 300)] * 3):
        frames = [case.frames(1, length, length)[0] for length in lengths]
        case.note(f"frames of {', '.join(map(str, lengths))} bytes arrive")
        cable.send(frames)
        setup.expect_received(frames, "find out in the workbench which frames get through, and which do not")
        frames = setup.send(case.random.randint(3, setup.size))
        case.expect_frames(cable.frames(), frames, because=DIAGNOSE)
    cable.send(frames := case.frames(2 * setup.size))
    case.note(f"{len(frames)} frames arrive, and wait on the cable until there are buffers")
    for half in (frames[: setup.size], frames[setup.size :]):
        setup.expect_received(half, DIAGNOSE)
