SHOWN = {
    "connect": r"SPEED=3 \| UP",
    "bring-up": r"VirtioNet +5\d accesses.*Ixgbe +(3[89]|40)\d accesses, most often \[\('mta', 128\)",
    "enable": r"^waited: False, rdt: 0, received: 0, broken rules: \['tail-before-enable'\]\n"
    r"ENABLE reads \[0, [01, ]*1\]\nwaited: True, rdt: 7, received: 1, broken rules: \[\]\n$",
    "filter": r"00:00:fb arrives\n[^\n]*00:00:fc is dropped\n[^\n]*07:05:fb arrives\n$",
    "one-frame": r"full barrier.*queue_notify.*Ixgbe[^f]*0x000f"
    r".*write barrier\s+a0 write tx0.tail <- 0x0+1\n$",
    "full": r"7 taken: head 0, tail 7",
    "write-back": r"report: \[4\].*head [1-4], DD in \[\], the card has 5 buffers"
    r".*head 5, DD in \[4\], the card has 0 buffers",
    "pieces": r"^the whole frame arrived: True\nthe card wrote 2 and set DD in \[\]\n$",
    "receive": r"before: RxDescriptor\(addr=(0x\w+), status=0\)\n"
    r"after: +RxDescriptor\(addr=(?!\1).*DD.*address \1>",
    "stepper": r"rx0.desc\[0\].status.*read barrier.*rx0.desc\[7\].addr.*rx0.tail",
    "spanning": r"^slot 0: DD True, EOP False, 1024 bytes\nslot 1: DD True, EOP True, 976 bytes\n"
    r"slot 2: DD True, EOP True, 60 bytes\nslot 3: DD False",
    "drop": r"no-rx-buffers.*received: 7 and then 0.*tx_packets=12.*rx_no_descriptor=5,",
    "rss": r"one connection:( \d)\1{19}\n"
    r"twenty: +(?=[^\n]*0)(?=[^\n]*3)([ \d]+)\ntheir replies: +(?! |\2)",
    "symmetric": r"twenty:(?=[^\n]*0)(?=[^\n]*3).*the same: True",
    "offload": r"1 a context\n2 [^\n]*IXSM.*3 .*IP False, UDP False"
    r".*(IP True, UDP True, the same as Scapy's: True\n){2}",
    "clock": r"takes 3[12]\d ns.*every 67.2 ns.*every 512.0 ns",
}
