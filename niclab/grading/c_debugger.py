"""Running a C answer's program under gdb or lldb, with its connection to the grader."""

from collections.abc import Sequence

from niclab.labd.launch import python_command

ATTACHED = "attached"  # lldb makes this file in the step's folder once its breakpoints are set


def command(debugger: str, program: str, functions: Sequence[str], first_call: int) -> list[str]:
    """It stops in these functions from the grader's `first_call` on. The program's arguments may follow."""
    # The C counterpart of the class Transmitter is the function transmitter_new.
    names = [f"{name.lower()}_new" if name[0].isupper() else name for name in functions]
    condition = f"judge_calls >= {first_call}"
    if debugger == "gdb":
        breaks = [f"-ex=break {name} if {condition}" for name in names]
        return ["gdb", "-q", "-ex=set confirm off", *breaks, "-ex=run", "--args", program]
    steps = [
        "settings set auto-confirm true",
        *(f"breakpoint set --name {name} --condition '{condition}'" for name in names),
        f"platform shell touch {ATTACHED}",
        "continue",
    ]
    options = [word for step in steps for word in ("-o", step)]
    return python_command("niclab.grading.attach_lldb", *options, program)
