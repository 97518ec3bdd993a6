# Each list of frames is matched whole, so that an earlier experiment's frame cannot hide in it.
PIECES = r"^arrived: \[\(60, b'the second piece\.{4}the third piece\.{11}'\)\]\n"

SHOWN = {
    "connect": r"tx queue, 8 slots.*avail\.idx = 0",
    "describe": r"^the packet: 60 bytes at (0x\w+)40\nDescriptor\(addr=(?:\1)34, len=72, flags=0",
    "slot": r"^arrived: \[\]\n.*\[index-not-advanced\]",
    "publish": r"^arrived: \[\]\n.*\[no-kick\]",
    "kick": r"^arrived: \[b'[^']*by hand\.{39}'\]\nUsed\(flags=\w+, idx=1\) UsedElement\(id=5,",
    "functions": r"^arrived: \['one', 'two', 'three'\]\n"
    r"Used\(flags=\w+, idx=3\) with descriptors \[5, 2, 7\]",
    "too-early": r"\[descriptor-in-use\].*\narrived: \['second', 'second'\]\n$",
    "wrap": r"^descriptor 0 in slot 0, avail.idx 1\n.*in slot 2, avail.idx 11\n"
    r"arrived: 0 1 2 3 4 5 6 7 8 9 10\n$",
    "mask": r"^index 65534 is slot 254\nindex 65535 is slot 255\nindex +0 is slot 0\nindex +1 is slot 1\n"
    r"avail.idx 2, used.idx 65534\nthe difference: -65532 and in 16 bits: 4\n"
    r"after the doorbell: used.idx 2\n$",
    "no-header": r"^arrived: \[b'\\x88\\xb5no header\.+'\] Used\(flags=\w+, idx=1\).*\[wrong-header-size\]",
    "virtual": r"^arrived: \[b'(\\x00){16}'\] Used\(flags=\w+, idx=1\).*\[virtual-address\]",
    "write-flag": r"^arrived: \[\] Used\(flags=\w+, idx=0\).*\[wrong-flags\].*\[needs-reset\]",
    "stepper": r"\d+ steps.*tx\.used\.idx → 0.*tx\.avail\.idx ← 1.*queue_notify",
    "no-notify": r"^busy: Used\(flags=NO_NOTIFY, idx=\d+\)\n +the last to arrive: while busy\n"
    r"idle: Used\(flags=0, idx=201\)\n +arrived: \[\]\n$",
    "chain": PIECES + r"Avail\(flags=0, idx=1\) Used\(flags=\w+, idx=1\) UsedElement\(id=3,",
    "event-index": r"avail_event 0\nafter 5 frames: +avail_event 5 Used\(flags=0, idx=5\)\n"
    r"[^\n]*5 and 6, and avail_event is 5\n[^\n]*7 and 8, and avail_event is 5\n"
    r"9 frames arrived, and avail_event is 9\n$",
    "indirect": PIECES + r"UsedElement\(id=4, len=0\) and the descriptors in use: \[4\]\n$",
}
