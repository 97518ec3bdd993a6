SHOWN = {
    "no-master": r"never written.*bus-master-off",
    "with-master": r"there and back",
    "virtual": r"the device sees b(?!'a plain)",
    "pool": r"first three: (0x\w+) .*the fourth: +\1\n",
    "ownership": r"was freed.*was handed to a card",
    "leak": r"1 finding.*pool-empty",
}

IN_THE_VM = {
    "pagemap": r"untouched: \['absent'.* touched: +\['0x.*DMA memory: +\['(0x\w+)'.*address: +\1(?:000)"
}
