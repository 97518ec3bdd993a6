"""MSI-X and its throttling (7.3). Receive queue n raises cause n, which is sent as vector n."""

from pydriver.ixgbe.registers import Eitr, Gpie
from pydriver.registers import Registers

GAP_UNIT = 2.048e-6
MAX_GAP = GAP_UNIT * (Eitr.INTERVAL >> Eitr.INTERVAL.low)


def route(regs: Registers, queues: int) -> None:
    """4.6.6. Every cause stays masked until its queue wants to sleep."""
    regs.gpie = Gpie.MULTIPLE_MSIX | Gpie.PBA_SUPPORT | Gpie.OCD
    for queue in range(queues):
        half = "ODD" if queue % 2 else "EVEN"
        regs.ivar[queue // 2] = regs.ivar[queue // 2].replace(**{f"RX_{half}": queue, f"RX_{half}_VALID": 1})
    # The vector says which queue it was, so nobody need read eicr: the causes can clear themselves.
    regs.eiac = (1 << queues) - 1


def want(regs: Registers, queue: int, wanted: bool) -> None:
    """The card remembers a cause while it is masked. So no frame is missed while this write is on its way."""
    regs["eims" if wanted else "eimc"].write(1 << queue)


def gap(regs: Registers, queue: int) -> float:
    return float(regs.eitr[queue].INTERVAL * GAP_UNIT)


def set_gap(regs: Registers, queue: int, seconds: float) -> None:
    """7.3.2.1: a frame that comes sooner after an interrupt has to wait for its own."""
    if not 0 <= seconds <= MAX_GAP:
        raise ValueError(f"the gap between interrupts is 0 to {MAX_GAP:.6f} seconds, not {seconds}")
    regs.eitr[queue] = Eitr.INTERVAL.insert(Eitr.CNT_WDIS, round(seconds / GAP_UNIT))
