SHOWN = {
    "setup": r"10\.0\.0\.1:4000.*0x65bd.*10\.0\.0\.3:4000.*0x65bb",
    "sleep": r"mean rate off by -\d",
    "software": r"3,000 sent.*by software pacing.*mean rate off",
    "card": r"3,000 received.*rate limiter.*3,000 received.*5,998 fillers.*CRC errors at a1: 5998",
    "histograms": r"sleeping.*software.*limiter.*gap filling.*4 Axes",
    "poisson": r"stepped clock.*kept up +yes.*off by .0\.00\d %.*at worst 6[0-7] ns",
}
