SHOWN = {
    "bring-up": r"VirtioNet +5\d accesses.*Ixgbe +(3[89]|40)\d accesses, most often \[\('mta', 128\)",
    "one-frame": r"full barrier.*queue_notify.*Ixgbe[^f]*0x000f"
    r".*write barrier\s+a0 write tx0.tail <- 0x0+1\n$",
    "full": r"7 taken: head 0, tail 7",
    "write-back": r"report: \[4\].*head [1-4], DD in \[\], 5 buffers still lent"
    r".*head 5, DD in \[4\], 0 buffers",
    "receive": r"before: RxDescriptor\(addr=(0x\w+), status=0\)\n"
    r"after: +RxDescriptor\(addr=(?!\1).*DD.*address \1>",
    "stepper": r"rx0.desc\[0\].status.*read barrier.*rx0.desc\[7\].addr.*rx0.tail",
    "drop": r"no-rx-buffers.*received: 7 and then 0.*tx_packets=12.*rx_no_descriptor=5",
    "rss": r"one connection:( \d)\1{19}\n"
    r"twenty: +(?=[^\n]*0)(?=[^\n]*3)([ \d]+)\ntheir replies: +(?! |\2)",
    "symmetric": r"twenty:(?=[^\n]*0)(?=[^\n]*3).*the same: True",
    "offload": r"1 a context\n2 [^\n]*IXSM.*3 .*IP False, UDP False"
    r".*(IP True, UDP True, as Scapy has it: True\n){2}",
    "clock": r"takes 3[12]\d ns.*every 67.2 ns.*every 512.0 ns",
}
