SHOWN = {
    "reset": r"1 finding.*The next bit is FEATURES_OK",
    "offered": r"15 MRG_RXBUF.*29 EVENT_IDX.*32 VERSION_1",
    "accept": r"^MAC \| VERSION_1",
    "features-ok": r"0x0b",
    "refusal": r"^device_status = 0x03.*features-refused",
    "sizes": r"queue 0: size \d+, enabled 0.*queue 2",
    "queues": r"1 finding.*The next bit is DRIVER_OK",
    "doorbells": r"queue 0: BAR4 \+ 0x3000\nqueue 1: BAR4 \+ 0x3004",
    "go": r"0x0f.*1 finding.*no-rx-buffers",
    "compare": r"Mine differs from the reference",
}
