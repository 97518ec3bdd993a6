"""Printers and commands for gdb, which loads this file into its own Python."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import gdb  # type: ignore[import-untyped, import-not-found, unused-ignore]

if TYPE_CHECKING:
    from niclab.cdriver.debugger import niclab_answer_views as answer_views
    from niclab.cdriver.debugger import niclab_views as views
else:
    sys.path.insert(0, os.path.dirname(__file__))
    import niclab_answer_views as answer_views
    import niclab_views as views

IN_ANSWER = "NICLAB_IN_ANSWER" in os.environ  # and not in the reference driver, whose structures hold more
shown: Any = answer_views if IN_ANSWER else views


class Value:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __getitem__(self, key: str | int) -> Value:
        return Value(self._value[key])

    def __int__(self) -> int:
        return int(self._value)

    def text(self) -> str:
        return str(self._value.string(errors="replace"))

    def read(self, length: int) -> bytes:
        return bytes(gdb.selected_inferior().read_memory(int(self), length))

    def cast(self, struct_name: str) -> Value:
        return Value(self._value.cast(gdb.lookup_type(f"struct {struct_name}").pointer()))

    def _structure(self) -> Any:
        kind = self._value.type.strip_typedefs()
        kind = kind.target().strip_typedefs() if kind.code == gdb.TYPE_CODE_PTR else kind
        return kind if kind.code == gdb.TYPE_CODE_STRUCT else None

    def kind(self) -> str:
        return "" if (kind := self._structure()) is None else str(kind.tag)

    def members(self) -> list[tuple[str, views.Value]]:
        fields = [] if (kind := self._structure()) is None else kind.fields()
        return [(each.name, self[each.name]) for each in fields if each.name]

    def call_peek(self, offset: int, width: int) -> int:
        return int(gdb.parse_and_eval(f"region_peek((struct region *){int(self)}, {offset}, {width})"))


class Printer:
    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        return self._text


def find_printer(value: Any) -> Printer | None:
    kind = value.type.strip_typedefs()
    is_pointer = kind.code == gdb.TYPE_CODE_PTR
    view = shown.VIEWS.get((kind.target().strip_typedefs() if is_pointer else kind).tag)
    if view is None or (is_pointer and view is not shown.packet):
        return None
    try:
        return Printer(f"{int(value):#x} {view(Value(value))}" if is_pointer else view(Value(value)))
    except (gdb.error, OSError, struct.error):  # not set yet, most likely. Then gdb shows it in its own way
        return None


def nic_in_hand() -> Value:
    """That of the innermost function, from the selected one outwards, that has one."""
    frame = gdb.selected_frame()
    while frame is not None:
        try:
            return Value(frame.read_var("nic"))
        except (ValueError, RuntimeError):
            frame = frame.older()
    raise gdb.GdbError(views.NO_PORT)


def variables() -> Iterator[Value]:
    """The arguments of each function, from the selected one outwards. Other variables may not be set yet."""
    frame = gdb.selected_frame()
    while frame is not None and frame.function() is not None:
        block = frame.block()
        while block.function is None:
            block = block.superblock
        yield from (Value(each.value(frame)) for each in block if each.is_argument)
        frame = frame.older()


def add_command(name: str, doc: str, show: Callable[[str], str]) -> None:
    def invoke(self: object, argument: str, from_tty: bool) -> None:
        try:
            print(show(argument))
        except (gdb.error, OSError, struct.error) as error:
            raise gdb.GdbError(f"{name}: {error}") from None

    type(name, (gdb.Command,), {"__doc__": doc, "invoke": invoke})(name, gdb.COMMAND_USER)


gdb.pretty_printers.append(find_printer)
if IN_ANSWER:
    add_command("ring", "Draw your queue.", lambda _: answer_views.rings(variables(), (gdb.error,)))
else:
    add_command("ring", "Draw a queue: ring [rx|tx|control]", lambda which: views.rings(nic_in_hand(), which))
    add_command("regs", "Show the port's registers.", lambda _: views.registers(nic_in_hand()))
add_command(
    "packet",
    "Show a packet's bytes: packet EXPRESSION",
    lambda expression: shown.hex_dump(Value(gdb.parse_and_eval(expression or "packet"))),
)
add_command("niclab", "List the kit's commands.", lambda _: shown.HELP)
