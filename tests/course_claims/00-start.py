SHOWN = {
    "check": r"ports a0 a1 b0 b1.*will do as a frame",
    "budget": r"67\.2 ns: 14\.88 million",
}
