SHOWN = {
    "dump": r"^00: f4 1a ",
    "ids": r"2 bytes at 0: 0x1af4.*4 bytes at 0: 0x10..1af4.*0x020000",
    "write": r"vendor id: 0x1af4\ncommand:   0x0..7",
    "command": r"MEMORY_SPACE",
    "overwrite": r"1 finding.*bar-disabled",
    "walk": r"id 0x11.*id 0x09.*MSI-X capability",
    "structures": r"type 1, BAR4, offset 0x0, length 0x1000.*name='notify'",
    "widget": r"Configuration space.*f4 1a",
}

WITHOUT_MSIX = {"walk": r"^(at 0x..: id 0x09[^\n]*\n){2}(?!.*MSI-X)"}

ON_VIRTUALBOX = WITHOUT_MSIX | {"structures": r"type 1, BAR2, offset 0x0.*name='notify'"}

IN_THE_VM = {"sysfs": r"0x1af4 0x10(41|00) class 0x020000 (no driver|vfio-pci) +a0"}
