SHOWN = {
    "both": r"^<a0: C driver, rx 0, tx 1> to <a1[^>]*rx 1, tx 0> \[b'[^']*from C to Python\.+'\]\n$",
    "traces": r"Mine does what the reference does",
    "stepper": r"C driver.*LOAD\(",
    "volatile": r"wait_for:.*volatile.*wait_for:",
    "barriers": r"alone: +\d+ of 200000.*with a full barrier: 0 of",
    "stale-c": r"pay 900.*was freed.*lie outside",
    "speed": r"Python +[1-9][\d,]* frames.*C +[1-9][\d,]* frames",
}
