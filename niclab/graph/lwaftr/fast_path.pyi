from niclab.graph.engine import App
from niclab.graph.lwaftr.bindings import BindingTable

class FastPath(App):
    table: BindingTable
    mtu: int
    hairpinning: bool
    encapsulated: int
    decapsulated: int
    hairpinned: int
    def _set_up(self, table: BindingTable, address: bytes, to_v4: bytes, to_v6: bytes, mtu: int) -> None: ...
    def _owner(self, datagram: bytes, at_source: bool) -> bytes | None: ...
