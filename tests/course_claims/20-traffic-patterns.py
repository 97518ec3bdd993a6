SHOWN = {
    "setup": r"463,768 frames a second.*median 320 ns",
    "constant": r" 0 lost.*kept up +yes.*median 1[23]\.\d+ µs",
    "patterns": r"poisson +0 lost.*\(1\.[1-4] times\), 99 % [23]\d.*bursts:32 +0 lost.*\([56]\.\d times",
    "throughput": r"the forwarder.*that is 10[01]\.\d% of the true limit",
    "loss": r"64: +0% lost.*128: +2\d% lost",
}
