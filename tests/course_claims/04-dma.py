SHOWN = {
    "connect": r"device address 0x",
    "no-master": r"never written.*bus-master-off",
    "with-master": r"there and back",
    "virtual": r"the device sees b(?!'(a plain|there and|\(never|one text|frame for|the next))",
    "translate": r"234\nits page's entry: 0x[89a-f].{2}0*(\w+)\ndevice address: +0x\1(?:234)\n.*0: +0x0{16}",
    "scatter": r"one transfer: b'one text<SECRET>'\ntwo segments: b'one text, intact'",
    "pool": r"first three: (0x\w+) .*made 1 more.*the fourth: +\1\n",
    "headroom": r"length 60\n.*length 72\nit starts 12 bytes before",
    "twice": r"Alice gets b'frame for Bob",
    "ownership": r"was freed.*was handed to a card",
    "share": r"card 1 sends b'to every port.*card 2 sends b'the next frame",
    "leak": r"after [1-9]\d+ packets, 0 buffers.*1 finding.*pool-empty",
}

IN_THE_VM = {
    "pagemap": r"untouched: \['absent'.* touched: +\['0x.*DMA memory: +\['(0x\w+)'.*address: +\1(?:000)"
}
