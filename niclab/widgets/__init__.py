"""Live views of a card, for Jupyter. docs/widgets.md describes them."""

from niclab.widgets.diagnosis import Diagnosis
from niclab.widgets.explorer import explore
from niclab.widgets.graph import GraphView
from niclab.widgets.pci import Pci
from niclab.widgets.registers import Registers
from niclab.widgets.rings import Rings
from niclab.widgets.stepper import Stepper
from niclab.widgets.traceview import TraceView
from niclab.widgets.traffic import Traffic

__all__ = [
    "Diagnosis",
    "GraphView",
    "Pci",
    "Registers",
    "Rings",
    "Stepper",
    "TraceView",
    "Traffic",
    "explore",
]
