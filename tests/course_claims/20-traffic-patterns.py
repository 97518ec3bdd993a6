SHOWN = {
    "setup": r"463,768 frames a second.*median 32\d ns",
    "constant": r"4,000 sent, 4,000 received, 0 lost, 0 duplicated.*200\.00 kpps for 20\.00 ms"
    r".*kept up +yes\n.*min 10\.3\d µs, median 12\.3\d µs, 99 % 16\.3\d µs, max 16\.3\d µs \(117 samples",
    "patterns": r"constant +0 lost, median 12\.3 µs \(1\.0 times\), 99 % 16\.3 µs"
    r"\npoisson +0 lost, median 14\.[345] µs \(1\.2 times\), 99 % 3[01]\.\d µs"
    r"\nbursts:32 +0 lost, median 73\.[234] µs \(5\.9 times\), 99 % 74\.[789] µs\n.*Axes",
    "throughput": r"466\.44 kpps .*the forwarder.*that is 100\.6% of the true limit.*Axes",
    "loss": r"32: +0 of.*63: +0 of.*64: +3 of +640 .*80: +6 of.*96: +60 of.*128: +330 of"
    r".*256: 1,610 of 2,560",
}
