"""Every comparison of `niclab measure` but that with DPDK, which runs in the VM. Needs Linux and valgrind.

./lab python benchmarks/speed.py
"""

import sys

from niclab.measure import cost, rates

reports = []
for compare in (cost.cost, cost.rings, cost.memory, rates.generator):
    reports.append(compare())
    print(reports[-1], end="\n\n\n", flush=True)
sys.exit(not all(report.met for report in reports))
