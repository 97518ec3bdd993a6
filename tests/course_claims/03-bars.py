SHOWN = {
    "size": r"read back 0xfff00000, so the size is 0x100000",
    "liveness": r"0x010000ed.*0xedcba987",
    "factorial": r"3628800",
    "widths": r"ed 00 00 01\nfour loads of 1: (?!ed).*must be aligned",
    "all-ones": r"0xffffffff.*bar-disabled",
    "timing": r"read a register: +\d.*write a register: +\d",
    "virtio": r"by hand: 3\nby name: 3",
    "widget": r"queue_select",
    "clear-on-read": r"I/O ports.*first: .*QUEUE.*second: isr_status = 0x00",
}

ON_VIRTUALBOX = {"virtio": r"by hand: 24\nby name: 24"}

IN_THE_VM = {"maps": r"/resource[24]"}
