SHOWN = {
    "both": r"C driver.*from C to Python",
    "traces": r"Mine does what the reference does",
    "stepper": r"C driver.*LOAD\(",
    "volatile": r"wait_for:.*volatile.*wait_for:",
    "barriers": r"alone: +\d+ of 200000.*with a full barrier: 0 of",
    "stale-c": r"pay 900.*was freed.*lie outside",
    "speed": r"Python +[1-9][\d,]* frames.*C +[1-9][\d,]* frames",
}
