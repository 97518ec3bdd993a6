"""The figures of a run's result and of an RFC 2544 report."""

from matplotlib.ticker import EngFormatter

from niclab.charts import Chart
from niclab.traffic.errors import TrafficError
from niclab.traffic.histogram import Histogram
from niclab.traffic.methods import METHODS
from niclab.traffic.result import Result
from niclab.traffic.throughput import Report
from niclab.units import FCS, with_prefix, with_time_unit


def latency_figure(result: Result) -> Chart:
    if not result.latency:
        raise TrafficError("this run measured no latency: give latency=True")
    figure = Chart(figsize=(7, 4), layout="constrained")
    axes = result.latency.plot(figure.subplots(), f"{result.sender} to {result.receiver}")
    if isinstance(result.cable, Histogram):
        result.cable.plot(axes, "cable alone").lines[-1].set(color="grey", linestyle=":")
        axes.legend(loc="lower right")
    behind = ", the generator behind its schedule" * (result.kept_up is False)
    axes.set_title(f"{with_prefix(result.pps, 'pps')}, {result.lost:,} of {result.sent:,} lost{behind}")
    return figure


def rfc2544_figure(report: Report) -> Chart:
    figure = Chart(figsize=(12, 4.2), layout="constrained")
    throughput, latency, loss = figure.subplots(1, 3)
    trials = with_time_unit(report.trial_seconds * 1e9)
    figure.suptitle(
        f"RFC 2544: {report.sender} to {report.receiver} on {report.platform}, "
        f"by {METHODS[report.method]} on {report.clock}, trials of {trials}"
    )
    names = [str(each.size + FCS) for each in report.sizes]

    bars = throughput.bar(names, [each.throughput_pps for each in report.sizes], 0.6)
    for bar, each in zip(bars, report.sizes, strict=True):
        if each.limited_by == "the generator":
            bar.set(hatch="//", alpha=0.5)
    hatched = any(bar.get_hatch() for bar in bars)
    throughput.plot(names, [each.ceiling_pps for each in report.sizes], "k_", markersize=25, label="ceiling")
    throughput.set(title="Throughput" + " (hatched: the generator's limit)" * hatched)
    throughput.set(xlabel="frame size with FCS, bytes", ylabel="frames a second")
    throughput.yaxis.set_major_formatter(EngFormatter())
    throughput.margins(0.1)

    for number, (name, each) in enumerate(zip(names, report.sizes, strict=True)):
        if each.latency and each.latency.count:
            each.latency.plot(latency, f"{name} bytes").lines[-1].set_color(f"C{number}")
        offered = [100 * trial.achieved_pps / each.ceiling_pps for trial in each.loss]
        lost = [100 * trial.lost / max(trial.sent, 1) for trial in each.loss]
        loss.plot(offered, lost, "o-", color=f"C{number}", label=f"{name} bytes", clip_on=False)
    if isinstance(report.cable, Histogram):
        latency.axvline(report.cable.median / 1e3, color="grey", linestyle=":", label="cable alone")
    latency.set(title="Latency at the throughput")
    loss.set(title="Frame loss rate", xlabel="rate sent, % of the ceiling", ylabel="% lost")
    loss.set(xlim=(0, 105), ylim=(0, 100))
    loss.grid(alpha=0.3)
    for axes in (throughput, latency, loss):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small")
    return figure
