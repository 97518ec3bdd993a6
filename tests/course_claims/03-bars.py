SHOWN = {
    "connect": r"BAR0 holds 0xc..00000",
    "size": r"read back 0xfff00000, so the size is 0x100000",
    "kinds": r"VirtIO card +ffffffe1 fffff000 0{8} 0{8} ffffc00c ffffffff\n"
    r"test device +fffff000 ffffff01 0000000c fffffffe 0{8} 0{8}\n",
    "place": r"holds 0xc0000000\n[^\n]*0xc0004000 gives (?!0x010000ed).*0xc0000000 gives 0x010000ed",
    "liveness": r"0x010000ed.*0xedcba987",
    "factorial": r"= 3628800\n",
    "widths": r"ed 00 00 01\nfour loads of 1: (?!ed).*must be aligned",
    "counter": r"to 0x1_(?!fffffff0).*you read +0x1_fffffff0",
    "all-ones": r"0xffffffff.*bar-disabled",
    "timing": r"read a register: +\d.*write a register: +\d",
    "virtio": r"by hand: 3\nby name: 3",
    "widget": r"queue_select",
    "generation": r"before: link up True, generation (\d+)\nafter:  link up True, generation (?!\1\n)",
    "clear-on-read": r"I/O ports.*first: .*QUEUE.*second: isr_status = 0x00",
}

ON_VIRTUALBOX = {"virtio": r"by hand: 24\nby name: 24"}

IN_THE_VM = {"maps": r"/resource[24]"}
