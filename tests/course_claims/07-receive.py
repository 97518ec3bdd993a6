# Each list of frames is matched whole, so that an earlier experiment's frame cannot hide in it.
HEADER = r"begins with (00 ){10}"

SHOWN = {
    "connect": r"rx queue, 8 slots.*avail\.idx = 0",
    "no-buffer": r"^frames sent: 1 and at the receiver: Used\(flags=0, idx=0\).*\[no-rx-buffers\]",
    "look": r"^UsedElement\(id=6, len=72\)\nDescriptor\(addr=\w+, len=2060, flags=WRITE, next=0\)\n"
    r"header: (00 ){10}(dd dd|01 00)\nframe: +b'(\\xff){6}[^']*one buffer\.{36}'\n$",
    "dry": r"^first try: +\['0', '1', '2', '3', '4', '5', '6', '7'\]\nsecond try: \[\].*\[no-rx-buffers\]"
    r".*after the refill: \['8', '9', '10', '11'\]\n$",
    "no-notify": r"NO_NOTIFY, idx=1\)\na buffer, and then a frame: +Used\(flags=NO_NOTIFY, idx=2\)\n"
    r"a frame, and then a buffer: +Used\(flags=0, idx=2\)\nafter the doorbell: +Used\(flags=\w+, idx=3\)",
    "too-small": r"^arrived: \['one', 'three'\]\n.*\[rx-buffer-too-small\]",
    "chain": r"^\[UsedElement\(id=3, len=312\), UsedElement\(id=0, len=72\)\]\n"
    r"descriptor 6: the headroom ends with b'116 120 124 ', and then comes b'128 [^\n]*\n"
    r"descriptor 1: the headroom ends with b'244 248 252 ', and then comes b'256 ",
    "merged": r"^a frame of 300 bytes moves used.idx from 0 to 3\n"
    rf" +UsedElement\(id=4, len=128\) {HEADER}03 00\n"
    r" +UsedElement\(id=1, len=128\) begins with b'116 120 124 '\n"
    r" +UsedElement\(id=6, len=56\) begins with b'244 248 252 '\n"
    rf"a frame of 60 bytes moves used.idx from 3 to 4\n +UsedElement\(id=2, len=72\) {HEADER}01 00\n$",
    "no-write": r"doorbell: device_status = 0x0f.*a frame: +device_status = 0x4f.*\[wrong-flags\]",
    "filter": r"^promiscuous False: \[b'mine!'\]\npromiscuous True: \[b'other', b'mine!'\]\n$",
    "stepper": r"^(?!.*queue_notify).*\d+ steps.*rx\.used\.idx → 1.*rx\.avail\.idx ← 9.*→ NO_NOTIFY",
}
