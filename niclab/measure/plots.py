"""Drawing a report. Cases that are numbers give lines, and others bars. Whiskers span all the repeats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from niclab.charts import Chart
from niclab.measure.machine import summary
from niclab.measure.repeats import rounded

if TYPE_CHECKING:
    from niclab.measure.report import Report, Result

WIDE_RANGE = 20  # from this ratio of largest to smallest on, an axis is logarithmic


def draw(report: Report) -> Chart:
    groups = report.by_quantity()
    with rc_context({"text.parse_math": False}):  # a name with two dollar signs is still a name
        figure = Chart(figsize=(max(7.5, 5.5 * len(groups)), 4.4), layout="constrained")
        figure.suptitle(report.title)
        figure.supxlabel(summary(report.machine), fontsize="x-small", color="dimgrey")
        for place, (heading, results) in enumerate(groups.items(), 1):
            axes = figure.add_subplot(1, len(groups), place)
            series: dict[str, list[Result]] = {}
            for result in results:
                series.setdefault(result.series, []).append(result)
            if any(isinstance(result.case, str) for result in results):
                _bars(axes, series)
            else:
                _lines(axes, series)
            if _is_wide([result.spread.median for result in results]):
                axes.set_yscale("log")
                axes.yaxis.set_minor_formatter(NullFormatter())
            else:
                top = max(result.spread.high for result in results)
                axes.set_ylim(min(0, *(each.spread.low for each in results)), 1.2 * top if top > 0 else 1)
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: rounded(value)))
            axes.set(xlabel=report.varied, ylabel=heading, axisbelow=True)
            axes.grid(axis="y", alpha=0.3)
            axes.legend(fontsize="small")
    return figure


def _lines(axes: Axes, series: dict[str, list[Result]]) -> None:
    for name, results in series.items():
        x, y = [float(each.case) for each in results], [each.spread.median for each in results]
        style = "s--" if results[0].published else "o-"
        axes.errorbar(x, y, _whiskers(results), fmt=style, capsize=3, label=name)
    cases = sorted({float(each.case) for results in series.values() for each in results})
    if _is_wide(cases):
        axes.set_xscale("log")
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    if len(cases) <= 12:
        axes.set_xticks(cases, [rounded(case) for case in cases])
    axes.margins(y=0.15)


def _bars(axes: Axes, series: dict[str, list[Result]]) -> None:
    cases = list(dict.fromkeys(each.case for results in series.values() for each in results))
    width = 0.8 / len(series)
    for number, (name, results) in enumerate(series.items()):
        x = [cases.index(each.case) + (number + 0.5) * width - 0.4 for each in results]
        y = [each.spread.median for each in results]
        hatch = "//" if results[0].published else None
        bars = axes.bar(x, y, width, yerr=_whiskers(results), capsize=3, label=name, hatch=hatch)
        axes.bar_label(bars, [rounded(value) for value in y], fontsize="small", padding=2)
    axes.set_xticks(range(len(cases)), [str(case) for case in cases])
    axes.margins(y=0.25)


def _whiskers(results: list[Result]) -> list[list[float]]:
    spreads = [each.spread for each in results]
    return [[each.median - each.low for each in spreads], [each.high - each.median for each in spreads]]


def _is_wide(values: list[float]) -> bool:
    return min(values) > 0 and max(values) / min(values) >= WIDE_RANGE
