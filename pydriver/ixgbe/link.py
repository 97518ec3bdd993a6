"""The link: bringing it up (4.6.4), its speed, and loopback inside the MAC."""

import time

from pydriver.device import Device
from pydriver.ixgbe.family import IDS_82599, IDS_SFP, IDS_X550
from pydriver.ixgbe.registers import Autoc, Esdp, Hlreg0

FOUR_LANES, SERIAL = 1, 3  # values of autoc.LMS
SPEEDS = {1: 100_000_000, 2: 1_000_000_000, 3: 10_000_000_000}
NON_STANDARD_SPEEDS = {1: 5_000_000_000, 3: 2_500_000_000}


def works(device: Device) -> bool:
    """Whether the link is up, and not just because an earlier driver left it forced up."""
    regs = device.regs
    return bool(regs.links.UP) and not (device.id in IDS_82599 and regs.autoc.FLU)


class Link:
    def __init__(self, device: Device) -> None:
        self._id, self._regs = device.id, device.regs
        self._autoc_for_cable = 0
        self.loopback = False

    def start(self) -> None:
        """The EEPROM has set the link up, and a copper PHY negotiates by itself. Only SFP+ may need help."""
        regs = self._regs
        if self._id in IDS_SFP:
            regs.esdp &= ~Esdp.SDP3  # Linux's driver switches the laser off when it leaves
            if (autoc := regs.autoc).LMS != SERIAL:
                regs.autoc = autoc.replace(LMS=SERIAL, RESTART_AN=1)

    @property
    def speed(self) -> int:
        """In bit/s, or 0 without a link."""
        links = self._regs.links
        if not links.UP or links == 0xFFFF_FFFF:  # all ones come from a card that is gone
            return 0
        non_standard = self._id in IDS_X550 and links.NON_STANDARD
        return (NON_STANDARD_SPEEDS if non_standard else SPEEDS).get(links.SPEED, 0)

    def set_loopback(self, on: bool) -> None:
        """The MAC sends only while it has a link, so without a cable it is told that it has one."""
        regs = self._regs
        if on:
            self._autoc_for_cable = regs.autoc
            regs.hlreg0 |= Hlreg0.LPBK
            regs.autoc = Autoc.LMS.insert(Autoc.FLU | Autoc.RESTART_AN, FOUR_LANES)
        else:
            regs.hlreg0 &= ~Hlreg0.LPBK
            regs.autoc = self._autoc_for_cable | Autoc.RESTART_AN
        regs["status"].read()
        time.sleep(0.05)  # until then, links may still show the old link
        self.loopback = bool(on)
