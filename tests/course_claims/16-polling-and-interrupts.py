SHOWN = {
    "cpu": r"poll +hybrid +interrupt\n.*\n  10000 +\d.*Axes",
    "latency": r"poll +\d\S* +3\.8\n +interrupt +\d\S* +7\.7\n.*Axes",
    "distribution": r"Axes",
    "throttle": r"gap 200 µs +(9\d|10\d) +99\.3\n.*gap 200 µs +(19\d|20\d) .*Gap 200 µs: 11 interrupts",
}
