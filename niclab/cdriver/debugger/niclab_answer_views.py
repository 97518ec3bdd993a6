"""How the structures of labs/labkit.h are shown, in a student's answer to a lab.

Like `niclab_views.py`, this runs in the debugger's own Python. The student's code keeps the bookkeeping in
its own way, so rings are drawn as they lie in memory, with nothing inferred.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from niclab.cdriver.debugger import niclab_views as views
    from niclab.cdriver.debugger.niclab_views import Value
else:
    import niclab_views as views

HELP = """\
Besides the debugger's own commands (next, step, finish, bt, print, continue, quit):
  ring                   draw the queue that your function works on
  packet EXPRESSION      the bytes of a packet, such as packets[0]
  niclab                 this list"""
NO_RING = (
    "No ring is within reach here. Stop in a function that is given a queue, or your struct that holds one."
)
LARGEST = 256  # a ring that claims more descriptors has been corrupted


def virtqueue(queue: Value) -> str:
    name = ("rx", "tx")[int(queue["index"]) % 2]
    return (
        f"<{name} queue of {int(queue['size'])}: {views.avail(queue['avail'])}, {views.used(queue['used'])}>"
    )


def packet(value: Value) -> str:
    length = int(value["length"])
    content = f", {views.ethernet(value)}" if length >= 14 else ""
    return f"<packet of {length} bytes{content}, at device address {int(value['device_address']):#x}>"


def hex_dump(value: Value) -> str:
    return "\n".join(
        [packet(value), *views.hex_rows(value["data"].read(min(int(value["length"]), 2048) or 64))]
    )


def draw_virtqueue(queue: Value) -> str:
    size = int(queue["size"])
    marks = {f"{part}.idx": int(queue[part]["idx"]) % size for part in ("avail", "used")}
    table = [["", "desc.addr", "len", "flags", "next", "avail.ring", "used.id", "len", ""]]
    for n in range(size):
        each, used = queue["desc"][n], queue["used"]["ring"][n]
        numbers = [
            each["addr"],
            each["len"],
            each["next"],
            queue["avail"]["ring"][n],
            used["id"],
            used["len"],
        ]
        row = [f"{int(number):#x}" for number in numbers]
        row.insert(2, views.flag_names("virtio.desc", each["flags"]))
        table.append([str(n), *row, _pointers(marks, n)])
    events = f"used_event={int(queue['used_event'][0])}, avail_event={int(queue['avail_event'][0])}"
    return "\n".join([virtqueue(queue), events, *views.as_loop(table)])


def draw_82599_ring(owner: Value) -> str:
    """`owner` is the starter's struct, which has the descriptors, their number and two slots."""
    members = dict(owner.members())
    name, member = ("rx", "status") if owner["desc"].kind() == "rx_descriptor" else ("tx", "command")
    marks: dict[str, int] = {each: int(members[each]) for each in ("clean", "tail") if each in members}
    table = [["", "addr", member, "", ""]]
    for n in range(int(owner["size"])):
        each = owner["desc"][n]
        flags = views.flag_names(f"ixgbe.{name}_desc", each[member], member)
        table.append(
            [str(n), f"{int(each['addr']):#x}", f"{int(each[member]):#018x}", flags, _pointers(marks, n)]
        )
    return "\n".join([f"<{name} ring of {int(owner['size'])}>", *views.as_loop(table)])


def _pointers(marks: dict[str, int], slot: int) -> str:
    here = ", ".join(name for name, at in marks.items() if at == slot)
    return f"<- {here}" if here else ""


def rings(variables: Iterable[Value], failures: tuple[type[Exception], ...]) -> str:
    """Draw the rings of the first of these variables that has any."""
    for variable in variables:
        try:
            if drawn := list(_rings_of(variable)):
                return "\n\n".join(drawn)
        except failures:  # a pointer that leads nowhere
            continue
    return NO_RING


def _rings_of(value: Value) -> Iterator[str]:
    members = dict(value.members())
    for each in (value, *members.values()):
        if each.kind() == "virtqueue" and 0 < int(each["size"]) <= LARGEST:
            yield draw_virtqueue(each)
    is_82599 = "desc" in members and members["desc"].kind() in ("rx_descriptor", "tx_descriptor")
    if is_82599 and "size" in members and 0 < int(members["size"]) <= LARGEST:
        yield draw_82599_ring(value)


VIEWS: dict[str, Callable[[Value], str]] = {
    **{name: view for name, view in views.VIEWS.items() if name not in ("ring", "reg", "region")},
    "virtqueue": virtqueue,
    "niclab_packet": packet,
}
