"""The steps of the final check. Every line that drives a card here is the student's."""

from niclab.grading.author import step
from niclab.labkit import Hardware, Interrupt
from niclab.labkit.pagemap import Pagemap
from niclab.labkit.supplied import offered
from niclab.scripted.layout import BASIC_FEATURES

SIZE = 8
PAGE, PRESENT = 4096, 1 << 63
PIECES = "if labs 1 to 8 each pass, one of them relies on something that its task does not promise"


class Alarm(Interrupt):
    """The cards' interrupt. `arrive` lets frames come in once the driver is asleep."""

    def __init__(self, case, devices):
        super().__init__([], timeout=0)
        for device in devices:
            self.listen(device.interrupts(1)[0])
        self.case, self.arrive = case, None

    @offered
    def sleep(self) -> bool:
        if super().sleep():  # still raised from before, so this is no sleep yet
            return True
        arrive, self.arrive = self.arrive, None
        if arrive is None:
            return False
        arrive()
        because = "the card was not asked for one: check lab 4's vector, and what lab 8 writes to the ring"
        self.case.expect(
            super().sleep(), "an interrupt", "no interrupt, so the driver keeps sleeping", because
        )
        return True


def assemble(case, devices, interrupt=None):
    def entry(page):
        for memory in case.bench.platform.dma.pages:
            if 0 <= (offset := page * PAGE - case.virtual_address(memory)) < memory.size:
                return PRESENT | (memory.device_address + offset) // PAGE
        return 0

    return case.student.Driver([Hardware(device) for device in devices], Pagemap(entry), SIZE, interrupt)


def expect_no_leak(case, driver, before):
    driver.run()
    free, because = (
        driver.free_buffers(),
        "a leak: each buffer must go from the pool to one card, then to the other card, and back to the pool",
    )
    case.expect(free == before, f"{before} free buffers, as at the start", str(free), because)


@step(1, "bring two cards up", points=2)
def test_bring_up(case):
    nics = [case.scripted(), case.scripted(features=BASIC_FEATURES)]
    for nic, mac in zip(nics, assemble(case, nics).macs(), strict=True):
        saw = mac.hex(":") if mac else "none"
        case.expect(mac == nic.layout.mac, f"the address {nic.layout.mac.hex(':')}", saw, PIECES)
        case.expect(nic.running, "a card that runs", "one that does not")
        case.expect(nic.rx.announced == SIZE, f"{SIZE} receive buffers", str(nic.rx.announced))


@step(2, "forward both ways through a jam", points=3)
def test_forwarding(case):
    nics = [case.scripted(), case.scripted(features=BASIC_FEATURES)]
    driver = assemble(case, nics)
    free, frames = driver.free_buffers(), [case.frames(3 * SIZE, 60, 1514) for _ in nics]
    waiting, sent = [list(each) for each in frames], [[], []]
    case.note("frames arrive at both cards, and the second card sends nothing for six rounds")
    for round_number in range(24):
        for nic, queue in zip(nics, waiting, strict=True):
            while queue and nic.receive(queue[0]):
                queue.pop(0)
        driver.run()
        for number in (0, 1) if round_number >= 6 else (0,):
            sent[number] += nics[number].transmit()
            nics[number].tx.want_doorbell()
        if sent == frames[::-1]:
            break
    case.expect_frames(sent[1], frames[0], "from the second card", PIECES)
    case.expect_frames(sent[0], frames[1], "from the first card", PIECES)
    expect_no_leak(case, driver, free)


def wake_and_forward(case, driver, alarm, send, collect):
    """`send(side, frames)` lets frames arrive at a card, and `collect(side)` gives those that it sent."""
    free = driver.free_buffers()
    for side in case.random.sample([0, 1], 2) * 3:
        frames = case.frames(case.random.randint(2, SIZE // 2), 60, 1514)
        alarm.arrive = lambda side=side, frames=frames: send(side, frames)
        case.note(f"once the driver sleeps, {len(frames)} frames arrive at card {side + 1}")
        driver.run()
        case.expect(alarm.arrive is None, "the driver sleeps", "it returned", "no frame was waiting")
        case.expect_frames(collect(1 - side), frames, "from the other card", PIECES)
    expect_no_leak(case, driver, free)


@step(3, "sleep until frames arrive", points=2)
def test_sleeping(case):
    nics = [case.scripted(), case.scripted(features=BASIC_FEATURES)]
    alarm = Alarm(case, nics)

    def send(side, frames):
        for frame in frames:
            nics[side].receive(frame)

    def collect(side):
        frames = nics[side].transmit()
        nics[side].tx.want_doorbell()
        return frames

    wake_and_forward(case, assemble(case, nics, alarm), alarm, send, collect)


@step(4, "forward between QEMU's cards", points=3)
def test_on_qemu(case):
    cables = case.qemu(2)
    devices = [cable.device for cable in cables]
    alarm = Alarm(case, devices)
    driver = assemble(case, devices, alarm)
    frames, sent = [case.frames(3 * SIZE, 60, 1514) for _ in cables], [[], []]
    case.note(f"{3 * SIZE} frames arrive at each card, which is more than its ring holds")
    for cable, each in zip(cables, frames, strict=True):
        cable.send(each)
    for _ in range(12):
        driver.run()
        sent = [each + cable.frames() for each, cable in zip(sent, cables, strict=True)]
    case.expect_frames(sent[1], frames[0], "from the second card")
    case.expect_frames(sent[0], frames[1], "from the first card")
    wake_and_forward(
        case,
        driver,
        alarm,
        lambda side, frames: cables[side].send(frames),
        lambda side: cables[side].frames(),
    )
