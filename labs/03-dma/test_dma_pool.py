"""The steps of lab 3. Each makes up a page table from the seed, so it knows where every byte lies."""

from niclab.grading.author import step
from niclab.labkit import HEADER_SIZE, DescriptorFlags, bring_up, write_barrier
from niclab.labkit.pagemap import Pagemap

PAGE, BUFFER_SIZE = 4096, 2048
PRESENT, SWAPPED = 1 << 63, 1 << 62
OTHER_FLAGS = 1 << 61 | 1 << 56 | 1 << 55
ENTRY = "the table of a pagemap entry, in README.md"
MAX_READS = 1000
PLACE = (
    f"a buffer has {BUFFER_SIZE} bytes in this lab. It must be aligned, must lie completely inside the "
    "memory, and must be in a page that has an address"
)


class Area:
    """Pages that are neighbours for the process, in these frames. For None, the page is swapped out."""

    def __init__(self, case, frames):
        self.case, self.frames, self.reads = case, frames, 0
        self.start = 0x7F00_0000_0000 + (case.random.randrange(1 << 16) << 21)
        self.size = PAGE * len(frames)
        self.entries = [PRESENT | OTHER_FLAGS | frame if frame else SWAPPED | 0x4D20 for frame in frames]
        self.pagemap = Pagemap(self._entry)
        listed = ", ".join(hex(frame) if frame else "swap" for frame in frames)
        case.note(f"the pages from {self.start:#x} on lie in the frames {listed}")

    def _entry(self, page):
        self.reads += 1
        if self.reads > MAX_READS:
            because = (
                "you translate in a loop that does not advance, or once for each byte. "
                "Once for each page is enough"
            )
            self.case.fail("a few reads for each page", f"{MAX_READS} reads of the pagemap", because)
        number = page - self.start // PAGE
        return self.entries[number] if 0 <= number < len(self.entries) else 0

    def device_address(self, address):
        frame = self.frames[(address - self.start) // PAGE]
        return frame and frame * PAGE + address % PAGE


def frames_in_runs(case, *lengths):
    """Runs of adjacent frames, above 4 GiB. No run goes on where another ends."""
    firsts = case.random.sample(range(1 << 21, 1 << 28, 64), len(lengths))
    return [first + n for first, length in zip(firsts, lengths, strict=True) for n in range(length)]


def show(address):
    return "no address" if address is None else hex(address)


def expect_translation(case, area, address, wanted, because):
    got = case.student.translate(area.pagemap, address)
    case.expect(got == wanted, show(wanted), show(got), because, ENTRY)


@step(1, "translate an address", points=2)
def test_translate(case):
    area = Area(case, [*frames_in_runs(case, 1, 1), 1, (1 << 40) - 1])
    area.entries[0] &= ~OTHER_FLAGS
    for page, offset, because in (
        (0, 0, "entries are 8 bytes apart, and hold the number of a frame, not its address"),
        (0, case.random.randrange(1, PAGE), "the offset within the page stays the same"),
        (1, PAGE - 1, "the bits above the frame's number are flags"),
        (2, 1, "every frame number except 0 is valid"),
        (3, case.random.randrange(PAGE), "a frame's number may need more than 32 bits"),
    ):
        address = area.start + PAGE * page + offset
        case.note(f"the entry for {address:#x} is {area.entries[page]:#018x}")
        expect_translation(case, area, address, area.device_address(address), because)


@step(2, "know when there is no address", points=2)
def test_no_address(case):
    area = Area(case, frames_in_runs(case, 1))
    address = area.start + case.random.randrange(1, PAGE)
    expect_translation(case, area, address, area.device_address(address), "this page is present")
    for entry, because in (
        (0, "a page that was never touched has no frame"),
        (SWAPPED | area.frames[0], "the low bits of a page that is not present say where it is in swap"),
        (PRESENT, "frame 0 means that the kernel hides the number from this process"),
        (PRESENT | OTHER_FLAGS, "frame 0 means that the kernel hides the number; bits 55 and up are flags"),
    ):
        area.entries[0] = entry
        case.note(f"the entry is now {entry:#018x}")
        expect_translation(case, area, address, None, because)


class Ledger:
    """The student's pool, and the truth about its buffers."""

    def __init__(self, case, area, skip=0, short=0):
        self.case, self.area = case, area
        start, end = area.start + skip, area.start + area.size - short
        places = range(area.start, end - BUFFER_SIZE + 1, BUFFER_SIZE)
        self.places = [place for place in places if place >= start and area.device_address(place)]
        self.holders = {}
        self.pool = case.student.Buffers(area.pagemap, start, end - start)
        self.reads = area.reads
        self.count(PLACE)

    def count(self, because):
        got, free = self.pool.available, len(self.places) - len(self.holders)
        self.case.expect(got == free, f"{free} buffers are free", str(got), because)

    def take(self):
        buffer, expect = self.pool.take(), self.case.expect
        because = "a read of the pagemap is a system call: translate when the pool is made"
        expect(self.area.reads == self.reads, "no further use of the pagemap", "a read", because)
        if len(self.holders) == len(self.places):
            expect(
                buffer is None, "no buffer", "one", "every buffer is in use, so this one now has two owners"
            )
            return None
        expect(
            buffer is not None, "a buffer", "none", "your pool has lost a buffer: not all of them are in use"
        )
        address, saw = buffer.virtual_address, f"the one at {buffer.virtual_address:#x}"
        expect(address in self.places, "one of the pool's buffers", saw, PLACE)
        expect(
            address not in self.holders,
            "a free buffer",
            saw,
            "that buffer is already in use, so it now has two owners",
        )
        right = self.area.device_address(address)
        because = "two pages with adjacent virtual addresses may have device addresses that are far apart"
        got = buffer.device_address
        expect(got == right, f"the device address {right:#x}", hex(got), because)
        self.holders[address] = 1
        return address

    def take_all(self):
        while self.take() is not None:
            pass
        self.count("every buffer is in use")

    def change(self, method, address, because):
        """Give back or share. `because` explains a wrong verdict."""
        done, out = getattr(self.pool, method)(address), address in self.holders
        self.case.expect(done == out, str(out), str(done), because)
        if out:
            self.holders[address] += 1 if method == "share" else -1
            if not self.holders[address]:
                del self.holders[address]
        self.count(
            "a buffer is free when its last holder gives it back"
            if out
            else "a call that returns False must change nothing"
        )

    def give_back(self, count):
        chosen = self.case.random.sample(list(self.holders), count)
        for address in chosen:
            self.change("put", address, "that buffer is in use, and buffers come back in any order")
        return chosen


@step(3, "keep a pool of buffers", points=3)
def test_pool(case):
    ledger = Ledger(case, Area(case, frames_in_runs(case, case.random.randint(3, 5))))
    for count in (3, len(ledger.places)):
        ledger.take_all()
        ledger.give_back(count)
    ledger.take_all()


@step(4, "refuse a wrong free", points=2)
def test_wrong_frees(case):
    area = Area(case, frames_in_runs(case, 3))
    ledger = Ledger(case, area)
    ledger.change("put", area.start, "that buffer was never taken")
    ledger.take_all()
    inside = area.start + BUFFER_SIZE + case.random.randrange(1, BUFFER_SIZE)
    for address, because in (
        (inside, "that address lies within a buffer, and is not its start"),
        (area.start - BUFFER_SIZE, "that address lies before the pool"),
        (area.start + area.size, "that address lies just after the pool"),
        (area.start + (BUFFER_SIZE << 32), "that address lies far after the pool"),
        (area.device_address(area.start), "that is a device address"),
    ):
        ledger.change("put", address, because)
    for address in ledger.give_back(2):
        ledger.change("put", address, "a double free: that buffer would be handed out twice")
    ledger.take_all()


@step(5, "make a pool of ordinary pages", points=3, beyond=True)
def test_scattered_pool(case):
    for skip, short in ((case.random.randrange(1, 1024), 1), (BUFFER_SIZE + 1, 0)):
        frames, hole = frames_in_runs(case, 1, 1, 1, 1, 1), case.random.randint(1, 3)
        frames[hole] = None
        ledger = Ledger(case, area := Area(case, frames), skip, short)
        ledger.take_all()
        ledger.change("put", area.start + PAGE * hole, "that page has no address, and so no buffers")
        ledger.give_back(len(ledger.places))
        ledger.take_all()


@step(6, "share a buffer", points=2, beyond=True)
def test_sharing(case):
    ledger = Ledger(case, area := Area(case, frames_in_runs(case, 2)))
    ledger.take_all()
    one, other = case.random.sample(ledger.places, 2)
    for address in (one, other, one):
        ledger.change("share", address, "that buffer is in use")
    for address in (one + 1, area.start + area.size):
        ledger.change("share", address, "no buffer starts at that address")
    for address in (one, other, one, one, one):
        ledger.change("put", address, "a buffer is given back once by each holder, and not more often")
    ledger.change(
        "share",
        one,
        "that buffer is free, so it cannot be shared. The next take() would give it a second owner",
    )
    ledger.take_all()
    ledger.give_back(len(ledger.places))


def joined(segments):
    runs = []
    for address, length in segments:
        if runs and sum(runs[-1]) == address:
            address, length = runs[-1][0], runs.pop()[1] + length
        runs.append((address, length))
    return runs


def tell(segments):
    return "\n".join(f"{length} bytes at {address:#x}" for address, length in segments[:8]) or "no segments"


def expect_segments(case, area, offset, length, longest):
    start, end = area.start + offset, area.start + offset + length
    cuts = [start, *range(start - start % PAGE + PAGE, end, PAGE), end]
    pieces = [(area.device_address(cuts[n]), cuts[n + 1] - cuts[n]) for n in range(len(cuts) - 1)]
    got = case.student.scatter(area.pagemap, start, length, longest)
    if not all(address for address, _ in pieces):
        case.expect(
            not got,
            "no segments",
            tell(got),
            "one of the pages has no device address. "
            "A card cannot use a part of a frame, so return no segments",
        )
        return
    runs = joined(pieces)
    because = "a segment may cross into the next page only if that lies in the next frame"
    case.expect(joined(got) == runs, f"segments that cover\n{tell(runs)}", tell(got), because)
    because = "joining pages can make a segment too long, and `longest` may be less than a page"
    fit = all(0 < size <= longest for _, size in got)
    case.expect(fit, f"segments of 1 to {longest} bytes", tell(got), because)
    fewest = sum(-(-size // longest) for _, size in runs)
    because = "bytes that are adjacent for the card share a segment until it is full, even part of a page"
    case.expect(len(got) == fewest, f"{fewest} segments", tell(got), because)


@step(7, "build a scatter list", points=4, beyond=True)
def test_scatter(case):
    frames = frames_in_runs(case, 1, 3, 1, 1)
    area = Area(case, [*frames[:5], frames[4] - 1, None, frames[5]])
    offset = case.random.randrange(100, 2000)
    for start, length, longest in (
        (offset, 1, 65536),
        (offset, PAGE, 65536),
        (offset, 6 * PAGE - offset, 65536),  # it ends with the last byte before the page in swap
        (offset, 4 * PAGE, 6144),  # the run of three pages fills just two segments
        (PAGE - offset, 2 * PAGE, case.random.randrange(700, 1000)),
        (5 * PAGE + offset, 2 * PAGE, 65536),
    ):
        expect_segments(case, area, start, length, longest)


@step(8, "let QEMU's card find the bytes", points=3, beyond=True)
def test_on_qemu(case):
    [cable] = case.qemu()
    queue, memory = bring_up(cable.device, size=16).tx, case.alloc_dma(16 * PAGE)
    area = Area(case, [memory.device_address // PAGE + n for n in case.random.sample(range(0, 16, 2), 4)])

    def store(start):
        """Put a frame at a virtual address, as the CPU would."""
        [frame] = case.frames(1, 1200, 1500)
        data = bytes(HEADER_SIZE) + frame
        split = PAGE - start % PAGE
        for address, part in ((start, data[:split]), (start + split, data[split:])):
            if part:
                memory.write_bytes(area.device_address(address) - memory.device_address, part)
        return frame, len(data)

    def expect_sent(frame, segments):
        offsets = [(address - memory.device_address, length) for address, length in segments]
        sane = all(0 <= offset < offset + length <= memory.size for offset, length in offsets)
        because = "the card would read memory that is not the driver's"
        case.expect(
            sane and 0 < len(segments) <= 16, "1 to 16 segments in DMA memory", tell(segments), because
        )
        for number, (address, length) in enumerate(segments):
            descriptor = queue.desc[number]
            descriptor.addr, descriptor.len, descriptor.next = address, length, number + 1
            descriptor.flags = DescriptorFlags.NEXT * (number + 1 < len(segments))
        write_barrier()
        queue.avail.idx += 1  # every slot names descriptor 0
        queue.notify()
        case.expect_frames(cable.frames(), [frame], because="the card read other bytes than the CPU wrote")

    ledger = Ledger(case, area)
    while address := ledger.take():
        frame, length = store(address)
        expect_sent(frame, [(area.device_address(address), length)])  # the ledger has compared the two
    for page in (1, 2, 3):
        start = area.start + PAGE * page - case.random.randrange(20, 1000)
        frame, length = store(start)
        expect_sent(frame, case.student.scatter(area.pagemap, start, length, 512))
