"""The steps of lab 4. Each judges the state that the device is left in; the device judges the way there."""

from dataclasses import replace

from niclab.grading.author import step
from niclab.labkit import Card, Feature, Hardware, Port, Queue, Region, Status
from niclab.scripted.layout import IMPLEMENTED_FEATURES
from pydriver.virtio.registers import NO_VECTOR, CommonConfig
from pydriver.virtio.rings import RingLayout
from pydriver.virtio.transport import find_structures

SEQUENCE = "VirtIO 1.2, 3.1.1"
QUEUES = "VirtIO 1.2, 4.1.5.1.3"
NEEDS = "VirtIO 1.2, 5.1.3.1"
STATUS, VECTOR = CommonConfig.device_status.offset, CommonConfig.queue_msix_vector.offset
BASIC = Feature.VERSION_1 | Feature.MAC
EXTRAS = [Feature.STATUS, Feature.MRG_RXBUF, Feature.INDIRECT_DESC, Feature.EVENT_IDX]
TSO4, TSO6, ECN = 1 << 11, 1 << 12, 1 << 13
STARTED = Status.ACKNOWLEDGE | Status.DRIVER
RUNNING = STARTED | Status.FEATURES_OK | Status.DRIVER_OK
COMMAND, BUS_MASTER = 0x0502, 0x4
MAX_ACCESSES = 2500


def names(features):
    if features is None:
        return "None"
    ours = {TSO4: "HOST_TSO4", TSO6: "HOST_TSO6", ECN: "HOST_ECN"}
    bits = [1 << bit for bit in range(64) if features >> bit & 1]
    return " | ".join(ours.get(bit) or Feature.names(bit) for bit in bits) or "no features"


class Common(Region):
    """A device's common structure, as lab 2's Window shows it."""

    def __init__(self, case, device):
        super().__init__("common", CommonConfig.size, max_width=8)
        self.case, self.device, structures = case, device, find_structures(device)
        self.place, self.notify = structures["common"], structures["notify"]
        self.bar = device.bar(self.place.bar)
        self.multiplier = device.config.peek(self.notify.capability + 16, 4)

    def setup(self):
        return self.case.student.Setup(Hardware(self.device), self, self.multiplier)

    def _load(self, offset, width):
        start = self.place.offset + offset
        return sum(self.bar.read(start + at, min(width, 4)) << 8 * at for at in range(0, width, 4))

    def _store(self, offset, width, value):
        for at in range(0, width, 4):
            self.bar.write(self.place.offset + offset + at, min(width, 4), value >> 8 * at & 0xFFFF_FFFF)


class Scripted(Common):
    """A scripted card that an earlier driver has left running, and that may refuse features or vectors."""

    def __init__(self, case, refuses=0, vectors=3, features=IMPLEMENTED_FEATURES, sizes=(256, 256), slow=3):
        for earlier in case.bench.devices:
            earlier.close()
        super().__init__(case, case.scripted(features=features, queue_sizes=(*sizes, 64), reset_reads=slow))
        self.file, self.refuses, self.vectors = self.device.file, refuses, vectors
        self.file.values["device_status", 0] = RUNNING
        self.device.config.write(4, 2, COMMAND)
        self.was_reset = self.has_refused = False
        self.refusals = 0

    def _load(self, offset, width):
        if len(self.device.accesses) > MAX_ACCESSES:
            because = "your loop ends only if the device behaves. Give up after a fixed number of tries"
            self.case.fail("the call returns", f"{MAX_ACCESSES} accesses", because)
        self.expect_no_early_dma()
        value = super()._load(offset, width)
        self.was_reset |= (offset, value) == (STATUS, 0)
        return value

    def _store(self, offset, width, value):
        self.expect_no_early_dma()
        expect, accepted = self.case.expect, self.file.accepted_features
        if (offset, value) == (STATUS, 0):
            self.has_refused = False
        elif (
            offset == STATUS and value & ~self.file.status & Status.FEATURES_OK and not value & Status.FAILED
        ):
            because = "after the device has refused the features, you must reset it before you try others"
            expect(not self.has_refused, "a reset", "FEATURES_OK once more", because, SEQUENCE)
            for feature, needs in self.case.starter.NEEDS.items():
                because = (
                    "a feature in NEEDS may be accepted only together with a feature that it needs. "
                    "Check this on the final set"
                )
                expected = f"{names(feature)} only with {names(needs).replace('|', 'or')}"
                expect(accepted & needs or not accepted & feature, expected, names(accepted), because, NEEDS)
            if accepted & self.refuses:
                self.case.note(f"the card refuses {names(accepted)}")
                self.refusals += 1
                self.has_refused, value = True, value & ~Status.FEATURES_OK
        elif offset == VECTOR and value >= self.vectors:
            value = NO_VECTOR
        super()._store(offset, width, value)

    def expect_no_early_dma(self):
        because = "until the reset is over, the card writes to the earlier driver's memory"
        safe = self.was_reset or not self.device.config.command & BUS_MASTER
        self.case.expect(safe, "bus mastering is off until the status has read 0", "it is on", because)

    def expect_state(self, status, master, because):
        expected, saw = (f"the status {Status.names(each) or 0}" for each in (status, self.file.status))
        self.case.expect(self.file.status == status, expected, saw, because, SEQUENCE)
        self.expect_master(master)

    def expect_master(self, on):
        command, wanted = self.device.config.command, COMMAND | BUS_MASTER * on
        because = "BUS_MASTER is on for a card that is in use, and for no other; the other bits stay"
        self.case.expect(
            command == wanted, f"the command register is {wanted:#06x}", f"{command:#06x}", because
        )

    def expect_features(self, returned, wanted, because):
        accepted = self.file.accepted_features
        self.case.expect(
            accepted == wanted, f"it accepts {names(wanted)}", names(accepted), because, SEQUENCE
        )
        because = "return the features that were accepted"
        self.case.expect(returned == wanted, f"it returns {names(wanted)}", names(returned), because)


@step(1, "reset the device", points=2)
def test_start(case):
    for slow in (case.random.randint(2, 20), 99):
        card = Scripted(case, slow=slow)
        case.note(f"an earlier driver left the card running; its reset will last for {slow} reads")
        started = card.setup().start()
        case.expect(started, "True", "False", "read the status at least 100 times before you give up")
        card.expect_state(STARTED, True, "reset the device first. Then set ACKNOWLEDGE, and then DRIVER")


def negotiated(card, wanted):
    setup = card.setup()
    setup.start()
    card.case.note(f"the card offers {names(card.device.layout.features)}; wanted is {names(wanted)}")
    return setup.negotiate(wanted)


@step(2, "negotiate features", points=3)
def test_features(case):
    both, ours, theirs, _ = case.random.sample(EXTRAS, 4)
    both |= BASIC | Feature.CSUM | 1 << 31 | 1 << case.random.randint(41, 49)
    card = Scripted(case, features=both | theirs | Feature.RING_PACKED)
    features = negotiated(card, both | ours | Feature.IN_ORDER)
    card.expect_features(features, both, "accept what is both offered and wanted, in both words of 32 bits")
    card.expect_state(STARTED | Status.FEATURES_OK, True, "FEATURES_OK ends the negotiation")
    features = negotiated(Scripted(case, refuses=ours), BASIC | ours)
    because = "a device refuses by leaving FEATURES_OK clear, so read the status back after you set it"
    case.expect(features is None, "None", names(features), because, SEQUENCE)


def expect_queues(card, ready, sizes, vectors):
    expect = card.case.expect
    expect(len(ready.queues) == len(sizes), f"{len(sizes)} queues", str(len(ready.queues)), "one per vector")
    for index, (rings, size, vector) in enumerate(zip(ready.queues, sizes, vectors, strict=True)):
        layout = RingLayout.contiguous(size, rings.memory.device_address)
        for name, wanted, because in (
            ("queue_enable", 1, "queue_select chooses the queue, and queue_enable is written last"),
            (
                "queue_size",
                size,
                "use the smaller of your size and the device's size, and write it to queue_size",
            ),
            ("queue_msix_vector", vector, "each queue has a vector of its own"),
            (
                "queue_desc",
                layout.desc,
                "the descriptor table is at the start of this queue's memory. Give its device address",
            ),
            ("queue_driver", layout.avail, "the available ring follows the table, for the size in use"),
            ("queue_device", layout.used, "the used ring starts at the next multiple of 4096"),
        ):
            value = card.device.regs[name].peek(index)
            expect(value == wanted, f"{name} of queue {index} is {wanted:#x}", hex(value), because, QUEUES)
        because = "return the size that the queue really has"
        expect(rings.size == size, f"queue {index} is returned with size {size}", str(rings.size), because)
        needed, because = Queue.memory_size(size), "the card would write past its end"
        expect(rings.memory.size >= needed, f"{needed} bytes of memory", str(rings.memory.size), because)
        doorbell = card.device.regs["queue_notify_off"].peek(index) * card.multiplier
        because = "it is queue_notify_off times the multiplier, and need not follow from the queue's index"
        expect(rings.doorbell == doorbell, f"a doorbell at {doorbell:#x}", hex(rings.doorbell), because)
    blocks = {rings.memory.device_address for rings in ready.queues}
    expect(
        len(blocks) == len(sizes), "memory for each queue", "they share it", "each queue needs its own memory"
    )


def expect_ready(card, optional, features, because, size=16, vectors=(0, NO_VECTOR)):
    card.case.note(f"optional is [{', '.join(map(names, optional))}]")
    ready = card.setup().initialise(BASIC, optional, size, list(vectors))
    card.case.expect(ready, f"a card that runs, with {names(features)}", "None", because, SEQUENCE)
    card.expect_features(ready.features, features, because)
    sizes = [min(size, largest) for largest in card.device.layout.queue_sizes[: len(vectors)]]
    expect_queues(card, ready, sizes, vectors)
    card.expect_state(RUNNING, True, "DRIVER_OK comes last")


@step(3, "set the queues up", points=4)
def test_queues(case):
    because = "the required features, and those of the optional ones that are offered"
    card = Scripted(case, features=BASIC | Feature.STATUS)
    expect_ready(card, [], BASIC, because, case.random.choice([8, 16, 32]))
    offered, lacking = case.random.sample(EXTRAS, 2)
    card = Scripted(case, features=BASIC | offered, sizes=(1024, case.random.choice([1, 4, 128])))
    case.note(f"the card's queues take at most {card.device.layout.queue_sizes} descriptors")
    expect_ready(card, [lacking, offered], BASIC | offered, because, 512, case.random.sample(range(3), 3))
    # Only in rings this large does every byte of the available ring count towards the used ring's place.
    card = Scripted(case, features=BASIC, sizes=(4096, 2048))
    case.note(f"the card's queues take at most {card.device.layout.queue_sizes} descriptors")
    expect_ready(card, [], BASIC, because, 4096)


@step(4, "respect what features need", points=3, beyond=True)
def test_dependencies(case):
    control = case.random.choice([Feature.CTRL_RX, Feature.CTRL_VLAN, Feature.CTRL_MAC_ADDR])
    one, other = case.random.sample([TSO4, TSO6], 2)
    everything = BASIC | Feature.CTRL_VQ | control | Feature.CSUM | TSO4 | TSO6 | ECN
    for not_offered, not_wanted, orphans in (
        (Feature.CTRL_VQ, one, control),
        (other, Feature.CTRL_VQ, control),
        (one, other, ECN),
        (Feature.CSUM, 0, TSO4 | TSO6 | ECN),
    ):
        card = Scripted(case, features=everything & ~not_offered)
        features = negotiated(card, everything & ~not_wanted)
        because = "drop a feature only if none of those that it needs is left, and add none"
        card.expect_features(features, everything & ~(not_offered | not_wanted | orphans), because)


@step(5, "fall back when the device refuses", points=3, beyond=True)
def test_fallback(case):
    optional = case.random.sample(EXTRAS, 4)
    for kept in (3, case.random.randint(1, 2), 0):
        because = "after each refusal, try again without the last of the optional features, down to none"
        card, due = Scripted(case, refuses=optional[kept]), len(optional) - kept
        expect_ready(card, optional, BASIC | sum(optional[:kept]), because)
        case.expect(card.refusals == due, f"{due} refused attempts", str(card.refusals), because)


@step(6, "give up cleanly", points=3, beyond=True)
def test_giving_up(case):
    for situation, flaw in (
        ("does not offer MAC, which is required", {"features": IMPLEMENTED_FEATURES & ~Feature.MAC}),
        ("refuses every set of features", {"refuses": Feature.VERSION_1}),
        ("has no queue 1, whose size reads 0", {"sizes": (256, 0)}),
        ("refuses vector 1, which reads back as NO_VECTOR", {"vectors": 1}),
        ("never finishes its reset", {"slow": 2 * MAX_ACCESSES}),
    ):
        card = Scripted(case, **flaw)
        case.note(f"this card {situation}")
        ready = card.setup().initialise(BASIC, case.random.sample(EXTRAS, 1), 16, [0, 1])
        case.expect(ready is None, "None", "it returned Ready", f"the card {situation}", SEQUENCE)
        if "slow" not in flaw:
            status, because = card.file.status, "a driver that gives up sets FAILED, and never sets DRIVER_OK"
            failed = status & (Status.FAILED | Status.DRIVER_OK) == Status.FAILED
            case.expect(failed, "FAILED in the status", Status.names(status) or "0", because, SEQUENCE)
        card.expect_master(False)
    card = Scripted(case)
    setup = card.setup()
    setup.start()
    card.file.layout = replace(card.file.layout, reset_reads=2 * MAX_ACCESSES)
    case.note("this card is started, with bus mastering on, and will never finish another reset")
    ready = setup.initialise(BASIC, [], 16, [0, 1])
    case.expect(ready is None, "None", "it returned Ready", "its reset never ends", SEQUENCE)
    card.expect_master(False)


@step(7, "bring up QEMU's card", points=3, beyond=True)
def test_on_qemu(case):
    [cable] = case.qemu(options="ctrl_vq=off")  # it still offers the features that need that queue
    card, device, extra = Common(case, cable.device), cable.device, case.random.choice(EXTRAS[::2])
    case.note("the card offers CTRL_RX without CTRL_VQ, and its queues take at most 256 descriptors")
    ready = card.setup().initialise(BASIC, [extra, Feature.CTRL_RX], 1024, [NO_VECTOR] * 2)
    case.expect(ready, "a card that runs", "None")
    accepted = sum(device.regs["driver_feature"].peek(word) << 32 * word for word in (0, 1))
    for features in (accepted, ready.features):
        because = "a feature in NEEDS may be accepted only together with a feature that it needs"
        case.expect(features == BASIC | extra, names(BASIC | extra), names(features), because, NEEDS)
    expect_queues(card, ready, [256, 256], [NO_VECTOR] * 2)
    rx, tx = (
        Queue(index, size, accepted, memory, device.bar(card.notify.bar), card.notify.offset + doorbell)
        for index, (size, memory, doorbell) in enumerate(ready.queues)
    )
    status, command = device.regs.device_status, device.header.command
    case.expect(status == RUNNING, Status.names(RUNNING), Status.names(status) or "0")
    case.expect(command & BUS_MASTER, "bus mastering is on", "it is off")
    pool, frames = case.pool(16), case.frames(3)
    packets = [pool.alloc(frame) for frame in frames]
    port = Port(Card(device, rx, tx, None), pool)
    port.tx_batch(packets)
    case.expect_frames(cable.frames(), frames)
    cable.send(frames)
    case.expect_frames([bytes(packet) for packet in port.rx_batch(8)], frames, "received")
