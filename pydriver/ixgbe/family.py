"""The cards that share the 82599's registers and rings, by PCI id.

Virtual functions have other registers, and the X550EM needs its PHY set up, so neither is here.
"""


def _intel(*devices: int) -> tuple[tuple[int, int], ...]:
    return tuple((0x8086, device) for device in devices)


IDS_SFP = _intel(0x10FB, 0x1507, 0x1529, 0x154A, 0x154D, 0x1557)  # most are sold as the X520
IDS_82599 = IDS_SFP + _intel(0x1558, 0x10F7, 0x10F8, 0x10F9, 0x10FC, 0x1514, 0x1517, 0x151C, 0x152A, 0x154F)
IDS_X540 = _intel(0x1528, 0x1560)
IDS_X550 = _intel(0x1563, 0x15D1)
IDS = IDS_82599 + IDS_X540 + IDS_X550
