SHOWN = {
    "cpu": r"poll +hybrid +interrupt(\n  \d+( +[\d.]+){3}){5}\n.*Axes",
    "latency": r"poll +\d\S* +3\.8\n +interrupt +\d\S* +7\.7\n.*Axes",
    "distribution": r"^poll [^\n]* [µm]s \((\d+|1,000) samples[^\n]*"
    r"\ninterrupt [^\n]* [µm]s \((\d+|1,000) samples.*Axes",
    "throttle": r"gap 10 µs +5 +3\.6\n +gap 200 µs +100 +99\.3\n.*gap 200 µs +200 +229\n"
    r".*Gap 10 µs: 181 interrupts for 200 frames.\nGap 200 µs: 11 interrupts for 200 frames",
}
