CARD_ON_BUS_1 = (
    r"bus 1:\n01:00.0  id 8086:100e  class 0200[^\n]*\n01:01.0 [^\n]*class 0604  header type 0x01\n"
)
CARD_ON_BUS_2 = r"bus 2:\n02:00.0  id 1af4:1000  class 0200[^\n]*\n"

SHOWN = {
    "connect": r"^<a0: PCI device 1af4:10.. at [\w:.]+>",
    "dump": r"^00: f4 1a ",
    "ids": r"2 bytes at 0: 0x1af4.*4 bytes at 0: 0x10..1af4.*0x020000",
    "write": r"vendor id: 0x1af4\ncommand:   0x0..7",
    "command": r"MEMORY_SPACE",
    "overwrite": r"1 finding.*bar-disabled",
    "walk": r"list: True.*id 0x11.*id 0x09.*MSI-X capability",
    "structures": r"type 1, BAR4, offset 0x0, length 0x1000.*name='notify'",
    "lengths": r"id 0x11, cap_len  \d.*cap_len 20, cfg_type 5.*cap_len 20, cfg_type 2\n"
    r"([^\n]*cap_len 16, cfg_type [134]\n){3}",
    "widget": r"Configuration space.*f4 1a",
    "ecam": r"00:04.0 is at 0x0020000: vendor id 0x1af4\n00:03.0 is at 0x0018000: vendor id 0xffff",
    "scan": r"^00:00.0 [^\n]*\n(00:0[12].0 [^\n]*class 0604  header type 0x01\n){2}"
    r"00:04.0 [^\n]*class 0200  header type 0x80\n00:05.0 [^\n]*0x00\n00:06.0 [^\n]*\n00:1f.0 [^\n]*\n$",
    "functions": r"^00:04.0 [^\n]*0x80\n00:04.3 [^\n]*class 0200[^\n]*\n00:05.0 [^\n]*0x00\n$",
    "bridge": rf"^bus 1:\n\nafter[^\n]*\n{CARD_ON_BUS_1}$",
    "nested": rf"^bus 2:\n\nafter[^\n]*\n{CARD_ON_BUS_2}$",
    "tree": rf"^{CARD_ON_BUS_1}{CARD_ON_BUS_2}bus 3:\n03:00.0  id 1af4:1041[^\n]*\n$",
    "broken": r"list: True\n(at 0xfc: id 0xff\n){4}",
}

WITHOUT_MSIX = {"walk": r"^there is a list: True\n(at 0x..: id 0x09[^\n]*\n){2}(?!.*MSI-X)"}

ON_VIRTUALBOX = WITHOUT_MSIX | {"structures": r"type 1, BAR2, offset 0x0.*name='notify'"}

IN_THE_VM = {"sysfs": r"0x1af4 0x10(41|00) class 0x020000 (no driver|vfio-pci) +a0"}
