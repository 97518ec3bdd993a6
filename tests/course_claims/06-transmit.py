SHOWN = {
    "describe": r"len=72, flags=0",
    "slot": r"arrived: \[\].*index-not-advanced",
    "publish": r"arrived: \[\].*no-kick",
    "kick": r"by hand.*idx=1\) UsedElement\(id=5",
    "too-early": r"descriptor-in-use.*\[b'second....', b'second....'\]",
    "wrap": r"in slot 2, avail.idx 11\n11 frames arrived",
    "mask": r"-65532 or rather 4",
    "no-header": r"arrived: \[b'\\x88\\xb5no header.*idx=1.*wrong-header-size",
    "virtual": r"arrived: \[b'(\\x00){16}'\].*idx=1.*virtual-address",
    "write-flag": r"arrived: \[\].*wrong-flags.*needs-reset",
    "stepper": r"\d+ steps.*tx\.used\.idx",
}
