"""Commands that run an app graph: one from a file, the switch, and the lwAFTR."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from niclab.cli import options, output, scripts
from niclab.cli.session import Session
from niclab.units import with_prefix, with_time_unit
from pydriver import SetupError
from pydriver.nic import BATCH

if TYPE_CHECKING:
    from niclab.graph import Graph

commands = typer.Typer()


@commands.command("graph")
def run_file(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Python that defines build(graph).")],
    count: options.Count = None,
    duration: options.Duration = None,
    batch: options.Batch = BATCH,
    driver: options.InProcessDriver = "cython",
    nic: options.Nic = None,
    platform: options.Platform = None,
    as_json: options.Json = False,
) -> None:
    """Run the app graph that a file builds."""
    from niclab.graph import Graph

    with Session("graph", nic, platform, as_json) as run, Graph(run.lab, batch=batch, driver=driver) as graph:
        with scripts.script(file) as names:
            if not callable(build := names.get("build")):
                raise SetupError("it has no function build(graph), to add the apps and link them.")
            build(graph)
        _drive(run, graph, count, duration, as_json)


@commands.command()
def switch(
    ports: Annotated[list[str] | None, typer.Argument(metavar="PORT...", help="Default: a1 and b0.")] = None,
    count: options.Count = None,
    duration: options.Duration = None,
    batch: options.Batch = BATCH,
    mode: options.Mode = "poll",
    driver: options.InProcessDriver = "cython",
    nic: options.Nic = None,
    platform: options.Platform = None,
    as_json: options.Json = False,
) -> None:
    """Run a learning switch between ports."""
    from niclab.graph import Graph, Switch

    with Session("switch", nic, platform, as_json, mode) as run:
        names = list(dict.fromkeys(ports or run.forwarding_ports()))
        if len(names) < 2:
            raise SetupError("a switch needs two ports or more, such as: niclab switch a1 b0")
        for name in names:
            if (peer := getattr(run.lab.ports.get(name), "peer", None)) in names:
                raise SetupError(f"a cable joins {name} and {peer}, so frames would circle. Leave one out.")
        with Graph(run.lab, batch=batch, driver=driver) as graph:
            opened = list(graph.open(*names, mode=run.mode).apps)
            graph.add(switch=Switch()).link(*(f"{name} <-> switch.{name}" for name in opened))
            _drive(run, graph, count, duration, as_json)


@commands.command()
def lwaftr(
    file: Annotated[Path, typer.Argument(metavar="TABLE", help="The binding table, as CSV.")],
    v4: Annotated[str | None, typer.Option(metavar="PORT", help="The Internet's side. Default: a1.")] = None,
    v6: Annotated[str | None, typer.Option(metavar="PORT", help="The subscribers'. Default: b0.")] = None,
    address: Annotated[str, typer.Option(metavar="IPV6", help="Its end of the softwires.")] = "2001:db8::1",
    v4_next_hop: Annotated[str, typer.Option(metavar="MAC")] = "ff:ff:ff:ff:ff:ff",
    v6_next_hop: Annotated[str, typer.Option(metavar="MAC")] = "ff:ff:ff:ff:ff:ff",
    mtu: Annotated[int, typer.Option(metavar="BYTES", help="Of the IPv6 side.")] = 1500,
    hairpinning: Annotated[bool, typer.Option(help="Turn round what is for another subscriber.")] = True,
    icmp_rate: Annotated[int, typer.Option(metavar="N", min=0, help="ICMP errors a second, at most.")] = 100,
    check: Annotated[bool, typer.Option("--check", help="Only read the table, and open no port.")] = False,
    count: options.Count = None,
    duration: options.Duration = None,
    batch: options.Batch = BATCH,
    mode: options.Mode = "poll",
    driver: options.InProcessDriver = "cython",
    nic: options.Nic = None,
    platform: options.Platform = None,
    as_json: options.Json = False,
) -> None:
    """Run an lwAFTR (RFC 7596): IPv4 on one port, softwires over IPv6 on another."""
    from niclab.graph import BindingTable, Graph, LwAftr

    table = BindingTable.load(file)
    try:
        hops = {"v4_next_hop": v4_next_hop, "v6_next_hop": v6_next_hop}
        app = LwAftr(table, address, mtu=mtu, hairpinning=hairpinning, icmp_rate=icmp_rate, **hops)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if check and as_json:
        output.print_json({"command": "lwaftr", "bindings": len(table)})
    elif check:
        print(f"{file}: {len(table):,} binding{'s' * (len(table) != 1)}")
    else:
        with (
            Session("lwaftr", nic, platform, as_json, mode) as run,
            Graph(run.lab, batch=batch, driver=driver) as graph,
        ):
            usual = run.forwarding_ports()
            internet, subscribers = graph.open(v4 or usual[0], v6 or usual[-1], mode=run.mode).apps
            graph.add(lwaftr=app).link(f"{internet} <-> lwaftr.v4", f"{subscribers} <-> lwaftr.v6")
            _drive(run, graph, count, duration, as_json)


def _drive(run: Session, graph: Graph, count: int | None, duration: float | None, as_json: bool) -> None:
    run.run(graph.new_run((lambda: graph.brought_in >= count) if count else None), duration)
    report = graph.report()
    if as_json:
        output.print_json({"command": run.command, "platform": run.lab.platform.name, **report})
        return
    apps = []
    for name, app in report["apps"].items():
        cost = with_time_unit(app["ns_a_packet"]) if app["packets"] else ""
        notes = [f"{what}: {number:,}" for what, number in app["figures"].items() if number]
        notes += [f"dropped, {reason}: {number:,}" for reason, number in app["drops"].items()]
        apps.append([name, f"{app['packets']:,}", cost, "\n".join(notes)])
    output.print_table(["app", "packets", "time a packet", ""], apps)
    print()
    links = [
        [
            name,
            f"{each['packets']:,}",
            with_prefix(each["packets"] / graph.seconds, "pps"),
            f"{each['dropped']:,}",
        ]
        for name, each in report["links"].items()
    ]
    output.print_table(["link", "packets", "mean rate", "dropped"], links)
