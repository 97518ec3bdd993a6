SHOWN = {
    "no-buffer": r"idx=0.*1 finding.*no-rx-buffers",
    "look": r"id=6, len=72.*len=2048, flags=WRITE.*anybody there",
    "dry": r"b'00'.*b'07'\]\nsecond try: \[\].*no-rx-buffers.*\[b'08', b'09', b'10', b'11'\]",
    "too-small": r"\[\(60, b'one..'\), \(60, b'three'\)\].*rx-buffer-too-small",
    "no-write": r"doorbell: device_status = 0x0f.*a frame: +device_status = 0x4f.*wrong-flags",
    "filter": r"False: \[b'mine!'\].*True: \[b'other', b'mine!'\]",
    "stepper": r"\d+ steps.*rx\.used\.idx",
}
