"""Summaries and commands for lldb, which loads this file into its own Python."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import lldb  # type: ignore[import-untyped, import-not-found, unused-ignore]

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
        if value.GetError().Fail():
            raise LookupError(value.GetError().GetCString() or "there is no such value")
        self._value = value

    def __getitem__(self, key: str | int) -> Value:
        value = self._value
        if isinstance(key, str):
            return Value(value.GetChildMemberWithName(key))
        # By address, since lldb gives a ring, which is an array of no stated length, no children.
        kind = value.GetType()
        element = kind.GetPointeeType() if kind.IsPointerType() else kind.GetArrayElementType()
        start = int(self) if kind.IsPointerType() else value.GetLoadAddress()
        return Value(value.CreateValueFromAddress(f"[{key}]", start + key * element.GetByteSize(), element))

    def __int__(self) -> int:
        return int(self._value.GetValueAsUnsigned())

    def text(self) -> str:
        return str(self._value.GetProcess().ReadCStringFromMemory(int(self), 256, lldb.SBError()))

    def read(self, length: int) -> bytes:
        data = self._value.GetProcess().ReadMemory(int(self), length, lldb.SBError())
        if data is None:
            raise LookupError(f"cannot read memory at {int(self):#x}")
        return bytes(data)

    def cast(self, struct_name: str) -> Value:
        kind = self._value.GetTarget().FindFirstType(struct_name)
        return Value(self._value.CreateValueFromAddress(struct_name, int(self), kind))

    def _structure(self) -> Any:
        kind = self._value.GetType()
        return (
            (kind.GetPointeeType() if kind.IsPointerType() else kind).GetCanonicalType().GetUnqualifiedType()
        )

    def kind(self) -> str:
        return str(self._structure().GetName().split()[-1]) if self._structure().GetNumberOfFields() else ""

    def members(self) -> list[tuple[str, views.Value]]:
        return [(each.name, self[each.name]) for each in self._structure().fields if each.name]

    def call_peek(self, offset: int, width: int) -> int:
        call = f"region_peek((struct region *){int(self)}, {offset}, {width})"
        return int(Value(self._value.GetTarget().EvaluateExpression(call)))


FAILURES = (LookupError, OSError, struct.error)


def summary(value: Any, session: object) -> str:
    kind = value.GetType()
    name = (kind.GetPointeeType() if kind.IsPointerType() else kind).GetUnqualifiedType().GetName()
    try:
        return str(shown.VIEWS[name.split()[-1]](Value(value.GetNonSyntheticValue())))
    except FAILURES:  # not set yet, most likely
        return "<unreadable>"


def nic_in_hand(context: Any) -> Value:
    """That of the innermost function, from the selected one outwards, that has one."""
    for frame in list(context.GetThread())[context.GetFrame().GetFrameID() :]:
        if frame.FindVariable("nic").IsValid():
            return Value(frame.FindVariable("nic"))
    raise LookupError(views.NO_PORT)


def variables(context: Any) -> Iterator[Value]:
    """The arguments of each function, from the selected one outwards. Other variables may not be set yet."""
    for frame in list(context.GetThread())[context.GetFrame().GetFrameID() :]:
        yield from (Value(each) for each in frame.arguments if each.GetError().Success())


def draw(context: Any, which: str) -> str:
    if IN_ANSWER:
        return answer_views.rings(variables(context), FAILURES)
    return views.rings(nic_in_hand(context), which)


def command(show: Callable[[Any, str], str]) -> Callable[..., None]:
    def invoke(debugger: Any, argument: str, context: Any, result: Any, session: object) -> None:
        try:
            result.AppendMessage(show(context, argument))
        except FAILURES as error:
            result.SetError(str(error))

    return invoke


ring = command(draw)
regs = command(lambda context, _: views.registers(nic_in_hand(context)))
packet = command(
    lambda context, text: shown.hex_dump(Value(context.GetFrame().EvaluateExpression(text or "packet")))
)
niclab = command(lambda context, _: shown.HELP)


def __lldb_init_module(debugger: Any, session: object) -> None:
    for name in shown.VIEWS:
        debugger.HandleCommand(f"type summary add --python-function {__name__}.summary {name}")
    for name in ("ring", "packet", "niclab", *(() if IN_ANSWER else ("regs",))):
        debugger.HandleCommand(f"command script add --function {__name__}.{name} {name}")
    print(shown.HELP, flush=True)
