SHOWN = {
    "connect": r"a0: PCI address .*, cabled to a1",
    "device": r"vendor 0x1af4.*class 2, subclass 0.*BAR",
    "status-before": r"= 0x00",
    "open": r"0x0f \(ACKNOWLEDGE",
    "frame": r"^63 bytes",
    "send": r"the same bytes: True.*hello from a notebook",
    "trace": r"^[^R]*tx\.desc[^R]*write barrier.*tx\.avail\.idx <- 0x0001"
    r"[^R]*REGISTER a0 write queue_notify <- 0x0001\n$",
    "tx-ring": r"idx=1\).*idx=1\).*slot 0 names descriptor 0:.*len=75, flags=0",
    "rx-ring": r"idx=8\).*idx=0\).*(flags=WRITE.*){8}",
    "rx-alone": r"from 0 to 1: .*len=75\).*collects it: 1 frame",
    "explore": r"tx queue, 8 slots",
    "one-more": r"^avail.idx ([1-9]\d*), used.idx \1\n$",
    "silence": r"received: \[\]",
    "diagnose": r"\[bus-master-off\].*\[bring-up-unfinished\]",
    "budget": r"67\.2 ns: 14\.88 million.*from Python: \d+ ns",
}
