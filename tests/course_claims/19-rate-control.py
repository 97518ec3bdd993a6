# In real time, a busy machine can change any gap. It cannot change the counts, or a card's median gap.
EXACT = r"3,000 frames on the wire[^\n]*\nmedian gap 250\.00 µs"
# No sleep is short, and no host keeps time to the nanosecond. A stopped clock would.
SLOW = r"1,000 frames on the wire, mean rate off by -[1-9]"
ROUGH = r"3,000 frames on the wire[^\n]*\nmedian gap [^\n]*gaps off by [\d.]+ [µm]s"

SHOWN = {
    "setup": r"10\.0\.0\.1:4000.*0x65bd.*10\.0\.0\.3:4000.*0x65bb",
    "sleep": f"^{SLOW}",
    "software": rf"3,000 sent, 3,000 received, 0 lost.*on the host's clock.*by software pacing.*{ROUGH}",
    "card": rf"rate limiter, a0 sent 3,000 frames and 0 fillers.\na1 received 3,000 frames, and counted 0 CRC"
    rf".*{EXACT}.*5,998 fillers.\na1 received 3,000 frames, and counted 5,998 CRC errors.\n{EXACT}",
    "histograms": f"sleeping: {SLOW}.*software pacing: {ROUGH}.*limiter: {EXACT}.*filling: {EXACT}.*4 Axes",
    "poisson": r"10,000 sent, 10,000 received.*stepped clock.*8,918 fillers\nkept up +yes\n"
    r"10,000 frames on the wire, mean rate off by \+0\.000 %.*at worst 66 ns.*Axes",
}
